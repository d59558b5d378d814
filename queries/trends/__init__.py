"""Across runs: comparison, history, the CI gate, and pruning. They read roll-ups only."""
