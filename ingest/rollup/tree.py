"""Which call lies inside which: each slice's parent, depth and self time, and the operator behind a launch."""

import re

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask, concatenate, length, take
from profdb.ingest.reader.groups import order_by
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.chains import Chains
from profdb.ingest.rollup.forests import depths, nearest
from profdb.ingest.rollup.launches import Launches
from profdb.ingest.rollup.paths import Paths

_NEEDED = ("start_ns", "site_id", "seq", "step", "correlation", "external_id", "arg_set", "sequence_number")
_INHERITED = ("depth", "chain", "in_module", "path")
_MODULE_CALL = re.compile(r"^nn\.Module: |(^|[ .:])(forward|construct)$")


class Tree:
    def __init__(self, catalog: Catalog, launches: Launches, chains: Chains, paths: Paths) -> None:
        self._chains = chains
        self._paths = paths
        self._is_module = catalog.named(_MODULE_CALL)
        self._catalog = catalog
        self._launches = launches
        self._open: list[Columns] = []
        """Calls of earlier buckets that reach into the next one."""
        self._late: list[Columns] = []
        """The time of children that lie in a later bucket than their parent."""

    def add(self, slices: Columns) -> None:
        """Add the columns `parent_seq`, `self_ns`, `parent_path` and those of `_INHERITED`. Buckets come in order."""
        count = length(slices)
        slices |= {"parent_seq": np.full(count, NULL), "depth": np.zeros(count, np.int64)}
        slices |= {"self_ns": slices["dur_ns"].copy(), "chain": np.full(count, -1), "in_module": np.zeros(count, bool)}
        slices |= {"path": np.zeros(count, np.int64), "parent_path": np.full(count, -1)}
        rows = np.flatnonzero(self._catalog.nested[slices["site_id"]])
        if not len(rows):
            return
        calls = {name: slices[name][rows] for name in (*_NEEDED, *_INHERITED) if name in slices}
        # A call that never ended has a parent and no children.
        calls["end_ns"] = calls["start_ns"] + np.maximum(slices["dur_ns"][rows], 0)
        calls["passes"] = np.zeros(len(rows), np.int64)
        carried = sum(map(length, self._open))
        calls = concatenate([*self._open, calls])
        new = np.arange(length(calls)) >= carried

        parent = self._parents(calls)
        # A carried call has its values already, and is a root for the new ones.
        above = np.where(new, parent, -1)
        calls["depth"] = depths(above, calls["depth"])
        calls["chain"] = self._chains.of(calls, above, new)
        self._paths.descend(calls, above, new)
        modules = nearest(above, self._is_module[calls["site_id"]] | calls["in_module"])
        calls["in_module"] |= (above >= 0) & (modules[above] >= 0)
        covered = self._covered(calls, parent, new)
        slices["parent_seq"][rows] = np.where(parent[carried:] < 0, NULL, calls["seq"][parent[carried:]])
        slices["parent_path"][rows] = np.where(parent[carried:] < 0, -1, calls["path"][parent[carried:]])
        for name in _INHERITED:
            slices[name][rows] = calls[name][carried:]
        slices["self_ns"][rows] -= covered[carried:]
        self._late.append(take({"seq": calls["seq"], "covered_ns": covered}, ~new & (covered > 0)))
        if self._catalog.has_launches:
            self._launches.note(calls, new, parent, self._owners(calls, parent, new))
        self._open = [take(calls, calls["end_ns"] >= slices["start_ns"][-1])]

    def settle(self, slices: Columns) -> None:
        """Once all buckets are added, correct the self times of calls that outlast their own."""
        if self._late:
            (late,) = self._late = [concatenate(self._late)]
            late = take(late, (late["seq"] >= slices["seq"][0]) & (late["seq"] <= slices["seq"][-1]))
            np.subtract.at(slices["self_ns"], late["seq"] - slices["seq"][0], late["covered_ns"])

    def _parents(self, calls: Columns) -> Ints:
        tracks = self._catalog.track[calls["site_id"]]
        order = order_by(tracks)
        # A probe is no slice, so nothing lies inside it.
        reach = np.where(self._catalog.probe[calls["site_id"]], NULL, calls["end_ns"])
        parent = np.empty(len(order), np.int64)
        parent[order] = np.r_[order, -1][_enclosing(tracks[order], calls["end_ns"][order], reach[order])]
        return parent

    def _covered(self, calls: Columns, parent: Ints, new: Mask) -> Ints:
        """For each call, the time of its new children."""
        children = np.flatnonzero((parent >= 0) & ~self._catalog.probe[calls["site_id"]])
        children = children[order_by(parent[children])]
        parents, starts, ends = parent[children], calls["start_ns"][children], calls["end_ns"][children]
        # Siblings may overlap without nesting, and that time counts once.
        starts[1:] = np.where(parents[1:] == parents[:-1], np.maximum(starts[1:], ends[:-1]), starts[1:])
        covered = np.zeros(len(parent), np.int64)
        np.add.at(covered, parents, np.maximum(ends - starts, 0) * new[children])
        return covered

    def _owners(self, calls: Columns, parent: Ints, new: Mask) -> Ints:
        """For each new launch, the innermost operator around it, else the innermost annotation, else -1."""
        sites = calls["site_id"]
        owners = np.full(len(parent), -1)
        for wanted in (self._catalog.operator[sites], self._catalog.annotation[sites]):
            asking = np.flatnonzero(self._catalog.launch[sites] & new & (owners < 0) & (parent >= 0))
            if len(asking) and wanted.any():
                owners[asking] = nearest(parent, wanted)[parent[asking]]
        return owners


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
