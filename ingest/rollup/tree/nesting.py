"""Which call lies inside which on its thread: each call's parent, depth and self time.

A call's parent is the nearest earlier call that reaches its end. Buckets cut through calls:

    bucket 1          | bucket 2
    train ────────────┼──────────────┐
      forward ────────┼────┐  loss ┐ │
        mm ┐          | relu┐      │ │

`train` and `forward` are still open at the cut, so they are put in front of bucket 2's calls, and `relu` and `loss`
find their parents. But bucket 1 is on disk by then, with self times that lack those two children. Their time is kept
as `LateChildren`, and is subtracted when bucket 1 is read again.
"""

from dataclasses import dataclass, replace

import numpy as np

from profdb.db.columns import NULL, Ints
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
        tracks = self._catalog.track[calls.site]
        order = order_by(tracks)
        # A probe is no slice, so nothing lies inside it.
        reach = np.where(self._catalog.probe[calls.site], NULL, calls.end_ns)
        parent = np.empty(len(order), np.int64)
        parent[order] = np.r_[order, -1][_enclosing(tracks[order], calls.end_ns[order], reach[order])]
        return parent

    def _time_of_new_children(self, calls: Calls, parent: Ints) -> Ints:
        children = np.flatnonzero((parent >= 0) & ~self._catalog.probe[calls.site])
        children = children[order_by(parent[children])]
        parents, starts, ends = parent[children], calls.start_ns[children], calls.end_ns[children]
        # Siblings may overlap without nesting, and that time counts once.
        starts[1:] = np.where(parents[1:] == parents[:-1], np.maximum(starts[1:], ends[:-1]), starts[1:])
        covered = np.zeros(len(parent), np.int64)
        np.add.at(covered, parents, np.maximum(ends - starts, 0) * calls.is_new[children])
        return covered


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
