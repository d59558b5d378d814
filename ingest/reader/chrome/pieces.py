"""Finds a trace's event list and cuts it where one event seems to end and the next to begin.

A cut is only a guess, since a name may hold the same characters. The decoder refuses a piece that was cut wrongly,
and the salvager then joins it to its neighbour.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from profdb.db.errors import InputError
from profdb.ingest.files import InputFile, as_utf8
from profdb.ingest.files.limits import EVENT_BYTES
from profdb.ingest.reader.problems import Problems

PIECE_BYTES = 3 << 20
BOUNDARY = re.compile(rb"\}\s*+,\s*+(?=\{)")
EVENT_LIST = re.compile(rb'"traceEvents"\s*:\s*\[')
_WINDOW = 16 * 1024


@dataclass
class Piece:
    offset: int
    size: int
    content: bytes | Path
    """A worker reads a plain file itself, which spares sending the bytes."""

    def read(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        with self.content.open("rb", buffering=0) as stream:
            stream.seek(self.offset)
            return stream.read(self.size)


def open_trace(file: InputFile, problems: Problems) -> tuple[bytes | None, Iterator[Piece]]:
    """The text before the event list (None for a bare list), and the rest of the file in pieces."""
    blocks = as_utf8(file.kept_blocks(problems))
    head, start = b"", None
    for block in blocks:
        head += block
        start = re.match(rb"\s*\[", head) or (EVENT_LIST.search(head) if head.lstrip().startswith(b"{") else None)
        if start or len(head) > EVENT_BYTES or head.lstrip()[:1] not in (b"", b"{"):
            break
    if not start:
        if problems.errors:
            raise InputError(problems.errors[0].message)
        first = head.lstrip()[:30].partition(b"\n")[0].decode(errors="replace").strip()
        found = f" It starts with {first!r}." if first else ""
        raise InputError(f"{file.path}, byte 0: not a JSON list of events or an object with traceEvents.{found}")
    before = head[: start.end() - 1] if start.re is EVENT_LIST else None
    stored = file.head(8)
    if file.compressed or not json.detect_encoding(stored).startswith("utf-8"):
        return before, _cut_stream(chain([head[start.end() :]], blocks), start.end())
    return before, _cut_file(file.location, start.end() + (3 if stored.startswith(b"\xef\xbb\xbf") else 0))


def _cut_stream(blocks: Iterator[bytes], offset: int) -> Iterator[Piece]:
    text = b""
    for block in blocks:
        text += block
        while len(text) > PIECE_BYTES:
            found = BOUNDARY.search(text, PIECE_BYTES)
            if not found and len(text) < 2 * PIECE_BYTES:
                break
            cut = found.end() if found else len(text)
            yield Piece(offset, cut, text[:cut])
            offset, text = offset + cut, text[cut:]
    cut = _last_boundary(text)
    yield from (Piece(at, len(part), part) for at, part in ((offset, text[:cut]), (offset + cut, text[cut:])) if part)


def _cut_file(path: Path, offset: int) -> Iterator[Piece]:
    end = path.stat().st_size
    while end - offset > PIECE_BYTES + _WINDOW:
        found = BOUNDARY.search(Piece(offset + PIECE_BYTES, _WINDOW, path).read())
        found = found or BOUNDARY.search(Piece(offset + PIECE_BYTES, PIECE_BYTES, path).read())
        size = PIECE_BYTES + (found.end() if found else 0)
        yield Piece(offset, size, path)
        offset += size
    yield from _cut_stream(iter([Piece(offset, end - offset, path).read()]), offset)


def _last_boundary(text: bytes) -> int:
    """Only what follows the last event's start takes the slow path."""
    found = [match.end() for match in BOUNDARY.finditer(text, max(0, len(text) - _WINDOW))]
    closing = re.compile(rb"\}\s*\]").search(text, max(0, len(text) - _WINDOW))
    return max((end for end in found if not closing or end < closing.start()), default=0)
