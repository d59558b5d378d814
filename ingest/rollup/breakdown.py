"""The device work that each step launched, whenever that ran. Overlapping work counts once."""

import re
from collections.abc import Iterable

import numpy as np

from profdb.db.columns import NULL, Columns, Ints
from profdb.ingest.reader.groups import group_starts, order_by
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup.catalog import COMMUNICATION, COMPUTE, INPUT, Catalog
from profdb.ingest.rollup.steps import Steps, Verdicts


class Union:
    """The length of the union of intervals, for each of several groups. They must come in order of start."""

    def __init__(self, groups: int) -> None:
        self.length = np.zeros(groups, np.int64)
        self.first = np.full(groups, NULL)
        self.reach = np.full(groups, NULL)

    def add(self, groups: Ints, starts: Ints, ends: Ints) -> None:
        """Add intervals that are ordered by group, then by start."""
        if not len(groups):
            return
        firsts = group_starts(groups)
        present = groups[firsts]
        # A running maximum that restarts in each group: ranks, lifted by the group, can never fall back.
        by_end = np.argsort(ends, kind="stable")
        ranks = np.empty(len(ends), np.int64)
        ranks[by_end] = np.arange(len(ends))
        lift = groups * len(ends)
        reach = np.maximum(ends[by_end[np.maximum.accumulate(ranks + lift) - lift]], self.reach[groups])
        before = np.r_[NULL, reach[:-1]]
        before[firsts] = self.reach[present]
        self.length[present] += np.add.reduceat(np.maximum(ends - np.maximum(starts, before), 0), firsts)
        self.first[present] = np.where(self.first[present] == NULL, starts[firsts], self.first[present])
        self.reach[present] = reach[np.r_[firsts[1:], len(ends)] - 1]


_ALL_REDUCE = re.compile(r"all[-_]?reduce|cross_device_reduce|quickreduce|\bpsum", re.IGNORECASE)


class Breakdown:
    def __init__(self, catalog: Catalog, steps: Steps) -> None:
        self._catalog = catalog
        self._steps = steps
        # The last place is for work outside every step.
        self._places = len(steps.numbers) + 1
        self.slices = np.zeros(self._places, np.int64)
        self.device_slices = np.zeros(self._places, np.int64)
        self._unions: dict[str, Union] = {}

    def count(self, slices: Columns) -> None:
        catalog, sites, places = self._catalog, slices["site_id"], slices["step_place"] % self._places
        self.slices += np.bincount(places[catalog.summed[sites]], minlength=self._places)
        self.device_slices += np.bincount(places[catalog.on_device[sites]], minlength=self._places)

    def sum_up(self, activities: Iterable[Columns]) -> None:
        """Once the roles are settled."""
        catalog = self._catalog
        computes, communicates = (catalog.on_device & (catalog.role == role) for role in (COMPUTE, COMMUNICATION))
        wanted = {
            "compute": computes,
            "communication": communicates,
            "all_reduce": communicates & catalog.named(_ALL_REDUCE),
            "either": computes | communicates,
            "busy": catalog.on_device,
            "input": catalog.role == INPUT,
        }
        self._unions = {name: Union(self._places * catalog.devices) for name in wanted}
        for activity in activities:
            groups = activity["step_place"] % self._places * catalog.devices + catalog.device[activity["site_id"]]
            order = order_by(groups)
            for name, sites in wanted.items():
                rows = order[sites[activity["site_id"][order]]]
                self._unions[name].add(groups[rows], activity["start_ns"][rows], activity["end_ns"][rows])

    def write(self, recording: Recording, verdicts: Verdicts, splits: dict[int, dict[str, int]]) -> None:
        shape = (self._places, self._catalog.devices)
        busy = self._unions["busy"]
        lengths = {name: union.length.reshape(shape).sum(axis=1).tolist() for name, union in self._unions.items()}
        spans = (busy.reach - busy.first).reshape(shape).sum(axis=1).tolist()
        working = (busy.first != NULL).reshape(shape).sum(axis=1).tolist()
        has_input = bool((self._unions["input"].first != NULL).any())
        has_device = any(working)
        for place in np.flatnonzero(self.slices + self.device_slices).tolist():
            row: dict[str, object] = {"devices": working[place], **splits.get(place, {})}
            row |= {"counted": bool(verdicts.counted[place]), "steady": bool(verdicts.steady[place])}
            if place < self._places - 1:
                step, number = self._steps.steps[place], self._steps.numbers[place]
                row |= {"step": number, "status": verdicts.statuses[place], "dur_ns": step.dur_ns, "phase": step.phase}
            if has_device:
                mean = {name: values[place] // max(1, working[place]) for name, values in lengths.items()}
                span = spans[place] // max(1, working[place])
                row |= {
                    "span_ns": span,
                    "compute_ns": mean["compute"],
                    "communication_ns": mean["communication"],
                    "all_reduce_ns": mean["all_reduce"],
                    "exposed_communication_ns": mean["either"] - mean["compute"],
                    "memory_ns": mean["busy"] - mean["either"],
                    "idle_ns": span - mean["busy"],
                }
            recording.add("step_breakdown", **row, input_wait_ns=lengths["input"][place] if has_input else None)
