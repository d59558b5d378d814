"""Where plug-ins of 0.1 import these from. `profdb.ingest.reader` has them all."""

from profdb.ingest.reader.source import Finder, Inventory, Source

__all__ = ["Finder", "Inventory", "Source"]
