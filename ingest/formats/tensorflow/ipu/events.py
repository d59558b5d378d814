"""`IpuTraceEvent` in both wire layouts. Its inner fields were renumbered in 2021, and no record says which it has."""

import math
import struct
from dataclasses import dataclass
from typing import Annotated

import msgspec

from profdb.ingest.reader import wire

TYPES = ("COMPILE_BEGIN", "COMPILE_END", "HOST_TO_DEVICE_TRANSFER", "DEVICE_TO_HOST_TRANSFER", "LOAD_ENGINE", "EXECUTE")
_COMPILE_BEGIN, _COMPILE_END, _TRANSFER, _LOAD_ENGINE, _EXECUTE = range(5, 10)
_WIRE_TYPES = {1: wire.FIXED64, 2: wire.VARINT, 3: wire.VARINT} | dict.fromkeys(range(5, 10), wire.BYTES)


class _Tensor(msgspec.Struct):
    name: str | None = None
    size: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None = None


class _Transfer(msgspec.Struct):
    tensors: list[_Tensor] | None = None


@dataclass(frozen=True)
class IpuEvent:
    ts_ns: int
    ordinal: int
    type: str
    module: str | None = None
    duration_us: int | None = None
    report: bytes = b""
    """Text, JSON, CBOR or the path of a file, which is never followed."""
    transfer: bytes = b""
    """A transfer's JSON."""
    has_reports: bool = True
    """False in the newer layout."""

    def tensors(self) -> list[tuple[str | None, int | None]]:
        """The name and size of each transferred tensor. Raises ValueError if the payload is not their JSON."""
        try:
            listed = msgspec.json.decode(self.transfer or b"{}", type=_Transfer, strict=False).tensors
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(str(error)) from None
        return [(tensor.name, tensor.size) for tensor in listed or ()]


def parse(record: bytes) -> IpuEvent:
    """Raises ValueError if the bytes are no such event."""
    top: dict[int, int | bytes] = {}
    for number, wire_type, value in wire.fields(record):
        if _WIRE_TYPES.get(number, wire_type) != wire_type:
            raise ValueError(f"field {number} has the wrong type")
        top[number] = value
    seconds = struct.unpack("<d", _bytes(top, 1) or bytes(8))[0]
    ordinal, code = _number(top, 2), _number(top, 3)
    if not 0 <= seconds < 4e9 or ordinal >= 2**31:
        raise ValueError("its time or device is out of range")
    fraction, whole = math.modf(seconds)
    common = (int(whole) * 10**9 + round(fraction * 1e9), ordinal, TYPES[code] if code < len(TYPES) else "UNKNOWN")

    which = next((number for number in range(5, 10) if number in top), 0)
    inner = {number: value for number, _, value in wire.fields(_bytes(top, which))}
    if which == _COMPILE_END:
        is_new = isinstance(inner.get(1), int) or isinstance(inner.get(2), bytes)
        duration = _number(inner, 1 if is_new else 2)
        if duration >= 2**50:
            raise ValueError("its duration is out of range")
        return IpuEvent(*common, _text(inner, 2 if is_new else 3), duration, _bytes(inner, 1), has_reports=not is_new)
    if which == _EXECUTE and (3 in inner or 2 not in inner):
        return IpuEvent(*common, _text(inner, 3), report=_bytes(inner, 1))
    if which == _TRANSFER:
        return IpuEvent(*common, transfer=_bytes(inner, 1))
    return IpuEvent(*common, _text(inner, 1 if which == _LOAD_ENGINE else 2), has_reports=which != _EXECUTE)


def looks_like_event(record: bytes) -> bool:
    """For strings under a tag of the user's choosing."""
    try:
        numbers = {number for number, _, _ in wire.fields(record)}
        return numbers <= _WIRE_TYPES.keys() and len(numbers) > 1 and parse(record).ts_ns > 10**18
    except ValueError:
        return False


def _bytes(message: dict[int, int | bytes], number: int) -> bytes:
    value = message.get(number)
    return value if isinstance(value, bytes) else b""


def _number(message: dict[int, int | bytes], number: int) -> int:
    value = message.get(number)
    return value if isinstance(value, int) else 0


def _text(message: dict[int, int | bytes], number: int) -> str | None:
    return _bytes(message, number).decode(errors="replace") or None
