"""Finding profiler files, reading them, rolling them up and loading them."""
