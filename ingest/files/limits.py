"""Limits on input. They lie far above real use, and stop a damaged file from filling the memory or the disk."""

from collections.abc import Callable, Iterable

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
_SUSPECT_BYTES = 4 << 20


def check_ratio(path: str, produced: int, consumed: int) -> None:
    if produced > max(FREE_DECOMPRESSED_BYTES, consumed * DECOMPRESSION_RATIO):
        raise InputError(
            f"{path}, byte {consumed}: it expands more than {DECOMPRESSION_RATIO} times, which no profile does. "
            "If it is one, decompress it first."
        )


class Expansion:
    """Refuses a file that expands past the limit, before the work of reading up to that limit is done."""

    def __init__(self, path: str, sizes: Callable[[], Iterable[tuple[int, int]]]) -> None:
        """`sizes` unpacks the file once more, and gives what `add` takes for each part."""
        self._path, self._sizes = path, sizes
        self._produced, self._is_within_limit = 0, False

    def add(self, size: int, consumed: int) -> None:
        """A part of this size was unpacked, and ends at that byte of the file."""
        self._produced += size
        if self._produced > max(_SUSPECT_BYTES, consumed * DECOMPRESSION_RATIO) and not self._is_within_limit:
            self._look_ahead()
            self._is_within_limit = True

    def _look_ahead(self) -> None:
        produced = 0
        for size, consumed in self._sizes():
            produced += size
            check_ratio(self._path, produced, consumed)
