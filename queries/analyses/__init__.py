"""Analyses of one run. Each reads roll-ups and detail tables, never events, and returns a typed result."""
