"""Sizes that writers and readers of the tables have to agree on."""

LONGEST_PER_KIND = 500
"""How many slices of each kind `longest_slice` holds for a source."""

KERNELS_PER_FIGURE_ROW = 16
"""How many kernels' counters share a row of `figure_row`."""
