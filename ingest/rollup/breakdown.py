"""Device time per step as compute, communication, memory and idle. Overlapping work counts once."""

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask
from profdb.ingest.reader.groups import group_starts, order_by
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup.catalog import COMMUNICATION, COMPUTE, INPUT, MEMORY, Catalog
from profdb.ingest.rollup.steps import Steps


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


_UNIONS = {
    "compute": (COMPUTE,),
    "communication": (COMMUNICATION,),
    "either": (COMPUTE, COMMUNICATION),
    "busy": (COMPUTE, COMMUNICATION, MEMORY),
    "input": (INPUT,),
}


class Breakdown:
    def __init__(self, catalog: Catalog, steps: Steps) -> None:
        self._catalog = catalog
        self._steps = steps
        # The last place is for work outside every step.
        self._places = len(steps.numbers) + 1
        self.slices = np.zeros(self._places, np.int64)
        self.device_slices = np.zeros(self._places, np.int64)
        self._unions = {name: Union(self._places * catalog.devices) for name in _UNIONS}

    def add(self, slices: Columns) -> None:
        catalog, sites = self._catalog, slices["site_id"]
        places = slices["step_place"] % self._places
        self.slices += np.bincount(places[catalog.summed[sites]], minlength=self._places)
        rows = np.flatnonzero((catalog.role[sites] > 0) & (slices["dur_ns"] != NULL))
        groups = places[rows] * catalog.devices + catalog.device[sites[rows]]
        order = order_by(groups)
        rows, groups = rows[order], groups[order]
        roles, starts = catalog.role[sites[rows]], slices["start_ns"][rows]
        ends = starts + slices["dur_ns"][rows]
        self.device_slices += np.bincount(places[rows[roles != INPUT]], minlength=self._places)
        for name, wanted in _UNIONS.items():
            chosen = (roles >= wanted[0]) & (roles <= wanted[-1])
            self._unions[name].add(groups[chosen], starts[chosen], ends[chosen])

    def write(self, recording: Recording, statuses: list[str], counted: Mask) -> None:
        shape = (self._places, self._catalog.devices)
        busy = self._unions["busy"]
        lengths = {name: union.length.reshape(shape).sum(axis=1).tolist() for name, union in self._unions.items()}
        spans = (busy.reach - busy.first).reshape(shape).sum(axis=1).tolist()
        working = (busy.first != NULL).reshape(shape).sum(axis=1).tolist()
        has_input = bool((self._unions["input"].first != NULL).any())
        has_device = any(working)
        for place in np.flatnonzero(self.slices + self.device_slices).tolist():
            row: dict[str, object] = {"devices": working[place], "counted": bool(counted[place])}
            if place < self._places - 1:
                step = self._steps.steps[place]
                row |= {"step": self._steps.numbers[place], "status": statuses[place], "dur_ns": step.dur_ns}
            if has_device:
                mean = {name: values[place] // max(1, working[place]) for name, values in lengths.items()}
                span = spans[place] // max(1, working[place])
                row |= {
                    "span_ns": span,
                    "compute_ns": mean["compute"],
                    "communication_ns": mean["communication"],
                    "exposed_communication_ns": mean["either"] - mean["compute"],
                    "memory_ns": mean["busy"] - mean["either"],
                    "idle_ns": span - mean["busy"],
                }
            recording.add("step_breakdown", **row, input_wait_ns=lengths["input"][place] if has_input else None)
