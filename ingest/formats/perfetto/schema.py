"""The messages of `perfetto.proto`, and the constants that go with them."""

from profdb.ingest.reader.problems import Problems
from profdb.ingest.reader.schemas import Schema

_SCHEMA = Schema(__package__, "perfetto.binpb")

TracePacket = _SCHEMA.message("TracePacket")
TrackEvent = _SCHEMA.message("TrackEvent")
DebugAnnotation = _SCHEMA.message("DebugAnnotation")
LegacyEvent = _SCHEMA.message("TrackEvent.LegacyEvent")

PACKET, EVENT, ANNOTATION, LEGACY = (
    {field.name: field.number for field in message.DESCRIPTOR.fields}
    for message in (TracePacket, TrackEvent, DebugAnnotation, LegacyEvent)
)
"""Field numbers by name."""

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
