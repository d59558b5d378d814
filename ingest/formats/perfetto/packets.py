"""A trace as a stream of packets, with the compressed ones unpacked in their places."""

import sys
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from google.protobuf.message import DecodeError

from profdb.ingest.files import InputFile
from profdb.ingest.files.limits import BLOCK_BYTES, EVENT_BYTES, Expansion
from profdb.ingest.formats.perfetto.schema import Trace
from profdb.ingest.reader import Problems, Recording, wire

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_UNPACKERS: dict[str, Any] = {
    "compressed_packets": zlib.decompressobj,
    "zstd_compressed_packets": zstd.ZstdDecompressor,
}
_PACKET_KEY = 0x0A


class _BrokenError(Exception):
    def __init__(self, offset: int, cause: str | None) -> None:
        """Without a cause, the bytes end inside a packet."""
        self.offset, self.cause = offset, cause


class Packets:
    def __init__(self, file: InputFile, recording: Recording, only_sequence: int | None) -> None:
        """`only_sequence` picks one source of profdb's own export, whose compressed packets each name theirs."""
        self._file, self._recording, self._only_sequence = file, recording, only_sequence
        self._problems = recording.problems
        self._offset = 0

    @property
    def place(self) -> str:
        """Of the present packet."""
        return f"the packets from byte {self._offset} on"

    def __iter__(self) -> Iterator[Any]:
        expansion = Expansion(self._file.path, self._sizes)
        for offset, packets in self._stored(self._problems):
            self._recording.advance((offset - self._offset) // (10 if self._file.compressed else 1))
            self._offset = offset
            for start, end, packet in packets:
                if not (packet.HasField("compressed_packets") or packet.HasField("zstd_compressed_packets")):
                    yield packet
                elif self._only_sequence in (None, packet.trusted_packet_sequence_id):
                    content = _unpack(packet, start, self._problems)
                    expansion.add(len(content), end)
                    yield from self._within(content, start)

    def _sizes(self) -> Iterator[tuple[int, int]]:
        unheard = Problems("")
        for _, packets in self._stored(unheard):
            for start, end, packet in packets:
                yield len(_unpack(packet, start, unheard)), end

    def _stored(self, problems: Problems) -> Iterator[tuple[int, Iterable[tuple[int, int, Any]]]]:
        """The file's own packets a block at a time: its offset, and each packet with its start and end."""
        try:
            for offset, content, ends in _whole_packets(self._file.kept_blocks(problems)):
                yield offset, _parsed(content, ends, offset, problems)
        except _BrokenError as broken:
            if broken.cause:
                problems.add("bad_record", f"{broken.cause}. The rest is lost.", place=f"byte {broken.offset}")
            elif "truncated" not in problems.found:
                problems.add("truncated", "the file ends inside a packet.", place=f"byte {broken.offset}")

    def _within(self, content: bytes, offset: int) -> Iterator[Any]:
        blocks = (content[start : start + BLOCK_BYTES] for start in range(0, len(content), BLOCK_BYTES))
        try:
            for _, some, ends in _whole_packets(blocks):
                for *_, packet in _parsed(some, ends, offset, self._problems):
                    yield packet
        except _BrokenError:
            self._problems.add("bad_record", "compressed packets are cut.", place=f"byte {offset}")


def _unpack(packet: Any, offset: int, problems: Problems) -> bytes:
    name = next(filter(packet.HasField, _UNPACKERS), None)
    if name is None:
        return b""
    unpacker = _UNPACKERS[name]()
    try:
        content: bytes = unpacker.decompress(getattr(packet, name), EVENT_BYTES)
    except (zlib.error, zstd.ZstdError) as error:
        problems.add("bad_record", f"compressed packets are damaged ({error}).", place=f"byte {offset}")
        return b""
    if not unpacker.eof:
        cause = f"compressed packets are cut, or come to more than {EVENT_BYTES >> 20} MiB."
        problems.add("bad_record", cause, place=f"byte {offset}")
    return content


def _parsed(content: bytes, ends: list[int], offset: int, problems: Problems) -> Iterator[tuple[int, int, Any]]:
    spans = pairwise([offset, *(offset + end for end in ends)])
    try:
        packets = Trace.FromString(content).packet
    except DecodeError:
        packets = None
    if packets is not None:
        yield from ((start, end, packet) for (start, end), packet in zip(spans, packets, strict=True))
        return
    for start, end in spans:
        try:
            yield start, end, Trace.FromString(content[start - offset : end - offset]).packet[0]
        except DecodeError:
            problems.add("bad_record", "a packet is damaged.", place=f"byte {start}")


def _whole_packets(blocks: Iterable[bytes]) -> Iterator[tuple[int, bytes, list[int]]]:
    """The blocks cut anew between packets: the offset of each, its bytes, and where in them each packet ends."""
    rest, offset = b"", 0
    for block in blocks:
        content = rest + block
        ends, fault = _packet_ends(content)
        used = ends[-1] if ends else 0
        if ends:
            yield offset, content[:used], ends
        rest, offset = content[used:], offset + used
        if fault:
            raise _BrokenError(offset, fault)
    if rest:
        raise _BrokenError(offset, None)


def _packet_ends(content: bytes) -> tuple[list[int], str | None]:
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
