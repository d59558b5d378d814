"""Which earlier runs are the baseline. A regression enters it only when it is accepted, or has lasted."""

from collections import deque
from math import sqrt

import numpy as np

from profdb.queries.trends import statistics
from profdb.queries.trends.judging import Judge, Sample
from profdb.queries.trends.statistics import FEWEST_SAMPLES

LASTING_COMMITS = 3


class Baseline:
    """Judges the earlier runs one after the other, as the gate did or would have."""

    def __init__(self, judge: Judge, earlier: list[Sample], most: int, own_commit: str | None) -> None:
        self._judge, self._most, self._own_commit = judge, most, own_commit
        self._level: list[Sample] = []
        self._noise: float | None = None
        """Of the level before, which stands in while a new one is short."""
        self.failing: list[Sample] = []
        """The latest runs, if they are a regression that has not entered."""
        waiting = deque(earlier)
        while waiting:
            sample = waiting.popleft()
            if not self._fails(sample):
                # Runs that were only slow for a while are part of the noise.
                self._level += [other for other in self.failing if not self._adds_work(other)] + [sample]
                self.failing = []
            elif sample.run.accepted:
                self._begin_level(sample)
            else:
                self.failing.append(sample)
                if self._has_lasted():
                    waiting.extendleft(self.failing[:0:-1])
                    self._begin_level(self.failing[0])

    @property
    def runs(self) -> list[Sample]:
        """After a lasting gain, only the new level."""
        runs = self._level[-self._most :]
        cuts = statistics.change_points([sample.step_ns for sample in runs])
        return runs[max((cut for cut in cuts if len(runs) - cut >= FEWEST_SAMPLES), default=0) :]

    @property
    def tells_noise(self) -> bool:
        return len(self._level) >= FEWEST_SAMPLES or self._noise is not None

    def relative_error(self) -> float | None:
        if self._noise is None or len(self._level) >= 2 * FEWEST_SAMPLES:
            return None
        return self._noise * sqrt(1 + 1 / len(self._level))

    def _begin_level(self, first: Sample) -> None:
        if (
            len(times := [sample.step_ns for sample in usual(self.runs)]) >= FEWEST_SAMPLES
            and self.relative_error() is None
        ):
            self._noise = max(float(np.std(times, ddof=1) / np.mean(times)), statistics.DEFAULT_RUN_NOISE / 2)
        self._level, self.failing = [first], []

    def _adds_work(self, sample: Sample) -> bool:
        if not self._judge.explainer.changed_work(self._level[-1].id, sample.id).of_work:
            return False
        return any(gate.failed for gate in self._judge.work(self._level[-1], sample, usual(self.runs)))

    def _fails(self, sample: Sample) -> bool:
        if not self._level:
            return False
        judge, runs, error = self._judge, usual(self.runs), self.relative_error()
        if self._adds_work(sample):
            return True
        if not self.tells_noise:
            return False
        if any(gate.failed for gate in (*judge.memory(runs, sample), *judge.metrics(runs, sample))):
            return True
        step = judge.step(runs, sample, error)
        return step.failed or (
            judge.shows_in(step) and any(g.failed for g in judge.operators(runs, sample, step, error))
        )

    def _has_lasted(self) -> bool:
        """The commit under test does not count, or running it again would let the regression in."""
        first, *later = self.failing
        commits = {sample.run.commit_sha or sample.id for sample in later}
        return len(commits - {first.run.commit_sha, self._own_commit}) >= LASTING_COMMITS


def usual(runs: list[Sample]) -> list[Sample]:
    """Without those that a noisy neighbour slowed."""
    kept = statistics.inliers([sample.step_ns for sample in runs])
    return [sample for sample, keep in zip(runs, kept, strict=True) if keep]
