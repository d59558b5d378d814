"""The time model: how long a step took, and what its device did meanwhile.

A step ends when its mark and the last device work that it launched have both ended. Its time runs from its start, or
from the end of the step before if that is later. Within that time a device is idle only while nothing at all runs on
it, whichever step launched that.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask, take
from profdb.ingest.rollup.catalog import COMMUNICATION, COMPUTE, INPUT, MEMORY, Catalog
from profdb.ingest.rollup.steps import Steps

# A device with less than this part of the busiest one's work is no device of the job.
_STRAY = 0.01
_HOST = -1
# An idle device starts a kernel within microseconds of its launch.
_QUEUED_NS = 1_000_000


class Clock:
    """Finds each step's window: the stretch of time that is its own."""

    def __init__(self, catalog: Catalog, steps: Steps) -> None:
        self._catalog = catalog
        self._steps = steps
        self._first_start = min((step.start_ns for step in steps.steps if step.start_ns is not None), default=NULL)
        self._work_ends = np.full(len(steps.steps) + 1, NULL)
        self._earlier_work_end = NULL
        self._extent = [2**62, -(2**62)]
        self._first_launches = np.zeros(0, np.int64)
        self._busy = np.zeros(catalog.devices, np.int64)

    def add(self, activity: Columns) -> None:
        catalog = self._catalog
        on_device = catalog.on_device[activity["site_id"]]
        whole = take(activity, on_device) if catalog.on_device.any() else activity
        self._extent = [whole["start_ns"].min(initial=self._extent[0]), whole["end_ns"].max(initial=self._extent[1])]
        work = take(activity, on_device)
        np.maximum.at(self._work_ends, work["step_place"], work["end_ns"])
        np.add.at(self._busy, catalog.device[work["site_id"]], work["end_ns"] - work["start_ns"])
        earlier = (work["step_place"] < 0) & (work["launch_ns"] < self._first_start)
        self._earlier_work_end = int(work["end_ns"][earlier].max(initial=self._earlier_work_end))
        early = work["launch_ns"][work["launch_ns"] < self._extent[0] - _QUEUED_NS]
        self._first_launches = np.unique(np.r_[self._first_launches, early])[:2]

    def lacks_earlier_work(self) -> bool:
        """Whether launches queued up before any recorded work ran. One slow launch may only be loading its code."""
        return len(self._first_launches) == 2 and self._first_launches[0] != NULL

    def extent(self) -> tuple[int, int]:
        """From the first step's start or the first work, to the last work."""
        is_marked = self._first_start != NULL and not self.lacks_earlier_work()
        return int(min(self._extent[0], self._first_start) if is_marked else self._extent[0]), int(self._extent[1])

    def devices(self) -> list[int]:
        return np.flatnonzero(self._busy > _STRAY * self._busy.max()).tolist()

    def windows(self, *, whole_capture: bool) -> tuple[Ints, Ints]:
        """The start and the end for each place, or NULL. The last place may have the whole capture's work."""
        starts, ends = np.full((2, len(self._work_ends)), NULL)
        timed = [
            (step.start_ns, step.start_ns + step.dur_ns, place)
            for place, step in enumerate(self._steps.steps)
            if step.start_ns is not None and step.dur_ns is not None
        ]
        reached = max(self._earlier_work_end, self._extent[0] if self.lacks_earlier_work() else NULL)
        for start, mark_end, place in sorted(timed):
            starts[place] = max(start, reached)
            ends[place] = reached = max(mark_end, int(self._work_ends[place]), int(starts[place]))
        if whole_capture and self._extent[0] <= self._extent[1]:
            starts[-1], ends[-1] = self._extent
        return starts, ends

    def step_times(self) -> Ints:
        starts, ends = self.windows(whole_capture=False)
        marks = np.array([*(NULL if step.dur_ns is None else step.dur_ns for step in self._steps.steps), NULL])
        return np.where(starts == NULL, marks, ends - starts)


class Cover:
    """How much of each window lies under some intervals. They must come in order of start."""

    def __init__(self, starts: Ints, ends: Ints) -> None:
        """The windows are in time order and do not overlap."""
        self._starts, self._ends = starts, ends
        self._reach = NULL
        self.length = np.zeros(len(starts), np.int64)

    def add(self, starts: Ints, ends: Ints) -> None:
        if not len(starts):
            return
        reach = np.maximum.accumulate(np.r_[self._reach, ends])
        starts, self._reach = np.maximum(starts, reach[:-1]), int(reach[-1])
        lengths = np.maximum(ends - starts, 0)
        before = np.cumsum(lengths) - lengths

        def covered_until(times: Ints) -> Ints:
            last = np.maximum(np.searchsorted(starts, times, "right") - 1, 0)
            covered: Ints = before[last] + np.clip(times - starts[last], 0, lengths[last])
            return covered

        near = slice(np.searchsorted(self._ends, starts[0]), np.searchsorted(self._starts, self._reach))
        self.length[near] += covered_until(self._ends[near]) - covered_until(self._starts[near])


_ON_DEVICE = {
    "compute": (COMPUTE,),
    "communication": (COMMUNICATION,),
    "either": (COMPUTE, COMMUNICATION),
    "busy": (COMPUTE, COMMUNICATION, MEMORY),
    "busy or input": (COMPUTE, COMMUNICATION, MEMORY, INPUT),
}
# The loader's own operators are no compute.
_ON_HOST = {
    "input": (INPUT,),
    "communication": (COMMUNICATION,),
    "compute or input": (COMPUTE, INPUT),
    "busy or input": (COMPUTE, COMMUNICATION, INPUT),
}


def split(catalog: Catalog, clock: Clock, activities: Iterable[Columns], *, whole_capture: bool) -> dict[int, Any]:
    """By place: parts that add up to its window. They are the devices' mean, or without a device the host's."""
    starts, ends = clock.windows(whole_capture=whole_capture)
    places = np.flatnonzero(starts != NULL)[-1 if whole_capture else 0 :]
    places = places[np.lexsort((ends[places], starts[places]))]
    devices = clock.devices()
    if not devices and not catalog.host_work.any():
        return {}
    unions = _ON_DEVICE if devices else _ON_HOST
    covers = {(name, device): Cover(starts[places], ends[places]) for name in unions for device in devices or [_HOST]}
    for activity in activities:
        sites = activity["site_id"]
        roles = np.where(catalog.host_work[sites], COMPUTE, catalog.role[sites])
        for (name, device), cover in covers.items():
            rows = np.isin(roles, unions[name]) & _concerns(catalog, sites, device)
            cover.add(activity["start_ns"][rows], activity["end_ns"][rows])
    count = max(1, len(devices))
    mean = {name: np.sum([covers[name, d].length for d in devices or [_HOST]], axis=0) // count for name in unions}
    if not devices:
        compute = mean["compute or input"] - mean["input"]
        busy = mean["busy or input"] - mean["input"]
        mean |= {"compute": compute, "either": busy, "busy": busy}
    time = ends[places] - starts[places]
    parts = {
        "split_ns": time,
        "split_compute_ns": mean["compute"],
        "split_exposed_communication_ns": mean["either"] - mean["compute"],
        "split_memory_ns": mean["busy"] - mean["either"],
        "split_idle_ns": time - mean["busy"],
        "split_input_ns": mean["busy or input"] - mean["busy"],
        "split_communication_ns": np.maximum(mean["communication"], mean["either"] - mean["compute"]),
    }
    return {
        place: {"split_devices": len(devices)} | {name: int(values[row]) for name, values in parts.items()}
        for row, place in enumerate(places.tolist())
    }


def _concerns(catalog: Catalog, sites: Ints, device: int) -> Mask:
    on_device: Mask = catalog.on_device[sites]
    concerns: Mask = (on_device & (catalog.device[sites] == device)) | (catalog.role[sites] == INPUT)
    return ~on_device if device == _HOST else concerns
