"""How the rows of format 1 are read. This is part of revision 0002, and as frozen as that."""
