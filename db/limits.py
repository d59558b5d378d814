"""Sizes that writers and readers of the tables have to agree on."""

LONGEST_PER_KIND = 500
"""How many slices of each kind `longest_slice` holds for a source."""

COUNTERS_PER_ROW = 32
"""How many of a kernel's counters share a row. The tables have a column for each."""
