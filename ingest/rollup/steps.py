"""Which steps a source has, which of them a slice lies in, and which are warm-up or cut off."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from profdb.db.columns import NULL, Ints, Mask
from profdb.ingest.reader.recording import Recording, Step

FOREVER = 2**63 - 1


class Steps:
    """Steps in the order of their numbers. A step's place is its index in that order, and -1 is no step."""

    def __init__(self, steps: dict[int, Step], timed: set[int]) -> None:
        self.numbers = sorted(steps)
        self.steps = [steps[number] for number in self.numbers]
        self._numbers = np.array([*self.numbers, NULL], np.int64)
        spans = sorted(
            (step.start_ns, FOREVER if step.dur_ns is None else step.start_ns + step.dur_ns, place)
            for place, step in enumerate(self.steps)
            if step.start_ns is not None and self.numbers[place] in timed
        )
        self._starts, self._ends, self._places = np.array([*spans, (FOREVER, NULL, -1)], np.int64).T

    def places(self, starts: Ints, given: Ints | None) -> Ints:
        """The step that each time lies in, unless the reader has named one."""
        span = np.searchsorted(self._starts, starts, "right") - 1
        places = np.where(starts < self._ends[span], self._places[span], -1)
        if given is None:
            return places
        return np.where(given == NULL, places, np.searchsorted(self._numbers[:-1], given))

    def numbers_at(self, places: Ints) -> Ints:
        return self._numbers[places]

    def judge(self, recording: Recording, slices: Ints, device_slices: Ints) -> "Verdicts":
        """Given how many slices, and how many pieces of device work, each place holds."""
        statuses = ["partial" if step.partial or step.dur_ns is None else "ok" for step in self.steps]
        covered = np.flatnonzero(slices[:-1]).tolist()
        phases = [step.phase for step in self.steps]
        for phase in set(phases):
            alike = [place for place in covered if phases[place] == phase and statuses[place] == "ok"]
            for place in _cut_off(alike, slices, device_slices, self._outer(covered)):
                statuses[place] = "partial"
        if len(statuses) > 1 and statuses[0] == "ok":
            statuses[0] = "warmup"

        def steady(among: Sequence[int]) -> Mask:
            best = {phase: _best([statuses[p] for p in among if phases[p] == phase]) for phase in set(phases)}
            return np.array([status == best[phase] for status, phase in zip(statuses, phases, strict=True)], bool)

        all_places = range(len(statuses))
        of_slices = np.r_[steady(all_places if recording.shares_steps else covered), not covered] & (slices > 0)
        # Prefill and decode are never averaged, and a server spends most steps decoding.
        main = next((phase for phase in ("decode", "prefill") if phase in {phases[p] for p in covered}), None)
        in_main = np.array([*(phase == main for phase in phases), True], bool)
        if self.steps and (covered or recording.owns_steps):
            recording.facts.basis = main or "step"
        recording.facts.counted_steps = int((of_slices & in_main).sum())
        return Verdicts(statuses, steady(all_places), of_slices, of_slices & in_main, in_main)

    def _outer(self, covered: list[int]) -> tuple[bool, ...]:
        """Whether the capture's start, and its end, may lie within a step that is not known to be cut off."""
        return tuple(bool(covered) and not self.steps[covered[edge]].partial for edge in (0, -1))

    def write(self, recording: Recording, verdicts: "Verdicts", times: Ints) -> None:
        for number, stated in recording.steps.items():
            recording.add("stated_step", step=number, **asdict(stated))
        for place, (number, step) in enumerate(zip(self.numbers, self.steps, strict=True)):
            if recording.owns_steps:
                recording.add(
                    "step",
                    step=number,
                    status=verdicts.statuses[place],
                    steady=bool(verdicts.steady_steps[place]),
                    counted=bool(verdicts.steady_steps[place] and verdicts.in_main_phase[place]),
                    time_ns=None if times[place] == NULL else int(times[place]),
                    **{name: value for name, value in asdict(step).items() if name != "partial"},
                )


@dataclass(frozen=True)
class Verdicts:
    statuses: list[str]
    steady_steps: Mask
    """The steps that stand for their phase: the `ok` ones, else the warm-up, else the partial ones."""
    steady: Mask
    """The same for sums of slices. The last place, for work outside every step, stands in if no step has any."""
    counted: Mask
    """Of those, the ones of the main phase."""
    in_main_phase: Mask


def _best(statuses: list[str]) -> str | None:
    return next((status for status in ("ok", "warmup", "partial") if status in statuses), None)


def _cut_off(places: list[int], slices: Ints, device_slices: Ints, may_be_cut: tuple[bool, ...]) -> Iterator[int]:
    """A capture starts and stops at any moment, so its outer steps may lack some of their work."""
    if len(places) < 2:
        return
    # A host that runs ahead may have marked several steps whose device work the capture no longer saw.
    counts = Counter(count for count in device_slices[places].tolist() if count)
    usual = max(counts, key=lambda count: (counts[count], count), default=0)
    is_regular = counts[usual] >= 2 and 2 * counts[usual] >= counts.total()
    places, has_lost_end = list(places), False
    while len(places) > 1 and device_slices[places[-1]] < (usual if is_regular else min(usual, 1)):
        has_lost_end = True
        yield places.pop()
    for edge, is_open in zip((places[0], places[-1]), may_be_cut, strict=True):
        if others := places[1:-1] or [place for place in places if place != edge]:
            # The first of only two steps does the set-up, and is no measure for the second.
            share = 0.5 if len(places) > 2 else 0.1
            is_short = slices[edge] < share * slices[others].min()
            lacks_work = device_slices[edge] < 0.9 * device_slices[others].min()
            if (is_open or has_lost_end) and (is_short or lacks_work):
                yield edge
