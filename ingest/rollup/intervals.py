"""How much time some intervals cover. Time under several of them counts once."""

import numpy as np

from profdb.db.columns import NULL, Ints
from profdb.ingest.reader.groups import group_starts


class Disjoint:
    """Intervals in time order that do not overlap."""

    def __init__(self, starts: Ints, ends: Ints) -> None:
        self._starts, self._lengths = starts, np.maximum(ends - starts, 0)
        self._before = np.cumsum(self._lengths) - self._lengths

    def covered(self, starts: Ints, ends: Ints) -> Ints:
        """How much of each of these stretches lies under them."""
        return self._covered_until(ends) - self._covered_until(starts)

    def _covered_until(self, times: Ints) -> Ints:
        last = np.maximum(np.searchsorted(self._starts, times, "right") - 1, 0)
        covered: Ints = self._before[last] + np.clip(times - self._starts[last], 0, self._lengths[last])
        return covered


class Cover:
    """How much of each window lies under some intervals. Those must come in order of start."""

    def __init__(self, starts: Ints, ends: Ints) -> None:
        """The windows are in time order and do not overlap."""
        self._starts, self._ends = starts, ends
        self._reach = NULL
        self.length = np.zeros(len(starts), np.int64)

    def add(self, starts: Ints, ends: Ints) -> None:
        if not len(starts):
            return
        reach = np.maximum.accumulate(np.r_[self._reach, ends])
        starts, self._reach = np.maximum(starts, reach[:-1]), int(reach[-1])
        near = slice(np.searchsorted(self._ends, starts[0]), np.searchsorted(self._starts, self._reach))
        self.length[near] += Disjoint(starts, ends).covered(self._starts[near], self._ends[near])


class Unions:
    """The length of the union of intervals, for each of several groups. They must come in order of start."""

    def __init__(self, groups: int) -> None:
        self.length = np.zeros(groups, np.int64)
        self.first = np.full(groups, NULL)
        self.reach = np.full(groups, NULL)

    def add(self, groups: Ints, starts: Ints, ends: Ints) -> None:
        """Add intervals that are ordered by group, then by start."""
        if not len(groups):
            return
        firsts = group_starts(groups)
        present = groups[firsts]
        reach = np.maximum(running_maximum(groups, ends), self.reach[groups])
        before = np.r_[NULL, reach[:-1]]
        before[firsts] = self.reach[present]
        self.length[present] += np.add.reduceat(np.maximum(ends - np.maximum(starts, before), 0), firsts)
        self.first[present] = np.where(self.first[present] == NULL, starts[firsts], self.first[present])
        self.reach[present] = reach[np.r_[firsts[1:], len(ends)] - 1]


def running_maximum(groups: Ints, values: Ints) -> Ints:
    """It starts again in each group. The rows are in the order of their groups."""
    # Ranked by group and then by value, no row of an earlier group can outrank one of a later group.
    order = np.lexsort((values, groups))
    ranks = np.empty(len(values), np.int64)
    ranks[order] = np.arange(len(values))
    highest: Ints = values[order[np.maximum.accumulate(ranks)]]
    return highest
