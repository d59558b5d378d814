"""The CI gate: is a run slower than its baseline by more than runs differ?"""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import sqlalchemy as sa

from profdb.db.errors import UsageError
from profdb.db.tables import rollups
from profdb.queries import runs
from profdb.queries.analyses import memory
from profdb.queries.runs import Run, RunRef
from profdb.queries.scope import (
    Scope,
    average,
    percent,
)
from profdb.queries.trends import history, setups, statistics
from profdb.queries.trends.statistics import FEWEST_SAMPLES, Floats

Percent = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
_LEAST_NOISE = 0.002
_OPERATORS_SHOWN = 5


class MetricLimit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    rise_percent: Percent | None = None
    fall_percent: Percent | None = None


class Thresholds(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A change fails the gate if it passes its threshold and, for times, is also beyond the noise."""

    step_percent: Percent = 2.0
    operator_percent: Percent = 3.0
    """What one operator may add, as a part of the step."""
    memory_percent: Percent | None = None
    false_alarm_rate: Annotated[float, msgspec.Meta(gt=0, lt=0.5)] = 0.01
    baseline_runs: Annotated[int, msgspec.Meta(ge=FEWEST_SAMPLES, le=200)] = 20
    metrics: dict[str, MetricLimit] = {}

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Thresholds":
        try:
            settings = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            return msgspec.convert(settings.get("check", settings), cls)
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}.") from None
        except ValueError as error:
            raise UsageError(f"{path}: {error}. The keys are {', '.join(cls.__struct_fields__)}.") from None


@dataclass(frozen=True)
class Gate:
    kind: str
    """`step`, `memory`, `metric`, or an operator's kind."""
    name: str
    base: float
    new: float
    change_percent: float | None
    failed: bool


@dataclass(frozen=True)
class Check:
    run: str
    verdict: str
    """`pass`, `regression`, or `inconclusive` if nothing could be judged."""
    reason: str
    baseline: list[str]
    gates: list[Gate]
    """The step time; then the operators that added most, the largest first; then memory and metrics."""


def check(connection: sa.Connection, run: RunRef, base: RunRef | None, limits: Thresholds) -> Check:
    this = runs.describe(connection, run.name)
    step_ns = history.step_times(connection, [run.id]).get(run.id)

    def inconclusive(reason: str) -> Check:
        return Check(run.name, "inconclusive", reason, [], [])

    if not history.is_sound(this):
        return inconclusive(f"{run.name} {'is incomplete' if this.status != 'complete' else 'lost input at ingest'}.")
    if not step_ns:
        return inconclusive(f"{run.name} has no steps.")
    if base is None:
        baseline = history.like_runs(connection, this, limits.baseline_runs, earlier=True)
        # After a lasting change, only the new level is the baseline.
        cuts = [
            cut
            for cut in statistics.change_points([time for *_, time in baseline])
            if len(baseline) - cut >= FEWEST_SAMPLES
        ]
        baseline = baseline[max(cuts, default=0) :]
        if len(baseline) < FEWEST_SAMPLES:
            have = (
                f"{this.workload} has {len(baseline)} earlier complete runs like it"
                if this.workload
                else "it has no workload"
            )
            others = runs.list_runs(connection, runs.RunFilter(this.workload), limits.baseline_runs)
            advice = setups.METHOD_ADVICE if any(r.stale for r in others) else "Or name one with --baseline."
            return inconclusive(f"There is no baseline: {have}, and {FEWEST_SAMPLES} are needed. {advice}")
    else:
        other, times = runs.describe(connection, base.name), history.step_times(connection, [base.id])
        known = setups.setups(connection, [base.id, run.id])
        if not history.is_sound(other) or other.excluded or not times:
            return inconclusive(f"The baseline {base.name} is incomplete, damaged, excluded or without steps.")
        if unlike := setups.unlike(known[base.id], known[run.id]):
            names = [difference.what for difference in unlike]
            advice = f" {setups.METHOD_ADVICE}" if setups.METHOD in names else ""
            return inconclusive(f"The baseline is unlike the run in {', '.join(names)}.{advice}")
        baseline = [(other, base.id, times[base.id])]

    judge = _Judge(connection, run, baseline, limits)
    if judge.single_error is not None and np.isnan(judge.single_error):
        return inconclusive(f"Against one run, each side needs {FEWEST_SAMPLES} steps to tell a change from noise.")
    gates = [*judge.times(step_ns), *judge.memory(), *judge.metrics(this)]
    failed = [gate for gate in gates if gate.failed]
    against = baseline[0][0].run if len(baseline) == 1 else f"the last {len(baseline)} like runs"
    reason = f"Step time is {gates[0].change_percent or 0:+.1f}% against {against}."
    if not failed and (
        absent := [name for name in limits.metrics if not any((g.kind, g.name) == ("metric", name) for g in gates)]
    ):
        return Check(run.name, "inconclusive", f"The run or its baseline lacks the metric {absent[0]}.", [], gates)
    return Check(run.name, "regression" if failed else "pass", reason, [other.run for other, *_ in baseline], gates)


class _Judge:
    def __init__(
        self, connection: sa.Connection, run: RunRef, baseline: list[tuple[Run, int, float]], limits: Thresholds
    ) -> None:
        kept = statistics.inliers([time for *_, time in baseline])
        self._baseline = [entry for entry, keep in zip(baseline, kept, strict=True) if keep]
        self._connection, self._run, self._limits = connection, run, limits
        self.single_error: float | None = None
        """Against one run, the relative error of a difference: the history's noise and both runs' own."""
        if len(baseline) == 1:
            other, other_id, time = baseline[0]
            steps = [self._steps(RunRef(other_id, other.run)), self._steps(run)]
            noise = history.run_noise(connection, other)
            self.single_error = float(statistics.welch(steps[0][None], steps[1][None], noise).error[0]) / time

    def _steps(self, run: RunRef) -> Floats:
        scope, step = Scope(self._connection, run), rollups.step.c
        query = scope.select(rollups.step, average(step.time_ns)).where(scope.counted(rollups.step), step.time_ns >= 0)
        found = np.array(scope.values(query.group_by(step.step)), np.float64)
        kept: Floats = found[statistics.inliers(found)]
        return kept

    def _slower(self, earlier: Floats, values: Floats) -> Floats:
        """For each row of earlier runs, the chance that an unchanged run comes out this much slower."""
        count, usual = earlier.shape[1], earlier.mean(axis=1)
        if self.single_error is None:
            variance = np.maximum(earlier.var(axis=1, ddof=1), (_LEAST_NOISE * usual) ** 2) * (1 + 1 / count)
        else:
            variance = (self.single_error * usual) ** 2
        test = statistics.t_test(values - usual, variance, count - 1 if count > 1 else 30)
        return np.where(values > usual, test.p / 2, 1.0)

    def times(self, step_ns: float) -> list[Gate]:
        limits, ids = self._limits, [run_id for _, run_id, _ in self._baseline]
        earlier = np.array([[time for *_, time in self._baseline]])
        usual = float(earlier.mean())
        beyond_noise = self._slower(earlier, np.array([step_ns]))[0] < limits.false_alarm_rate
        failed = bool(beyond_noise and step_ns - usual > usual * limits.step_percent / 100)
        gates = [Gate("step", "step time", usual, step_ns, percent(step_ns - usual, usual), failed)]

        times = history.operator_times(self._connection, [*ids, self._run.id])
        measured = [{kind for kind, _ in times.get(run_id, ())} for run_id in (*ids, self._run.id)]
        keys = sorted(history.leading_kinds({key for of_run in times.values() for key in of_run}))
        keys = [key for key in keys if all(key[0] in kinds for kinds in measured)]
        if not keys:
            return gates
        earlier = np.array([[times[run_id].get(key, 0) for run_id in ids] for key in keys])
        now = np.array([times[self._run.id].get(key, 0) for key in keys])
        added, chance = now - earlier.mean(axis=1), statistics.holm(self._slower(earlier, now))
        # An operator that took over another's work, or that grew in the shadow of others, slows nothing down.
        shows_in_step = step_ns - usual > usual * limits.step_percent / 200
        for row in np.argsort(-added, kind="stable")[:_OPERATORS_SHOWN].tolist():
            failed = bool(
                shows_in_step
                and chance[row] < limits.false_alarm_rate
                and added[row] > usual * limits.operator_percent / 100
            )
            base = float(now[row] - added[row])
            if added[row] > 0:
                gates.append(
                    Gate(keys[row][0], keys[row][1], base, float(now[row]), percent(float(added[row]), base), failed)
                )
        return gates

    def memory(self) -> list[Gate]:
        if self._limits.memory_percent is None:
            return []

        def peak(run: RunRef) -> int:
            return max((use.peak_bytes or 0 for use in memory.per_rank(Scope(self._connection, run))), default=0)

        earlier = [found for other, run_id, _ in self._baseline if (found := peak(RunRef(run_id, other.run)))]
        if not earlier or not (now := peak(self._run)):
            raise UsageError("memory_percent is set, but the run or its baseline has no memory profile.")
        return [
            _limited("memory", "peak memory", float(np.median(earlier)), now, MetricLimit(self._limits.memory_percent))
        ]

    def metrics(self, run: Run) -> list[Gate]:
        gates = []
        for name, limit in self._limits.metrics.items():
            earlier = [other.metrics[name] for other, *_ in self._baseline if name in other.metrics]
            if earlier and name in run.metrics:
                gates.append(_limited("metric", name, float(np.median(earlier)), run.metrics[name], limit))
        return gates


def _limited(kind: str, name: str, base: float, new: float, limit: MetricLimit) -> Gate:
    rose = limit.rise_percent is not None and new - base > abs(base) * limit.rise_percent / 100
    fell = limit.fall_percent is not None and base - new > abs(base) * limit.fall_percent / 100
    return Gate(kind, name, base, new, percent(new - base, abs(base)), rose or fell)
