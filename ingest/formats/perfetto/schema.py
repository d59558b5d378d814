"""The messages of `perfetto.proto`, and the constants that go with them."""

from profdb.ingest.reader.problems import Problems
from profdb.ingest.reader.schemas import Schema

_SCHEMA = Schema(__package__, "perfetto.binpb")

Trace = _SCHEMA.message("Trace")
TracePacket = _SCHEMA.message("TracePacket")
TrackEvent = _SCHEMA.message("TrackEvent")

PLAIN_EVENT_FIELDS = frozenset(
    ("type", "track_uuid", "name", "name_iid", "categories", "category_iids", "debug_annotations")
)
"""Those of an event without flows and counters."""

BEGIN, END, INSTANT, COUNTER = 1, 2, 3, 4
STATE_CLEARED, NEEDS_STATE = 1, 2
STEP_ANNOTATION = "profdb step"


def text(raw: bytes, problems: Problems) -> str:
    decoded = raw.decode(errors="replace").replace("\0", "\ufffd")
    if "\ufffd" in decoded and decoded.encode() != raw:
        problems.add("repaired_text")
    return decoded


def signed(number: int) -> int:
    """An unsigned id as the columns hold it."""
    return number - (number >> 63 << 64)
