"""The messages of `tensorflow.proto`."""

from profdb.ingest.reader.schemas import Schema

_SCHEMA = Schema(__package__, "tensorflow.binpb")

message = _SCHEMA.message
DATA_TYPES = [name.removeprefix("DT_") for name in _SCHEMA.enum_names("DataType") if not name.endswith("_REF")]
"""By their numbers."""
