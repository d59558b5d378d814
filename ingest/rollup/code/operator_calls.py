"""Operators within operators, each with its inputs: what device time is charged to, by shape."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from profdb.db.columns import NULL, Ints, Mask
from profdb.ingest.reader.groups import map_distinct
from profdb.ingest.reader.recording import Recording, Site
from profdb.ingest.rollup.arguments import Arguments, Signature
from profdb.ingest.rollup.arithmetic import reads_values
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.forests import descend, nearest
from profdb.ingest.rollup.tree.slices import Calls, Slices

_MOST_OPERATOR_CALLS = 400_000
_LENGTHS = ("queries", "keys", "squares", "products")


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
        self._reads_values = catalog.where(lambda site: reads_values(site.name)) | catalog.means(
            "peer_operator", catalog.operator
        )
        self._states_cost = arguments.where(lambda s: (s.flops, s.bytes, s.collective, s.elements) != (None,) * 4)
        self._numbers: dict[tuple[int, int, int, int], int] = {}
        self._replayed: dict[tuple[object, ...], int] = {}
        self._is_paged = catalog.means("paged_attention", catalog.operator)
        self._has_lengths = catalog.name_means("batch_lengths", catalog.range & self._is_paged.any())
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
            self._batches(calls, parent),
        )
        return self._of_earlier_calls

    def _batches(self, calls: Calls, parent: Ints) -> Ints:
        """For paged attention, the site of the range around it that states its lengths; else -1."""
        if not self._has_lengths.any():
            return np.full(len(calls), -1)
        around = nearest(parent, self._has_lengths[calls.site])
        return np.where(self._is_paged[calls.site] & (around >= 0), calls.site[around], -1)

    def replayed(self, site: int, shapes: str | None, signature: Signature) -> int:
        """The number of an operator whose kernels a graph replays."""
        if (site, shapes, signature) not in self._replayed:
            self._replayed[site, shapes, signature] = len(self.all)
            key = self._catalog.keys[self._catalog.op[site]]
            self.all.append(OperatorCall(-1, key, replace(self._recording.sites[site], shapes=shapes), signature))
        return self._replayed[site, shapes, signature]

    def with_device_work(self, slices: Slices, launched_by: Ints) -> tuple[Ints, Mask]:
        """Each slice's operator call, and whether it is that call. A kernel that states its inputs or cost is one."""
        rows = np.flatnonzero(self._catalog.on_device[slices.site] & (slices.dur_ns != NULL))
        np.add.at(self._device_ns, np.minimum(launched_by[rows], _MOST_OPERATOR_CALLS), slices.dur_ns[rows])
        signatures = self._arguments.signature(slices.arg_set[rows])
        states_own = self._catalog.has_shapes[slices.site[rows]] | self._states_cost[signatures]
        rows, signatures = rows[states_own], signatures[states_own]
        operator_call, is_own = launched_by.copy(), self._is_operator[slices.site]
        operator_call[rows] = map_distinct(self._number, launched_by[rows], slices.site[rows], signatures)
        is_own[rows] = True
        return operator_call, is_own

    def _number(self, outer: int, site: int, signature: int, batch: int = -1) -> int:
        if (key := (outer, site, signature, batch)) not in self._numbers:
            if len(self.all) >= _MOST_OPERATOR_CALLS:
                self._recording.problems.add_once("shapes_not_summed")
                return -1
            self._numbers[key], told = len(self.all), self._arguments.signatures[signature]
            told = told if batch < 0 else self._with_lengths(told, self._recording.sites[batch].name)
            self.all.append(
                OperatorCall(outer, self._catalog.keys[self._catalog.op[site]], self._recording.sites[site], told)
            )
        return self._numbers[key]

    def _with_lengths(self, signature: Signature, annotation: str) -> Signature:
        parts = self._catalog.names.all_matches("batch_lengths", annotation)
        queries, keys, squares, products = (sum(int(part[name]) for part in parts) for name in _LENGTHS)
        # A query does not see the new keys after it.
        return signature._replace(pairs=products - (squares - queries) // 2, keys=keys)

    def device_ns_by_site(self) -> Ints:
        """The device work that each site's calls launched, also through the operators within them."""
        spent = self._device_ns[: len(self.all)].tolist()
        by_site = np.where(self._is_operator & any(spent), 0, NULL)
        for (outer, site, *_), number in reversed(self._numbers.items()):
            if self._is_operator[site] and by_site[site] != NULL:
                by_site[site] += spent[number]
            if outer >= 0:
                spent[outer] += spent[number]
        return by_site
