"""Sample profiles."""
