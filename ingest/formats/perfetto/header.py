"""The first packet of profdb's own export, which holds what the keys beside a Chrome trace's events do."""

from contextlib import suppress
from typing import Any

from profdb.ingest.files import InputFile
from profdb.ingest.files.limits import EVENT_BYTES
from profdb.ingest.reader import wire
from profdb.ingest.reader.chrome.events import parse_json

_TRACK_DESCRIPTOR, _DESCRIPTION = 60, 14


def header_of(file: InputFile) -> dict[str, Any]:
    with suppress(ValueError, KeyError, RecursionError):
        size, start = wire.read_varint(file.head(16), 1)
        found: Any = file.head(start + min(size, EVENT_BYTES))[start:]
        for number in (_TRACK_DESCRIPTOR, _DESCRIPTION):
            found = {n: value for n, wire_type, value in wire.fields(found) if wire_type == wire.BYTES}[number]
        if found.startswith(b'{"profdb"'):
            return dict(parse_json(found)[0])
    return {}
