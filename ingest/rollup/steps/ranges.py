"""Finds slices of some sorts in the tree, as ranges of time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from profdb.db.columns import NULL, Ints, Mask
from profdb.ingest.reader.groups import group_starts, order_by
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.columns import ColumnSet
from profdb.ingest.rollup.forests import nearest
from profdb.ingest.rollup.tree import Tree


@dataclass(frozen=True)
class Ranges(ColumnSet):
    """In order of start."""

    site: Ints
    start_ns: Ints
    end_ns: Ints
    depth: Ints

    def outermost(self, catalog: Catalog) -> "Ranges":
        """Without those that lie within another on their thread."""
        kept, tracks = np.ones(len(self), bool), catalog.track[self.site]
        order = order_by(tracks)
        for rows in np.split(order, group_starts(tracks[order])[1:]):
            kept[rows[1:]] = self.end_ns[rows[1:]] > np.maximum.accumulate(self.end_ns[rows])[:-1]
        return self[kept]

    def hold(self, times: Ints) -> Mask:
        """Which of these times lie in one of them, on whatever thread."""
        reach = np.r_[np.maximum.accumulate(self.end_ns), NULL]
        held: Mask = times < reach[np.searchsorted(self.start_ns, times, "right") - 1]
        return held

    def merged(self) -> "Ranges":
        """Those that overlap become one, which has the site of its first."""
        if not len(self):
            return self
        reach = np.maximum.accumulate(self.end_ns)
        firsts = np.flatnonzero(np.r_[True, self.start_ns[1:] >= reach[:-1]])
        return replace(self[firsts], end_ns=reach[np.r_[firsts[1:], len(self)] - 1])


def ranges_of(tree: Tree, sites: Mask) -> Ranges:
    """Of the slices that ended."""
    if not sites.any():
        return Ranges.join([])
    found = (slices[sites[slices.site] & (slices.dur_ns != NULL)] for slices in tree.slices)
    return Ranges.join(Ranges(some.site, some.start_ns, some.end_ns, some.depth) for some in found)


def calls_outside(tree: Tree, catalog: Catalog, sites: Mask, enclosing: Mask) -> Iterator[Ranges]:
    """For each bucket, the calls at these sites that lie in no call of the `enclosing` ones."""
    for slices, calls, parent in tree.calls(catalog):
        is_inside = (parent >= 0) & (nearest(parent, enclosing[calls.site])[parent] >= 0)
        some = slices[calls.row[calls.is_new & sites[calls.site] & ~is_inside]]
        some = some[some.dur_ns != NULL]
        yield Ranges(some.site, some.start_ns, some.end_ns, some.depth)
