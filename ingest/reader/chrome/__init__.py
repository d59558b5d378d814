"""Chrome trace JSON, which several vendors write."""

from profdb.ingest.reader.chrome.reader import FORMAT, read_source, read_trace

__all__ = ["FORMAT", "read_source", "read_trace"]
