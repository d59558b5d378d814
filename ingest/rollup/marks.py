"""Steps that the source tells: by marker slices, by numbers on its slices, or outright."""

from dataclasses import replace

import numpy as np

from profdb.db.columns import NULL, Columns
from profdb.ingest.reader.groups import group_starts, order_by
from profdb.ingest.reader.recording import Recording, Step
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.steps import FOREVER, Steps


class Marks:
    def __init__(self, recording: Recording, catalog: Catalog) -> None:
        self._recording = recording
        self._catalog = catalog
        self._markers: list[tuple[int, int, int | None]] = []
        self._extents: dict[int, tuple[int, int]] = {}

    def observe(self, slices: Columns) -> None:
        starts, durs = slices["start_ns"], slices["dur_ns"]
        for row in np.flatnonzero(self._catalog.marker[slices["site_id"]]).tolist():
            number = self._recording.sites[slices["site_id"][row]].step
            end = FOREVER if durs[row] == NULL else int(starts[row] + durs[row])
            if number not in self._recording.steps:
                self._markers.append((int(starts[row]), end, number))
        rows = np.flatnonzero(slices["step"] != NULL) if "step" in slices else np.zeros(0, np.int64)
        if len(rows):
            self._catalog.states_step[slices["site_id"][rows]] = True
            rows = rows[order_by(slices["step"][rows])]
            groups = group_starts(slices["step"][rows])
            firsts = np.minimum.reduceat(starts[rows], groups).tolist()
            lasts = np.maximum.reduceat(starts[rows] + np.maximum(durs[rows], 0), groups).tolist()
            for step, first, last in zip(slices["step"][rows[groups]].tolist(), firsts, lasts, strict=True):
                known = self._extents.get(step, (first, last))
                self._extents[step] = (min(known[0], first), max(known[1], last))

    def steps(self) -> Steps:
        steps = self._marked() | self._recording.steps
        timed = set(steps)
        for number, (first, last) in self._extents.items():
            steps.setdefault(number, Step(first, last - first))
            # An earlier release exported steps without their start.
            if steps[number].start_ns is None and steps[number].dur_ns is not None:
                steps[number] = replace(steps[number], start_ns=first)
                timed.remove(number)
        return Steps(steps, timed)

    def _marked(self) -> dict[int, Step]:
        spans: list[tuple[int, int, int | None]] = []
        for start, end, number in sorted(self._markers, key=lambda marker: marker[:2]):
            # Several threads or processes may mark one step.
            if spans and number == spans[-1][2] and start < spans[-1][1] < FOREVER:
                spans[-1] = (spans[-1][0], max(end, spans[-1][1]), number)
            else:
                spans.append((start, end, number))
        numbers = [number for *_, number in spans if number is not None]
        if len(set(numbers)) < len(spans):
            self._recording.problems.add("renumbered_steps", count=len(numbers) - len(set(numbers)))
            numbers = list(range(1, len(spans) + 1))
        return {
            number: Step(start, None if end == FOREVER else end - start)
            for number, (start, end, _) in zip(numbers, spans, strict=True)
        }
