"""The folder that `profdb run --torch` puts on a job's path."""
