"""Which call lies inside which on its thread: each call's parent, depth and self time.

A call's parent is the nearest earlier call that reaches its end. Buckets cut through calls:

    bucket 1          | bucket 2
    train ────────────┼──────────────┐
      forward ────────┼────┐  loss ┐ │
        mm ┐          | relu┐      │ │

`train` and `forward` are still open at the cut, so they are put in front of bucket 2's calls, and `relu` and `loss`
find their parents. But bucket 1 is on disk by then, with self times that lack those two children. Their time is kept
as `LateChildren`, and is subtracted when bucket 1 is read again.

Ranges may also cross. Lightning marks a step in the middle of `Optimizer.step`:

    Optimizer.step ─────────────────────┐
      forward ┐   backward ┐   update ┐ │
             ProfilerStep ──────────────┼──────

Each moment is the self time of one call: the one that began last. A step's mark yields to what it crosses, so
`backward` and `update` stay children of `Optimizer.step`, and the mark's own time begins where that ends.
"""

from dataclasses import dataclass, replace

import numpy as np

from profdb.db.columns import NULL, Ints, Mask
from profdb.ingest.reader.groups import order_by
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.columns import ColumnSet
from profdb.ingest.rollup.forests import depths
from profdb.ingest.rollup.tree.slices import Calls, Slices, SortedSlices


@dataclass(frozen=True)
class LateChildren(ColumnSet):
    parent_seq: Ints
    covered_ns: Ints

    def subtracted(self, slices: Slices) -> Slices:
        own = self[(self.parent_seq >= slices.seq[0]) & (self.parent_seq <= slices.seq[-1])]
        self_ns = slices.self_ns.copy()
        np.subtract.at(self_ns, own.parent_seq - slices.seq[0], own.covered_ns)
        return replace(slices, self_ns=self_ns)


@dataclass(frozen=True)
class _Covers(ColumnSet):
    """Stretches that are no self time of the call in row `covered`. Those of one call are together, in time order."""

    covered: Ints
    start_ns: Ints
    end_ns: Ints
    is_new: Mask

    def overlap_with_last(self) -> Ints:
        overlap = np.zeros(len(self), np.int64)
        overlap[1:] = np.maximum(self.end_ns[:-1] - self.start_ns[1:], 0) * (self.covered[1:] == self.covered[:-1])
        return overlap


class Nesting:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._calls, self._depths = Calls.join([]), np.zeros(0, np.int64)
        self._late: list[LateChildren] = []

    def nest(self, slices: SortedSlices) -> tuple[Slices, Calls, Ints]:
        """The next bucket, its calls, and the row of each call's parent among them, or -1."""
        rows = np.flatnonzero(self._catalog.nested[slices.site])
        calls = self._calls = self._calls.followed_by(slices, rows)
        is_new, parent = calls.is_new, self._parents(calls)
        # An open call has its depth already, and is a root for the new ones.
        self._depths = depths(np.where(is_new, parent, -1), calls.carry(self._depths, 0))
        covered = self._time_of_new_children(calls, parent)
        self._late.append(LateChildren(calls.seq, covered)[~is_new & (covered > 0)])

        parent_seq, depth, self_ns = np.full(len(slices), NULL), np.zeros(len(slices), np.int64), slices.dur_ns.copy()
        parent_seq[rows] = np.where(parent < 0, NULL, calls.seq[parent])[is_new]
        depth[rows] = self._depths[is_new]
        self_ns[rows] -= covered[is_new]
        return Slices(**vars(slices), parent_seq=parent_seq, depth=depth, self_ns=self_ns), calls, parent

    def late_children(self) -> LateChildren:
        return LateChildren.join(self._late)

    def _parents(self, calls: Calls) -> Ints:
        tracks, is_mark = self._catalog.track[calls.site], self._catalog.marker[calls.site]
        # A probe is no slice, so nothing lies inside it.
        reach = np.where(self._catalog.probe[calls.site], NULL, calls.end_ns)
        order = order_by(tracks)
        parent = _nearest_reaching(order, tracks, calls.end_ns, reach)
        if is_mark.any():
            is_marks_child = (parent >= 0) & is_mark[parent]
            other = _nearest_reaching(order, tracks, calls.end_ns, np.where(is_mark, NULL, reach))
            is_crossed = is_marks_child & (other >= 0) & (calls.end_ns[other] < calls.end_ns[parent])
            parent[is_crossed] = other[is_crossed]
        return parent

    def _time_of_new_children(self, calls: Calls, parent: Ints) -> Ints:
        rows = np.flatnonzero(~self._catalog.probe[calls.site])
        # A thread's outermost calls are siblings too.
        family = np.where(parent < 0, len(parent) + self._catalog.track[calls.site], parent)
        rows = rows[order_by(family[rows])]
        siblings = _Covers(family[rows], calls.start_ns[rows], calls.end_ns[rows], calls.is_new[rows])
        covers, crossing = siblings[parent[rows] >= 0], np.flatnonzero(siblings.overlap_with_last() > 0)
        if len(crossing):
            marks = crossing[self._catalog.marker[calls.site[rows[crossing]]]]
            of_marks = _Covers(
                rows[marks], siblings.start_ns[marks], siblings.end_ns[marks - 1], siblings.is_new[marks]
            )
            covers = _Covers.join([of_marks, covers, self._crossers(calls)])
            covers = covers[order_by(covers.covered)]
        covered = np.zeros(len(parent), np.int64)
        own_ns = np.maximum(covers.end_ns - covers.start_ns - covers.overlap_with_last(), 0)
        np.add.at(covered, covers.covered, own_ns * covers.is_new)
        return covered

    def _crossers(self, calls: Calls) -> _Covers:
        """The first call that begins within another and outlasts it takes the rest of that one's time."""
        tracks = self._catalog.track[calls.site]
        reach = np.where((self._catalog.probe | self._catalog.marker)[calls.site], NULL, calls.end_ns)
        later = _nearest_reaching(order_by(tracks)[::-1], tracks, calls.end_ns + 1, reach)
        crossed = np.flatnonzero((later >= 0) & (calls.start_ns[later] < calls.end_ns))
        return _Covers(crossed, calls.start_ns[later[crossed]], calls.end_ns[crossed], calls.is_new[later[crossed]])


def _nearest_reaching(order: Ints, tracks: Ints, ends: Ints, reach: Ints) -> Ints:
    """For each call, the nearest one before it in that order and on its track that reaches its end, else -1."""
    found = np.empty(len(order), np.int64)
    found[order] = np.r_[order, -1][_enclosing(tracks[order], ends[order], reach[order])]
    return found


def _enclosing(tracks: Ints, ends: Ints, reach: Ints) -> Ints:
    """For slices in order of track and start, the nearest earlier one on the track that reaches its end, else -1."""
    above = np.arange(len(ends)) - 1
    above[1:][tracks[1:] != tracks[:-1]] = -1
    reach = np.r_[reach, 2**63 - 1]
    asking = np.flatnonzero(reach[above] < ends)
    # Whatever a candidate has already skipped ends sooner still, so each round doubles the distance covered.
    while len(asking):
        above[asking] = above[above[asking]]
        asking = asking[reach[above[asking]] < ends[asking]]
    return above
