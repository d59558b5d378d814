"""Which steps a source has, which of them a slice lies in, and which are warm-up or cut off."""

from dataclasses import asdict

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask
from profdb.ingest.reader.groups import group_starts, order_by
from profdb.ingest.reader.recording import Recording, Step
from profdb.ingest.rollup.catalog import Catalog

_FOREVER = 2**63 - 1


class Steps:
    """Steps in the order of their numbers. A step's place is its index in that order, and -1 is no step."""

    def __init__(self, steps: dict[int, Step], timed: set[int]) -> None:
        self.numbers = sorted(steps)
        self.steps = [steps[number] for number in self.numbers]
        self._numbers = np.array([*self.numbers, NULL], np.int64)
        spans = sorted(
            (step.start_ns, _FOREVER if step.dur_ns is None else step.start_ns + step.dur_ns, place)
            for place, step in enumerate(self.steps)
            if step.start_ns is not None and self.numbers[place] in timed
        )
        self._starts, self._ends, self._places = np.array([*spans, (_FOREVER, NULL, -1)], np.int64).T

    def places(self, starts: Ints, given: Ints | None) -> Ints:
        """The step that each time lies in, unless the reader has named one."""
        span = np.searchsorted(self._starts, starts, "right") - 1
        places = np.where(starts < self._ends[span], self._places[span], -1)
        if given is None:
            return places
        return np.where(given == NULL, places, np.searchsorted(self._numbers[:-1], given))

    def numbers_at(self, places: Ints) -> Ints:
        return self._numbers[places]

    def statuses(self, slices: Ints, device_slices: Ints) -> list[str]:
        """Judge the steps by how many slices each holds.

        A capture starts and stops at any moment, so its outer steps may be cut off. One is taken to be if it has
        under half the slices of the smallest step within, or under nine tenths of its device work.
        """
        statuses = ["partial" if step.partial or step.dur_ns is None else "ok" for step in self.steps]
        covered = np.flatnonzero(slices[:-1]).tolist()
        for edge in (covered[0], covered[-1]) if len(covered) > 1 else ():
            others = covered[1:-1] or [place for place in covered if place != edge]
            # The first of only two steps does the set-up, and is no measure for the second.
            share = 0.5 if len(covered) > 2 else 0.1
            if slices[edge] < share * slices[others].min() or device_slices[edge] < 0.9 * device_slices[others].min():
                statuses[edge] = "partial"
        if len(statuses) > 1 and statuses[0] == "ok":
            statuses[0] = "warmup"
        return statuses

    def write(self, recording: Recording, statuses: list[str]) -> None:
        for number, stated in recording.steps.items():
            recording.add("stated_step", step=number, **asdict(stated))
        best = _best(statuses)
        for number, step, status in zip(self.numbers, self.steps, statuses, strict=True):
            if recording.owns_steps:
                times = {name: value for name, value in asdict(step).items() if name != "partial"}
                recording.add("step", step=number, status=status, counted=status == best, **times)


def _best(statuses: list[str]) -> str | None:
    return next((status for status in ("ok", "warmup", "partial") if status in statuses), None)


def counted_places(recording: Recording, statuses: list[str], slices: Ints) -> Mask:
    """Which steps statistics use. The last place, for work outside every step, counts if no step holds any."""
    covered = np.flatnonzero(slices[:-1]).tolist()
    best = _best(statuses if recording.shares_steps else [statuses[place] for place in covered])
    counted: Mask = np.array([*(status == best for status in statuses), not covered]) & (slices > 0)
    recording.facts.counted_steps = int(counted.sum())
    return counted


class StepFinder:
    """Collects steps from marker slices, and from the step numbers that a reader puts on its slices."""

    def __init__(self, recording: Recording, catalog: Catalog) -> None:
        self._recording = recording
        self._catalog = catalog
        self._markers: list[tuple[int, int, int | None]] = []
        self._extents: dict[int, tuple[int, int]] = {}

    def observe(self, slices: Columns) -> None:
        starts, durs = slices["start_ns"], slices["dur_ns"]
        for row in np.flatnonzero(self._catalog.marker[slices["site_id"]]).tolist():
            number = self._recording.sites[slices["site_id"][row]].step
            end = _FOREVER if durs[row] == NULL else int(starts[row] + durs[row])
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
        return Steps(steps, timed)

    def _marked(self) -> dict[int, Step]:
        spans: list[tuple[int, int, int | None]] = []
        for start, end, number in sorted(self._markers, key=lambda marker: marker[:2]):
            # Several threads or processes may mark one step.
            if spans and number == spans[-1][2] and start < spans[-1][1] < _FOREVER:
                spans[-1] = (spans[-1][0], max(end, spans[-1][1]), number)
            else:
                spans.append((start, end, number))
        numbers = [number for *_, number in spans if number is not None]
        if len(set(numbers)) < len(spans):
            self._recording.problems.add("renumbered_steps", count=len(numbers) - len(set(numbers)))
            numbers = list(range(1, len(spans) + 1))
        return {
            number: Step(start, None if end == _FOREVER else end - start)
            for number, (start, end, _) in zip(numbers, spans, strict=True)
        }
