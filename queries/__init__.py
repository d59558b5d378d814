"""Searches, analyses, comparisons and exports. They read the database and never a profiler file."""
