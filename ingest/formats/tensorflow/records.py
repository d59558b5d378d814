"""TensorFlow's record files: a length, its checksum, the bytes, their checksum."""

import struct
from collections.abc import Iterator
from typing import Any

import google_crc32c

from profdb.ingest.files import InputFile
from profdb.ingest.files.limits import RECORD_BYTES
from profdb.ingest.reader.problems import Problems

_HEADER = struct.Struct("<QI")


def _checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def starts_with_record(head: bytes) -> bool:
    return len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] == _checksum(head[:8])


def framed(record: bytes) -> bytes:
    length = struct.pack("<Q", len(record))
    return length + struct.pack("<I", _checksum(length)) + record + struct.pack("<I", _checksum(record))


def records(file: InputFile, problems: Problems) -> Iterator[tuple[str, bytes]]:
    """Each record with its place. A bad length ends the file, since the next record cannot then be found."""
    pending, offset, number = bytearray(), 0, 0

    def place() -> str:
        return f"record {number + 1} at byte {offset}"

    for block in file.kept_blocks(problems):
        pending += block
        while len(pending) >= _HEADER.size:
            length = _HEADER.unpack_from(pending)[0]
            if not starts_with_record(bytes(pending[: _HEADER.size])) or length > RECORD_BYTES:
                cause = "is over the limit" if starts_with_record(bytes(pending[:12])) else "fails its checksum"
                message = f"its length {cause}. The {number} records before it were kept."
                problems.add("bad_record", message, place=place(), path=file.path)
                return
            end = _HEADER.size + length + 4
            if len(pending) < end:
                break
            record = bytes(pending[_HEADER.size : end - 4])
            if struct.unpack_from("<I", pending, end - 4)[0] == _checksum(record):
                yield place(), record
            else:
                problems.add(
                    "bad_record", "it fails its checksum. The others were kept.", place=place(), path=file.path
                )
            del pending[:end]
            offset, number = offset + end, number + 1
    if pending:
        cause = f"the file ends inside it. The {number} records before it were kept."
        problems.add("truncated", cause, place=place(), path=file.path)


def messages(file: InputFile, problems: Problems, name: str) -> Iterator[tuple[str, Any]]:
    from google.protobuf.message import DecodeError

    from profdb.ingest.formats.tensorflow.schema import message

    parse = message(name).FromString
    for place, record in records(file, problems):
        try:
            yield place, parse(record)
        except DecodeError:
            problems.add("bad_record", f"it is no {name} message.", place=place, path=file.path)
