"""Protobuf's wire format, for what a schema cannot do: fields that changed their meaning, and files cut short."""

from collections.abc import Iterator

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5


class CutError(ValueError):
    """The message ends inside the field at `offset`. `body` is where that field's content starts, if known."""

    def __init__(self, offset: int, body: int | None = None) -> None:
        super().__init__(f"the message ends inside a field at byte {offset}")
        self.offset, self.body = offset, body


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The number at `at`, and where it ends."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise CutError(at)


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def fields(data: bytes) -> Iterator[tuple[int, int, int | bytes]]:
    """Each field's number, wire type and value. Raises ValueError where the bytes are no message."""
    at = 0
    while at < len(data):
        start = at
        try:
            key, at = read_varint(data, at)
            value, at = read_varint(data, at) if key & 7 in (VARINT, BYTES) else (8 if key & 7 == FIXED64 else 4, at)
        except CutError:
            raise CutError(start) from None
        if key >> 3 == 0 or key & 7 not in (VARINT, FIXED64, BYTES, FIXED32):
            raise ValueError(f"byte {start} starts no protobuf field")
        if key & 7 == VARINT:
            yield key >> 3, VARINT, value
            continue
        if at + value > len(data):
            raise CutError(start, at if key & 7 == BYTES else None)
        yield key >> 3, key & 7, data[at : at + value]
        at += value


def whole_part(data: bytes, depth: int) -> bytes:
    """A message without the field that is cut short. Within `depth` levels, that field's whole part is kept."""
    try:
        for _ in fields(data):
            pass
    except CutError as cut:
        if not depth or cut.body is None:
            return data[: cut.offset]
        inner = whole_part(data[cut.body :], depth - 1)
        return data[: read_varint(data, cut.offset)[1]] + varint(len(inner)) + inner
    return data
