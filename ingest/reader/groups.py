"""Sorting and summing by integer keys."""

from collections.abc import Callable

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


def sorted_distinct(values: Ints) -> Ints:
    """As `np.unique`, which hashes and is ten times as slow where most values differ."""
    in_order = np.sort(values)
    return in_order[group_starts(in_order)]


def map_distinct(function: Callable[..., int], *keys: Ints) -> Ints:
    """The function of each row's keys. It is called once for equal ones."""
    order = order_by(*keys)
    firsts = group_starts(*(key[order] for key in keys))
    found = np.fromiter(map(function, *(key[order[firsts]].tolist() for key in keys)), np.int64, len(firsts))
    result = np.empty(len(order), np.int64)
    result[order] = np.repeat(found, np.diff(firsts, append=len(order)))
    return result


def summed(rows: Columns, *keys: str) -> Columns:
    """One row for equal keys, in their order, with the sums of the other columns."""
    if not length(rows):
        return rows
    rows = take(rows, order_by(*(rows[key] for key in keys)))
    starts = group_starts(*(rows[key] for key in keys))
    return {name: v[starts] if name in keys else np.add.reduceat(v, starts) for name, v in rows.items()}


def spread(firsts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Every number from each first up to its end: the row that it is of, and the number."""
    counts = np.maximum(ends - firsts, 0)
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) + (firsts - np.cumsum(counts) + counts)[rows]


class Sums:
    """Running sums of some columns, grouped by others."""

    def __init__(self, *keys: str) -> None:
        self._keys = keys
        self._parts: list[Columns] = []

    def add(self, rows: Columns) -> None:
        if length(rows):
            self._parts.append(summed(rows, *self._keys))
        # Merging only when the new parts outweigh the merged one keeps the work linear.
        if len(self._parts) > 1 and sum(map(length, self._parts[1:])) > max(100_000, length(self._parts[0])):
            self._parts = [self.result()]

    def result(self) -> Columns:
        return summed(concatenate(self._parts), *self._keys) if self._parts else {}
