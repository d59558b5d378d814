"""Begins with their ends, and the points of a flow, by their times. A bounded part of them is in memory at once."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, column, concatenate, length, take
from profdb.ingest.formats.perfetto.decoding import has_phase
from profdb.ingest.reader.groups import group_starts, order_by
from profdb.ingest.reader.problems import Problems
from profdb.ingest.reader.spool import Spool

ROWS_PER_PART = 1 << 17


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
    distinct = np.unique(values)
    return distinct, np.searchsorted(distinct, values)


def paired(parts: Parts, problems: Problems) -> Iterator[Columns]:
    """The begins of parts that follow each other in time, with `dur` and the `end_args` of their ends."""
    waiting: Columns = {}
    for part in parts:
        rows = concatenate([waiting, part]) if length(waiting) else part
        lanes = dense(np.where(column(rows, "lane") == NULL, rows["track"], column(rows, "lane")))[1]
        order = order_by(lanes, rows["ts"])
        lanes, steps = lanes[order], np.where(has_phase(rows["phase"][order], b"BbS"), 1, -1)
        # Each lane starts lower than all before it have fallen. An end that sets a new low has no begin.
        drops = np.zeros(len(order), np.int64)
        drops[group_starts(lanes)] = len(order) + 1
        after = np.cumsum(steps - drops)
        before = after - steps
        matched = after >= np.minimum.accumulate(before)
        problems.add("unmatched_end", count=int((~matched).sum()))
        order, lanes, steps = order[matched], lanes[matched], steps[matched]
        levels = np.cumsum(steps) + (steps < 0)
        by_level = order_by(lanes, levels)
        order, steps = order[by_level], steps[by_level]
        end_of = np.full(length(rows), -1)
        end_of[order[np.flatnonzero(steps < 0) - 1]] = order[steps < 0]
        begins = np.sort(order[steps > 0])
        waiting, begins = take(rows, begins[end_of[begins] < 0]), begins[end_of[begins] >= 0]
        ends = end_of[begins]
        yield take(rows, begins) | {"dur": rows["ts"][ends] - rows["ts"][begins], "end_args": rows["args"][ends]}
    if length(waiting):
        yield waiting | {"dur": np.full(length(waiting), NULL)}


def with_flow_phases(points: Columns) -> Columns:
    """A flow starts where its id is first seen, and finishes where it is terminated or last seen."""
    points = take(points, order_by(points["id"], points["ts"]))
    starts = np.r_[True, (points["id"][1:] != points["id"][:-1]) | (points["ends"][:-1] > 0)]
    finishes = (points["ends"] > 0) | (np.r_[starts[1:], True] & ~starts)
    return points | {"phase": np.where(finishes, ord("f"), np.where(starts, ord("s"), ord("t")))}
