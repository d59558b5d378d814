"""Sorting and summing by integer keys."""

import numpy as np

from profdb.db.columns import Columns, Ints, concatenate, length, take


def order_by(*keys: Ints) -> Ints:
    """The stable order by these keys, the first being the most significant."""
    count = len(keys[0])
    if not count:
        return np.zeros(0, np.int64)
    lows = [int(key.min()) for key in keys]
    widths = [(int(key.max()) - low).bit_length() for key, low in zip(keys, lows, strict=True)]
    row_bits = count.bit_length()
    if sum(widths) + row_bits > 63:
        return np.lexsort(keys[::-1]).astype(np.int64, copy=False)
    # Sorting plain numbers is several times faster than sorting indices, so the row goes into the low bits.
    packed = np.zeros(count, np.int64)
    for key, low, width in zip(keys, lows, widths, strict=True):
        packed <<= width
        packed += key - low
    packed <<= row_bits
    packed += np.arange(count)
    packed.sort()
    packed &= (1 << row_bits) - 1
    return packed


def group_starts(*keys: Ints) -> Ints:
    """Where each run of equal keys starts."""
    changes = np.zeros(len(keys[0]), bool)
    changes[:1] = True
    for key in keys:
        changes[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(changes)


class Sums:
    """Running sums of some columns, grouped by others."""

    def __init__(self, *keys: str) -> None:
        self._keys = keys
        self._parts: list[Columns] = []

    def add(self, rows: Columns) -> None:
        if length(rows):
            self._parts.append(self._summed(rows))
        # Merging only when the new parts outweigh the merged one keeps the work linear.
        if len(self._parts) > 1 and sum(map(length, self._parts[1:])) > max(100_000, length(self._parts[0])):
            self._parts = [self.result()]

    def result(self) -> Columns:
        return self._summed(concatenate(self._parts)) if self._parts else {}

    def _summed(self, rows: Columns) -> Columns:
        rows = take(rows, order_by(*(rows[key] for key in self._keys)))
        starts = group_starts(*(rows[key] for key in self._keys))
        return {name: v[starts] if name in self._keys else np.add.reduceat(v, starts) for name, v in rows.items()}
