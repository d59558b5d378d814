"""Joins and compares many spans of a text at once.

`starts` and `sizes` have a line for each field and a column for each record. No span is empty.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from profdb.db.bits import Octets
from profdb.db.columns import Ints, Mask

LONGEST_COMPARED = 512
"""Bytes of a span. So many must also follow the last one."""
_SLOT_BITS = 18
_KEEP = np.repeat(np.array([0xFF, 0], np.uint8), LONGEST_COMPARED)
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_FACTORS = np.cumprod(np.full(LONGEST_COMPARED // 8, _MIXER))


def joined(text: Octets, starts: Ints, sizes: Ints) -> Octets:
    """The spans one after the other, record by record."""
    totals = sizes.sum(axis=0)
    ends = np.cumsum(totals)
    places, whole = ends - totals, np.empty(ends[-1], np.uint8)
    for field_starts, field_sizes in zip(starts, sizes, strict=True):
        # What is copied beyond a span lands on the later fields of its record, which are written after it.
        evened = min(int(field_sizes.max()), int((ends - places).min()), LONGEST_COMPARED)
        _copy(text, field_starts, np.maximum(field_sizes, evened), whole, places)
        places = places + field_sizes
    return whole


def _copy(text: Octets, starts: Ints, sizes: Ints, target: Octets, places: Ints) -> None:
    # Each round moves as much of every span as the shortest has, which at least doubles what is done.
    done = 0
    while True:
        width = int(sizes.min())
        skip = np.minimum(sizes - width, done)
        _windows(target, width)[places + skip] = _windows(text, width)[starts + skip]
        done += width
        longer = sizes > done
        if not longer.any():
            return
        starts, sizes, places = starts[longer], sizes[longer], places[longer]


def representatives(text: Octets, starts: Ints, sizes: Ints) -> Ints:
    """For each record, the first one with the same spans; or itself, where that cannot be told cheaply.

    The text holds no NUL. A hash only proposes: the bytes decide.
    """
    fields = [_words(text, *field) for field in zip(starts, np.minimum(sizes, LONGEST_COMPARED), strict=True)]
    records = np.arange(starts.shape[1])
    hashes = np.zeros(len(records), np.uint64)
    for words in fields:
        hashes += np.einsum("ij,j", words, _FACTORS[: words.shape[1]])
        hashes ^= hashes >> np.uint64(32)
        hashes *= _MIXER
    slots = (hashes >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
    firsts = np.empty(1 << _SLOT_BITS, np.int64)
    firsts[slots] = len(records)
    np.minimum.at(firsts, slots, records)
    found: Ints = firsts[slots]
    alone: Mask = sizes.max(axis=0) >= LONGEST_COMPARED
    for words in fields:
        alone[np.flatnonzero(words != words.take(found, axis=0)) // words.shape[1]] = True
    return np.where(alone, records, found)


def equal_to(text: Octets, starts: Ints, sizes: Ints, wanted: bytes) -> Ints:
    """Which records have this text in one field."""
    records = np.flatnonzero(sizes == len(wanted))
    spans = _windows(text, len(wanted))[starts[records]]
    return records if spans.tobytes() == wanted * len(records) else records[spans == np.void(wanted)]


def _words(text: Octets, starts: Ints, sizes: Ints) -> NDArray[np.uint64]:
    """A line of words for each span, filled up with zeros."""
    width = -(-int(sizes.max()) // 8) * 8
    words: NDArray[np.uint64] = _windows(text, width)[starts].view(np.uint64)
    words &= _windows(_KEEP, width)[LONGEST_COMPARED - sizes].view(np.uint64)
    return words.reshape(len(starts), -1)


def _windows(octets: Octets, width: int) -> NDArray[Any]:
    """The `width` bytes that start at each place, as one item."""
    return np.ndarray(len(octets) - width + 1, f"V{width}", octets, strides=(1,))
