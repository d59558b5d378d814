"""A trace as a stream of batches of packets, with the compressed ones unpacked in their places."""

import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from profdb.ingest.files import InputFile
from profdb.ingest.files.limits import BLOCK_BYTES, EVENT_BYTES, check_ratio
from profdb.ingest.formats.perfetto.fields import Data, Fields
from profdb.ingest.formats.perfetto.schema import PACKET
from profdb.ingest.reader import Recording, wire

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_UNPACKERS: dict[str, Any] = {
    "compressed_packets": zlib.decompressobj,
    "zstd_compressed_packets": zstd.ZstdDecompressor,
}
_PACKET_KEY = 0x0A


def split(content: bytes) -> tuple[list[int], str | None]:
    """Where each whole packet ends, and why what follows is none, unless it may be the start of one."""
    ends, at, size = list[int](), 0, len(content)
    while at + 1 < size and content[at] == _PACKET_KEY:
        length = content[at + 1]
        if length < 0x80:
            at += length + 2
        else:
            try:
                length, body = wire.read_varint(content, at + 1)
            except wire.CutError:
                return ends, "a packet's length is damaged" if size - at > 11 else None
            if length > EVENT_BYTES:
                return ends, f"a packet claims more than the limit of {EVENT_BYTES >> 20} MiB"
            at = body + length
        ends.append(at)
    if at > size:
        return ends[:-1], None
    return ends, "no packet starts here" if at < size and content[at] != _PACKET_KEY else None


def _batch(content: bytes, ends: list[int]) -> Fields:
    data, stops = Data(content), np.array(ends, np.int64)
    return Fields(data, data.varints(np.r_[0, stops[:-1]] + 1)[1], stops)


class Packets:
    def __init__(self, file: InputFile, recording: Recording, only_sequence: int | None) -> None:
        """`only_sequence` picks one source of profdb's own export, whose compressed packets each name theirs."""
        self._file, self._recording, self._only_sequence = file, recording, only_sequence
        self._problems = recording.problems
        self._offset = self._unpacked = 0

    @property
    def place(self) -> str:
        """Of the present batch."""
        return f"the packets from byte {self._offset} on"

    def __iter__(self) -> Iterator[Fields]:
        rest = b""
        for block in self._file.kept_blocks(self._problems):
            content = rest + block
            ends, fault = split(content)
            if ends:
                batch = _batch(content, ends)
                is_packed = len(batch.rows_of(PACKET[name] for name in _UNPACKERS))
                yield from _regrouped(self._unpacked_in_place(batch)) if is_packed else [batch]
            used = ends[-1] if ends else 0
            rest, self._offset = content[used:], self._offset + used
            self._recording.advance(len(block) // (10 if self._file.compressed else 1))
            if fault:
                self._problems.add("bad_record", f"{fault}. The rest is lost.", place=f"byte {self._offset}")
                return
        if rest and "truncated" not in self._problems.found:
            self._problems.add("truncated", "the file ends inside a packet.", place=f"byte {self._offset}")

    def _unpacked_in_place(self, batch: Fields) -> Iterator[tuple[bytes, list[int]]]:
        content, sequences = batch.data.content, batch.column(PACKET["trusted_packet_sequence_id"])
        packed = {}
        for name in _UNPACKERS:
            rows = batch.rows(PACKET[name], wire.BYTES)
            for owner, start, end in zip(batch.owner[rows].tolist(), *batch.spans(rows), strict=True):
                packed[owner] = name, start, end
        first, bounds = 0, np.r_[0, batch.ends]
        for owner in [*sorted(packed), len(batch.ends)]:
            yield content[bounds[first] : bounds[owner]], (batch.ends[first:owner] - bounds[first]).tolist()
            first = owner + 1
            if owner in packed and self._only_sequence in (None, sequences[owner]):
                name, start, end = packed[owner]
                yield self._unpack(name, content[start:end], self._offset + int(bounds[owner]))

    def _unpack(self, name: str, packed: bytes, offset: int) -> tuple[bytes, list[int]]:
        unpacker = _UNPACKERS[name]()
        try:
            content = unpacker.decompress(packed, EVENT_BYTES)
        except (zlib.error, zstd.ZstdError) as error:
            self._problems.add("bad_record", f"compressed packets are damaged ({error}).", place=f"byte {offset}")
            return b"", []
        self._unpacked += len(content)
        check_ratio(self._file.path, self._unpacked, offset + len(packed))
        ends = split(content)[0]
        used = ends[-1] if ends else 0
        if used < len(content) or not unpacker.eof:
            cause = f"compressed packets are cut, or come to more than {EVENT_BYTES >> 20} MiB."
            self._problems.add("bad_record", cause, place=f"byte {offset}")
        return content[:used], ends


def _regrouped(pieces: Iterable[tuple[bytes, list[int]]]) -> Iterator[Fields]:
    """In batches of about a block, however much one compressed packet holds."""
    content, ends = bytearray(), list[int]()
    for piece, piece_ends in pieces:
        ends += (np.array(piece_ends, np.int64) + len(content)).tolist()
        content += piece
        if len(content) >= BLOCK_BYTES:
            stops = np.array(ends)
            start = 0
            for part in np.array_split(stops, min(len(stops), len(content) // BLOCK_BYTES)):
                yield _batch(bytes(content[start : part[-1]]), (part - start).tolist())
                start = int(part[-1])
            content, ends = bytearray(), []
    if ends:
        yield _batch(bytes(content), ends)
