"""Which host slice lies inside which: the source of self times, and of the operator behind a launch."""

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask, concatenate, length, take
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.groups import order_by
from profdb.ingest.rollup.launches import Launches
from profdb.ingest.rollup.statistics import Statistics

_NEEDED = ("start_ns", "site_id", "seq", "step_place", "correlation", "external_id")


class Nesting:
    def __init__(self, catalog: Catalog, statistics: Statistics, launches: Launches) -> None:
        self._catalog = catalog
        self._statistics = statistics
        self._launches = launches
        self._open: list[Columns] = []
        """Slices of earlier buckets that reach into the next one."""

    def add(self, slices: Columns) -> None:
        rows = np.flatnonzero(self._catalog.nested[slices["site_id"]] & (slices["dur_ns"] != NULL))
        if not len(rows):
            return
        host = {name: slices[name][rows] for name in _NEEDED if name in slices}
        host["end_ns"] = host["start_ns"] + slices["dur_ns"][rows]
        carried = sum(map(length, self._open))
        host = concatenate([*self._open, host])
        self._open = [take(host, host["end_ns"] >= slices["start_ns"][-1])]

        tracks = self._catalog.track[host["site_id"]]
        order = order_by(tracks)
        parent = np.empty(len(order), np.int64)
        parent[order] = np.r_[order, -1][_enclosing(tracks[order], host["end_ns"][order])]
        new = np.arange(len(order)) >= carried
        self._subtract_children(host, parent, new)
        if self._catalog.has_launches:
            self._launches.note(host, new, self._owners(host, parent, new))

    def _subtract_children(self, host: Columns, parent: Ints, new: Mask) -> None:
        children = np.flatnonzero((parent >= 0) & ~self._catalog.probe[host["site_id"]])
        children = children[order_by(parent[children])]
        parents, starts, ends = parent[children], host["start_ns"][children], host["end_ns"][children]
        # Siblings may overlap without nesting, and that time counts once.
        starts[1:] = np.where(parents[1:] == parents[:-1], np.maximum(starts[1:], ends[:-1]), starts[1:])
        covered = np.zeros(len(parent), np.int64)
        np.add.at(covered, parents, np.maximum(ends - starts, 0) * new[children])
        rows = np.flatnonzero(covered)
        self._statistics.subtract(host["site_id"][rows], host["step_place"][rows], covered[rows])

    def _owners(self, host: Columns, parent: Ints, new: Mask) -> Ints:
        """For each new launch, the innermost operator around it, else the innermost annotation, else -1."""
        sites = host["site_id"]
        owners = np.full(len(parent), -1)
        for wanted in (self._catalog.operator[sites], self._catalog.annotation[sites]):
            asking = np.flatnonzero(self._catalog.launch[sites] & new & (owners < 0))
            above = parent[asking] if wanted.any() else np.full(len(asking), -1)
            while len(asking):
                asking, above = asking[above >= 0], above[above >= 0]
                found = wanted[above]
                owners[asking[found]] = above[found]
                asking, above = asking[~found], parent[above[~found]]
        return owners


def _enclosing(tracks: Ints, ends: Ints) -> Ints:
    """For slices in order of track and start, the nearest earlier one on the track that ends no sooner, else -1."""
    above = np.arange(len(ends)) - 1
    above[1:][tracks[1:] != tracks[:-1]] = -1
    reach = np.r_[ends, 2**63 - 1]
    asking = np.flatnonzero(reach[above] < ends)
    # Whatever a candidate has already skipped ends sooner still, so each round doubles the distance covered.
    while len(asking):
        above[asking] = above[above[asking]]
        asking = asking[reach[above[asking]] < ends[asking]]
    return above
