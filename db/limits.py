"""Sizes that writers and readers of the tables have to agree on."""

LONGEST_PER_KIND = 500
"""How many slices of each kind `longest_slice` holds for a source."""
