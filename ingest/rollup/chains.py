"""Operators within operators, each with its inputs: what device time is charged to, by shape."""

from typing import NamedTuple

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask, column
from profdb.ingest.reader.groups import map_distinct
from profdb.ingest.reader.recording import Recording, Site
from profdb.ingest.rollup.arguments import Arguments, Signature
from profdb.ingest.rollup.arithmetic import READS_VALUES
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.forests import descend

_MOST_CHAINS = 400_000


class Chain(NamedTuple):
    above: int
    key: str
    site: Site
    signature: Signature

    @property
    def shapes(self) -> str | None:
        return self.site.shapes or self.signature.shapes


class Chains:
    """A chain is an operator with one set of inputs, under one chain of others. -1 is none."""

    def __init__(self, recording: Recording, catalog: Catalog, arguments: Arguments) -> None:
        self._recording = recording
        self._catalog = catalog
        self._arguments = arguments
        self._has_shapes = np.array([site.shapes is not None for site in recording.sites], bool)
        self._is_link = catalog.operator | (
            catalog.annotation & (self._has_shapes | catalog.starts_collective[catalog.op])
        )
        self._reads_values = catalog.named(READS_VALUES)
        self._tells_more = arguments.where(lambda s: (s.flops, s.bytes, s.collective, s.elements) != (None,) * 4)
        self._ids: dict[tuple[int, ...], int] = {}
        self._device_ns = np.zeros(_MOST_CHAINS + 1, np.int64)

    def all(self) -> list[Chain]:
        """A chain comes after the one above it."""
        sites, signatures = self._recording.sites, self._arguments.signatures
        return [
            Chain(above, self._catalog.keys[self._catalog.op[site]], sites[site], signatures[signature])
            for above, site, signature in self._ids
        ]

    def of(self, calls: Columns, parent: Ints, new: Mask) -> Ints:
        sites = calls["site_id"]
        signatures = self._arguments.signature(column(calls, "arg_set"), self._reads_values[sites])
        return descend(parent, calls["chain"], new & self._is_link[sites], self._child, sites, signatures)

    def _child(self, *key: int) -> int:
        if key not in self._ids and len(self._ids) == _MOST_CHAINS:
            if "shapes_not_summed" not in self._recording.problems.found:
                self._recording.problems.add("shapes_not_summed")
            return -1
        return self._ids.setdefault(key, len(self._ids))

    def add(self, slices: Columns) -> None:
        """Charge device work to its chain. Work that states its own inputs or cost then `is_link` itself."""
        rows = np.flatnonzero(self._catalog.on_device[slices["site_id"]] & (slices["dur_ns"] != NULL))
        np.add.at(self._device_ns, slices["chain"][rows], slices["dur_ns"][rows])
        sites, signatures = slices["site_id"][rows], self._arguments.signature(column(slices, "arg_set")[rows])
        own = self._has_shapes[sites] | self._tells_more[signatures]
        slices["is_link"] = self._is_link[slices["site_id"]]
        slices["is_link"][rows[own]] = True
        slices["chain"][rows[own]] = map_distinct(self._child, slices["chain"][rows[own]], sites[own], signatures[own])

    def device_ns_by_site(self) -> Ints:
        """The device work that each site's calls launched, also through the operators within them."""
        spent = self._device_ns[: len(self._ids)].tolist()
        by_site = np.where(self._is_link & any(spent), 0, NULL)
        for (above, site, _), chain in reversed(self._ids.items()):
            by_site[site] += spent[chain]
            if above >= 0:
                spent[above] += spent[chain]
        return by_site
