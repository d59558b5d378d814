"""Limits on input. They lie far above real use, and stop a damaged file from filling the memory or the disk."""

from profdb.db.errors import InputError

BLOCK_BYTES = 1 << 20

EVENT_BYTES = 64 << 20
"""One trace event, one line of a table, or the keys beside a trace's events."""

RECORD_BYTES = 1 << 30
"""One protobuf record, or a file of a format that has to be read whole."""

NESTING = 200
"""Levels of JSON objects and arrays within an event."""

TIME_NS = 2**62 - 1
"""The largest time, so that a start plus a duration still fits 64 bits."""

DECOMPRESSION_RATIO = 500
FREE_DECOMPRESSED_BYTES = 256 << 20
"""The ratio applies beyond this many bytes."""


def check_ratio(path: str, produced: int, consumed: int) -> None:
    if produced > max(FREE_DECOMPRESSED_BYTES, consumed * DECOMPRESSION_RATIO):
        raise InputError(
            f"{path}, byte {consumed}: it expands more than {DECOMPRESSION_RATIO} times, which no profile does. "
            "If it is one, decompress it first."
        )
