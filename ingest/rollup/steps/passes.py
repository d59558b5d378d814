"""When each backward pass begins.

A pass goes down the sequence numbers of its forward operators, so a higher number starts the next pass:

    sequence numbers of backward operators   7 6 5 4 | 15 14 13 12 | 23 22 21 20

Where a trace has no such numbers, a pass begins wherever backward operators take over from others.
"""

import numpy as np

from profdb.db.columns import NULL, Ints
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.tree.slices import Slices


class BackwardPasses:
    def __init__(self, catalog: Catalog) -> None:
        self._is_backward, self._is_operator = catalog.backward, catalog.operator
        self._by_number, self._by_turn = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        self._reach = self._highest = NULL
        self._in_forward = True

    def add(self, slices: Slices) -> None:
        rows = np.flatnonzero((self._is_backward | self._is_operator)[slices.site] & (slices.dur_ns != NULL))
        starts, is_backward = slices.start_ns[rows], self._is_backward[slices.site[rows]]
        reach = np.maximum.accumulate(np.r_[self._reach, np.where(is_backward, starts + slices.dur_ns[rows], NULL)])
        # What lies within a backward operator says nothing new.
        outer = np.flatnonzero(starts >= reach[:-1])
        numbered = outer[is_backward[outer]]
        highest = np.maximum.accumulate(np.r_[self._highest, slices.sequence_number[rows[numbered]]])
        self._by_number.append(starts[numbered[highest[1:] > highest[:-1]]])
        is_forward = np.r_[self._in_forward, ~is_backward[outer]]
        self._by_turn.append(starts[outer[is_forward[:-1] & ~is_forward[1:]]])
        self._reach, self._highest, self._in_forward = int(reach[-1]), int(highest[-1]), bool(is_forward[-1])

    def starts(self) -> Ints:
        return np.concatenate(self._by_turn if self._highest == NULL else self._by_number)
