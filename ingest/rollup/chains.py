"""Operators within operators, each with its inputs: what device time is charged to, by shape."""

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask, column
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup.arguments import Arguments
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.forests import descend

_MOST_CHAINS = 400_000


class Chains:
    """A chain is an operator with one set of inputs, under one chain of others. -1 is none."""

    def __init__(self, recording: Recording, catalog: Catalog, arguments: Arguments) -> None:
        self._recording = recording
        self._catalog = catalog
        self._arguments = arguments
        has_shapes = np.array([site.shapes is not None for site in recording.sites], bool)
        self._is_link = catalog.operator | (catalog.annotation & has_shapes)
        self._ids: dict[tuple[int, int, int], int] = {}
        self._device_ns = np.zeros(_MOST_CHAINS + 1, np.int64)

    def of(self, calls: Columns, parent: Ints, new: Mask) -> Ints:
        sites = calls["site_id"]
        types = self._arguments.types_of(column(calls, "arg_set"))
        return descend(parent, calls["chain"], new & self._is_link[sites], self._child, sites, types)

    def _child(self, *key: int) -> int:
        above, site, types = key
        if key not in self._ids and len(self._ids) == _MOST_CHAINS:
            if "shapes_not_summed" not in self._recording.problems.found:
                self._recording.problems.add("shapes_not_summed")
            return above
        return self._ids.setdefault((above, site, types), len(self._ids))

    def add(self, slices: Columns) -> None:
        rows = np.flatnonzero(self._catalog.on_device[slices["site_id"]] & (slices["dur_ns"] != NULL))
        np.add.at(self._device_ns, slices["chain"][rows], slices["dur_ns"][rows])

    def device_ns_by_site(self) -> Ints:
        """The device work that each site's calls launched, also through the operators within them."""
        spent = self._device_ns[: len(self._ids)].tolist()
        by_site = np.where(self._is_link & any(spent), 0, NULL)
        for (above, site, _), chain in reversed(self._ids.items()):
            by_site[site] += spent[chain]
            if above >= 0:
                spent[above] += spent[chain]
        return by_site
