"""A folder for each vendor. None imports another, and `registry` lists them."""
