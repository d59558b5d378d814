"""Where plug-ins of 0.1 import these from. `profdb.ingest.reader` has them all."""

from profdb.ingest.reader.recording import Facts, Recording, Site, Step, Track, storable_json

__all__ = ["Facts", "Recording", "Site", "Step", "Track", "storable_json"]
