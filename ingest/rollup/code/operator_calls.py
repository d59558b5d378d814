"""Operators within operators, each with its inputs: what device time is charged to, by shape."""

from typing import NamedTuple

import numpy as np

from profdb.db.columns import NULL, Ints, Mask
from profdb.ingest.reader.groups import map_distinct
from profdb.ingest.reader.recording import Recording, Site
from profdb.ingest.rollup.arguments import Arguments, Signature
from profdb.ingest.rollup.arithmetic import reads_values
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.forests import descend
from profdb.ingest.rollup.tree.slices import Calls, Slices

_MOST_OPERATOR_CALLS = 400_000


class OperatorCall(NamedTuple):
    """An operator with one set of inputs, within one stack of others. All such calls share it."""

    outer: int
    """The one that it lies in, which has a lower number; else -1."""
    key: str
    site: Site
    signature: Signature

    @property
    def shapes(self) -> str | None:
        return self.site.shapes or self.signature.shapes


class OperatorCalls:
    def __init__(self, recording: Recording, catalog: Catalog, arguments: Arguments) -> None:
        self._recording, self._catalog, self._arguments = recording, catalog, arguments
        self.all: list[OperatorCall] = []
        self._is_operator = catalog.operator | (catalog.annotation & (catalog.has_shapes | catalog.starts_collective))
        self._reads_values = catalog.where(lambda site: reads_values(site.name))
        self._states_cost = arguments.where(lambda s: (s.flops, s.bytes, s.collective, s.elements) != (None,) * 4)
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._of_earlier_calls = np.zeros(0, np.int64)
        self._device_ns = np.zeros(_MOST_OPERATOR_CALLS + 1, np.int64)

    def of(self, calls: Calls, parent: Ints) -> Ints:
        """For the next bucket's calls."""
        signatures = self._arguments.signature(calls.arg_set, self._reads_values[calls.site])
        self._of_earlier_calls = descend(
            np.where(calls.is_new, parent, -1),
            calls.carry(self._of_earlier_calls, -1),
            calls.is_new & self._is_operator[calls.site],
            self._number,
            calls.site,
            signatures,
        )
        return self._of_earlier_calls

    def with_device_work(self, slices: Slices, launched_by: Ints) -> tuple[Ints, Mask]:
        """Each slice's operator call, and whether it is that call. A kernel that states its inputs or cost is one."""
        rows = np.flatnonzero(self._catalog.on_device[slices.site] & (slices.dur_ns != NULL))
        np.add.at(self._device_ns, launched_by[rows], slices.dur_ns[rows])
        signatures = self._arguments.signature(slices.arg_set[rows])
        states_own = self._catalog.has_shapes[slices.site[rows]] | self._states_cost[signatures]
        rows, signatures = rows[states_own], signatures[states_own]
        operator_call, is_own = launched_by.copy(), self._is_operator[slices.site]
        operator_call[rows] = map_distinct(self._number, launched_by[rows], slices.site[rows], signatures)
        is_own[rows] = True
        return operator_call, is_own

    def _number(self, outer: int, site: int, signature: int) -> int:
        if (outer, site, signature) not in self._numbers:
            if len(self.all) == _MOST_OPERATOR_CALLS:
                self._recording.problems.add_once("shapes_not_summed")
                return -1
            self._numbers[outer, site, signature] = len(self.all)
            key = self._catalog.keys[self._catalog.op[site]]
            self.all.append(
                OperatorCall(outer, key, self._recording.sites[site], self._arguments.signatures[signature])
            )
        return self._numbers[outer, site, signature]

    def device_ns_by_site(self) -> Ints:
        """The device work that each site's calls launched, also through the operators within them."""
        spent = self._device_ns[: len(self.all)].tolist()
        by_site = np.where(self._is_operator & any(spent), 0, NULL)
        for (outer, site, _), number in reversed(self._numbers.items()):
            if self._is_operator[site] and by_site[site] != NULL:
                by_site[site] += spent[number]
            if outer >= 0:
                spent[outer] += spent[number]
        return by_site
