"""Which steps are warm-up or cut off, and which of them statistics use."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from profdb.db.columns import Ints, Mask
from profdb.db.meanings.steps import main_phase
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.steps.spans import Spans
from profdb.ingest.rollup.tree.slices import Slices


class Contents:
    """What each step holds. The arrays are by step."""

    def __init__(self, catalog: Catalog, spans: Spans) -> None:
        self._catalog = catalog
        self.slices, self.device_slices = np.zeros((2, spans.outside + 1), np.int64)

    def add(self, slices: Slices, step: Ints) -> None:
        for counts, wanted in ((self.slices, self._catalog.summed), (self.device_slices, self._catalog.on_device)):
            counts += np.bincount(step[wanted[slices.site]], minlength=len(counts))


@dataclass(frozen=True)
class Status:
    """All by step."""

    words: list[str]
    """`ok`, `warmup` or `partial`."""
    step_is_steady: Mask
    """The steps that stand for their phase: the `ok` ones, else the warm-up, else the partial ones."""
    steady: Mask
    """The same for sums of slices. What lies outside every step stands in if no step has any."""
    in_main_phase: Mask

    @property
    def counted(self) -> Mask:
        return self.steady & self.in_main_phase


def judge(recording: Recording, spans: Spans, contents: Contents) -> Status:
    steps, covered = spans.steps, np.flatnonzero(contents.slices[:-1]).tolist()
    phases = [step.phase for step in steps]
    words = ["partial" if step.partial or step.dur_ns is None else "ok" for step in steps]
    # The capture's start, and its end, may lie within a step that is not known to be cut off.
    may_be_cut = [bool(covered) and not steps[covered[edge]].partial for edge in (0, -1)]
    for phase in set(phases):
        alike = [index for index in covered if phases[index] == phase and words[index] == "ok"]
        for index in _cut_off(alike, contents, may_be_cut):
            words[index] = "partial"
    if len(words) > 1 and words[0] == "ok":
        words[0] = "warmup"

    def steady(among: Sequence[int]) -> Mask:
        best = {phase: _best([words[index] for index in among if phases[index] == phase]) for phase in set(phases)}
        return np.array([word == best[phase] for word, phase in zip(words, phases, strict=True)], bool)

    every = range(len(steps))
    of_slices = np.r_[steady(every if recording.shares_steps else covered), not covered] & (contents.slices > 0)
    main = main_phase({phases[index] for index in covered})
    status = Status(words, steady(every), of_slices, np.array([*(phase == main for phase in phases), True], bool))
    if steps and (covered or recording.owns_steps):
        recording.facts.basis = main or "step"
    recording.facts.counted_steps = int(status.counted.sum())
    return status


def _best(words: list[str]) -> str | None:
    return next((word for word in ("ok", "warmup", "partial") if word in words), None)


def _cut_off(alike: list[int], contents: Contents, may_be_cut: list[bool]) -> Iterator[int]:
    """A capture starts and stops at any moment, so its outer steps may lack some of their work."""
    if len(alike) < 2:
        return
    slices, device_slices = contents.slices, contents.device_slices
    # A host that runs ahead may have marked several steps whose device work the capture no longer saw.
    counts = Counter(count for count in device_slices[alike].tolist() if count)
    usual = max(counts, key=lambda count: (counts[count], count), default=0)
    is_regular = counts[usual] >= 2 and 2 * counts[usual] >= counts.total()
    alike, has_lost_end = list(alike), False
    while len(alike) > 1 and device_slices[alike[-1]] < (usual if is_regular else min(usual, 1)):
        has_lost_end = True
        yield alike.pop()
    for edge, is_open in zip((alike[0], alike[-1]), may_be_cut, strict=True):
        if others := alike[1:-1] or [index for index in alike if index != edge]:
            # The first of only two steps does the set-up, and is no measure for the second.
            share = 0.5 if len(alike) > 2 else 0.1
            is_short = slices[edge] < share * slices[others].min()
            lacks_work = device_slices[edge] < 0.9 * device_slices[others].min()
            if (is_open or has_lost_end) and (is_short or lacks_work):
                yield edge
