"""One ingest from start to end: which job it is, what changed, workers and storing. Only this part writes SQL."""
