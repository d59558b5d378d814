"""Begins with their ends, and the points of a flow, by their times. A bounded part of them is in memory at once."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask, column, concatenate, length, take
from profdb.ingest.reader.groups import group_starts, order_by, sorted_distinct
from profdb.ingest.reader.problems import Problems
from profdb.ingest.reader.spool import Spool

ROWS_PER_PART = 1 << 17


def has_phase(phases: Ints, letters: bytes) -> Mask:
    return np.isin(phases, list(letters))


class Parts:
    """Rows on disk, by a number that the caller gives each. They keep their order within a part."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._parts: dict[int, Spool[Columns]] = {}

    def add(self, rows: Columns, numbers: Ints) -> None:
        order = order_by(numbers)
        for some in np.split(order, group_starts(numbers[order])[1:]) if len(order) else ():
            number = int(numbers[some[0]])
            spool = self._parts.setdefault(number, Spool(self._path.with_suffix(f".{number}")))
            spool.append(rows if len(some) == len(order) else take(rows, some))

    def __iter__(self) -> Iterator[Columns]:
        for _, spool in sorted(self._parts.items()):
            yield concatenate(list(spool))
            spool.clear()


def dense(values: Ints) -> tuple[Ints, Ints]:
    """The distinct values, and each one's place among them. Small numbers sort faster than ids do."""
    distinct = sorted_distinct(values)
    return distinct, np.searchsorted(distinct, values)


def paired(parts: Parts, names: Ints, problems: Problems) -> Iterator[Columns]:
    """The begins of parts that follow each other in time, with `dur` and the `end_args` of their ends.

    `names` has a number for the name of each key, and 0 for none.
    """
    waiting: Columns = {}
    for part in parts:
        rows = concatenate([waiting, part]) if length(waiting) else part
        is_begin = has_phase(rows["phase"], b"BbS")
        end_of = _ends(rows, is_begin, names[rows["key"]])
        problems.add("unmatched_end", count=int((~is_begin).sum() - (end_of >= 0).sum()))
        waiting, begins = take(rows, is_begin & (end_of < 0)), np.flatnonzero(end_of >= 0)
        ends = end_of[begins]
        yield take(rows, begins) | {"dur": rows["ts"][ends] - rows["ts"][begins], "end_args": rows["args"][ends]}
    if length(waiting):
        yield waiting | {"dur": np.full(length(waiting), NULL)}


def _ends(rows: Columns, is_begin: Mask, names: Ints) -> Ints:
    """For each begin its end's row, or -1. An end closes its lane's innermost slice; with a name, that of the name."""
    lanes = np.where(column(rows, "lane") == NULL, rows["track"], column(rows, "lane"))
    order, end_of = np.argsort(rows["ts"], kind="stable"), [-1] * length(rows)
    open_slices: dict[tuple[int, int], list[int]] = defaultdict(list)
    for row, lane, name, begins in zip(
        *(of.tolist() for of in (order, lanes[order], names[order], is_begin[order])), strict=True
    ):
        stack = open_slices[lane, name]
        if begins:
            stack.append(row)
            if name:
                open_slices[lane, 0].append(row)
            continue
        while stack and end_of[stack[-1]] >= 0:
            stack.pop()
        if stack:
            end_of[stack.pop()] = row
    return np.array(end_of, np.int64)


def with_flow_phases(points: Columns) -> Columns:
    """A flow starts where its id is first seen, and finishes where it is terminated or last seen."""
    points = take(points, order_by(points["id"], points["ts"]))
    starts = np.r_[True, (points["id"][1:] != points["id"][:-1]) | (points["ends"][:-1] > 0)]
    finishes = (points["ends"] > 0) | (np.r_[starts[1:], True] & ~starts)
    return points | {"phase": np.where(finishes, ord("f"), np.where(starts, ord("s"), ord("t")))}
