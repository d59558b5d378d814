"""Answers about all workloads at once."""
