"""Totals and exact percentiles per operator, totals per operator and step, and the longest slices."""

from collections.abc import Iterator

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask, concatenate, length, take
from profdb.db.errors import InputError
from profdb.db.limits import LONGEST_PER_KIND
from profdb.ingest.reader.groups import Sums, group_starts, order_by
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.spool import Spool
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.steps import Steps

_DURATIONS_IN_MEMORY = 1_000_000


class Statistics:
    def __init__(self, recording: Recording, catalog: Catalog) -> None:
        self._recording = recording
        self._catalog = catalog
        self.by_site: Columns = {name: np.zeros(len(catalog.op), np.int64) for name in ("slices", "total_ns")}
        self.by_site |= {name: np.full(len(catalog.op), NULL) for name in ("first_start_ns", "last_start_ns")}
        self._grand_total = 0.0
        self._calls = np.zeros(len(catalog.ops), np.int64)
        self._self_ns = np.zeros(len(catalog.ops), np.int64)
        self._durations: Spool[Columns] = Spool(recording.folder / "durations")
        self._per_step = Sums("op_id", "step_place", "launched_by")
        self._longest: list[Columns] = []
        self._shortest_kept = np.full(int(catalog.kind.max(initial=0)) + 1, NULL)

    def add(self, slices: Columns) -> None:
        catalog, sites, durs = self._catalog, slices["site_id"], slices["dur_ns"]
        ended = np.maximum(durs, 0)
        self._grand_total += float(ended.sum(dtype=np.float64))
        if self._grand_total > 2**62:
            raise InputError(f"{self._recording.problems.path}: its slices add up to more than 146 years.")
        self._add_to_sites(sites, slices["start_ns"], ended)
        self._keep_longest(slices)

        rows = np.flatnonzero(catalog.summed[sites] & (durs != NULL))
        ops, durs, own = catalog.op[sites[rows]], durs[rows], slices["self_ns"][rows]
        np.add.at(self._self_ns, ops, own)
        self._calls += np.bincount(ops, minlength=len(self._calls))
        self._durations.append({"op_id": ops.astype(np.int32), "dur_ns": durs})
        launchers = slices["launched_by"][rows]
        self._per_step.add(
            {
                "step_place": slices["step_place"][rows],
                "op_id": catalog.key_op[ops],
                "launched_by": np.where(launchers == NULL, -1, catalog.key_op[np.maximum(launchers, 0)]),
                "calls": np.ones(len(rows), np.int64),
                "total_ns": durs,
                "self_ns": own,
            }
        )

    def write(self, steps: Steps, counted: Mask) -> None:
        recording = self._recording
        for durations in self._durations_by_operator():
            recording.output.append(("op_stat", self._describe(durations)))
        for site, figures in recording.totals.items():
            recording.add("op_stat", op_id=int(self._catalog.op[site]), stated=True, **figures)
        if per_step := self._per_step.result():
            per_step["seq"] = np.arange(length(per_step))
            per_step["counted"] = counted[per_step["step_place"]].astype(np.int64)
            per_step["step"] = steps.numbers_at(per_step.pop("step_place"))
            launchers = per_step.pop("launched_by")
            per_step["launched_by_op_id"] = np.where(launchers < 0, NULL, launchers)
            recording.output.append(("op_step", per_step))
        for longest in self._longest:
            ordered = take(longest, np.argsort(longest["seq"]))
            recording.output.append(("longest_slice", {name: ordered[name] for name in ("seq", "start_ns")}))

    def _add_to_sites(self, sites: Ints, starts: Ints, durs: Ints) -> None:
        by_site = self.by_site
        new = np.flatnonzero(by_site["slices"][sites] == 0)
        by_site["first_start_ns"][sites[new]] = starts[new]
        np.minimum.at(by_site["first_start_ns"], sites[new], starts[new])
        np.maximum.at(by_site["last_start_ns"], sites, starts)
        by_site["slices"] += np.bincount(sites, minlength=len(by_site["slices"]))
        np.add.at(by_site["total_ns"], sites, durs)

    def _keep_longest(self, slices: Columns) -> None:
        kinds = self._catalog.kind[slices["site_id"]]
        rows = np.flatnonzero(slices["dur_ns"] >= self._shortest_kept[kinds])
        found = {"kind": kinds[rows], **{name: slices[name][rows] for name in ("dur_ns", "seq", "start_ns")}}
        found["dur_ns"] = np.maximum(found["dur_ns"], -1)  # Unfinished slices come last.
        found = concatenate([*self._longest, found])
        found = take(found, order_by(found["kind"], -found["dur_ns"]))
        places = np.arange(length(found)) - np.searchsorted(found["kind"], found["kind"])
        last = places == LONGEST_PER_KIND - 1
        self._shortest_kept[found["kind"][last]] = found["dur_ns"][last] + 1
        self._longest = [take(found, places < LONGEST_PER_KIND)]

    def _durations_by_operator(self) -> Iterator[Columns]:
        """All durations, in parts that fit in memory and keep each operator whole."""
        parts = np.cumsum(self._calls) // _DURATIONS_IN_MEMORY
        if not self._calls.any():
            return
        if not parts.any():
            yield concatenate(list(self._durations))
            return
        spools: dict[int, Spool[Columns]] = {}
        for batch in self._durations:
            part = parts[batch["op_id"]]
            order = order_by(part)
            for rows in np.split(order, group_starts(part[order])[1:]) if len(order) else ():
                number = int(part[rows[0]])
                spools.setdefault(number, Spool(self._recording.folder / f"durations-{number}")).append(
                    take(batch, rows)
                )
        for _, spool in sorted(spools.items()):
            yield concatenate(list(spool))
            spool.clear()

    def _describe(self, durations: Columns) -> Columns:
        ops, durs = durations.pop("op_id"), durations.pop("dur_ns")
        present = np.flatnonzero(np.bincount(ops))
        bits = int(durs.max()).bit_length()
        if bits + int(present[-1]).bit_length() <= 63:
            durs += np.left_shift(ops, bits, dtype=np.int64)
            durs.sort()
            durs &= (1 << bits) - 1
        else:
            durs = durs[np.lexsort((durs, ops))]
        calls = self._calls[present]
        firsts = np.cumsum(calls) - calls
        total = np.add.reduceat(durs, firsts)
        return {
            "op_id": present,
            "calls": calls,
            "total_ns": total,
            "self_ns": self._self_ns[present],
            "avg_ns": total / calls,
            "min_ns": durs[firsts],
            "max_ns": durs[firsts + calls - 1],
            "p50_ns": durs[firsts + (calls * 50 + 99) // 100 - 1],
            "p95_ns": durs[firsts + (calls * 95 + 99) // 100 - 1],
        }
