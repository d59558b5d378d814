"""A graph's replay has kernels and no stacks, and its capture has stacks and no kernels. This joins the two."""
