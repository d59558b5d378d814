"""One run against some earlier ones: its step, its operators, its added work, its memory and its metrics."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from profdb.queries.analyses import memory
from profdb.queries.causes import Explainer
from profdb.queries.runs import Run, RunRef
from profdb.queries.scope import Scope, percent
from profdb.queries.trends import history, series, setups, statistics
from profdb.queries.trends.profile import Key
from profdb.queries.trends.speeds import speeds
from profdb.queries.trends.statistics import Floats, Moments
from profdb.queries.trends.thresholds import MetricLimit, Thresholds

_LEAST_NOISE, _LEAST_GROWTH = 0.002, 0.1
_OPERATORS_SHOWN = 5


class Sample(NamedTuple):
    run: Run
    id: int
    step_ns: float
    """Its typical step, at the size or the load of the run that is judged."""
    scale: float = 1
    """What its own step was multiplied by for that."""


@dataclass(frozen=True)
class Gate:
    kind: str
    """`step`, `sample`, `token`, `memory`, `metric`, `work`, or an operator's kind."""
    name: str
    base: float
    new: float
    change_percent: float | None
    failed: bool


class Judge:
    """A `relative_error` is that of a difference, for a baseline that is too short to tell its own noise."""

    def __init__(self, connection: sa.Connection, run_ids: list[int], limits: Thresholds) -> None:
        self._connection, self._run_ids, self._limits = connection, run_ids, limits
        self.explainer = Explainer(connection, run_ids)
        self._peak = cache(self._find_peak)

    @cached_property
    def _operators(self) -> dict[int, dict[Key, float]]:
        times = series.operator_times(self._connection, self._run_ids, of_device=True)
        if not any(kind in series.DEVICE_KINDS for of_run in times.values() for kind, _ in of_run):
            times = series.operator_times(self._connection, self._run_ids)
        return {run_id: times.get(run_id, {}) for run_id in self._run_ids}

    def _device_ns(self, sample: Sample) -> float:
        return sample.scale * sum(
            ns for (kind, _), ns in self._operators[sample.id].items() if kind in series.DEVICE_KINDS
        )

    def step(self, baseline: list[Sample], sample: Sample, relative_error: float | None) -> Gate:
        gate = self._timed(baseline, sample, relative_error)
        return replace(gate, failed=gate.failed and not self.blames_host(baseline[-1], sample))

    def blames_host(self, last: Sample, sample: Sample) -> bool:
        """Hosts differ, as devices of one model do not. But a new library or setting may slow all code alike."""
        known = setups.setups(self._connection, [last.id, sample.id])
        device_grew_ns = self._device_ns(sample) - self._device_ns(last)
        if known[last.id] != known[sample.id] or device_grew_ns > max(sample.step_ns - last.step_ns, 0) / 2:
            return False
        return self.explainer.explain(last.id, sample.id).is_slower_host

    def _timed(self, baseline: list[Sample], sample: Sample, relative_error: float | None) -> Gate:
        earlier, step_ns = np.array([[other.step_ns for other in baseline]]), sample.step_ns
        usual = float(earlier.mean())
        failed = step_ns - usual > usual * self._limits.step_percent / 100 and bool(
            _slower(earlier, np.array([step_ns]), relative_error)[0] < self._limits.false_alarm_rate
        )
        return Gate("step", "step time", usual, step_ns, percent(step_ns - usual, usual), failed)

    def shows_in(self, step: Gate) -> bool:
        """An operator that took over another's work, or that grew in the shadow of others, slows nothing down."""
        return step.new - step.base > step.base * self._limits.step_percent / 200

    def operators(self, baseline: list[Sample], sample: Sample, step: Gate, relative_error: float | None) -> list[Gate]:
        limits, ids, times = self._limits, [other.id for other in baseline], self._operators
        measured = set.intersection(*({kind for kind, _ in times[run_id]} for run_id in (*ids, sample.id)))
        keys = history.leading_kinds({key for run_id in (*ids, sample.id) for key in times[run_id]})
        if not (shared := sorted(key for key in keys if key[0] in measured)):
            return []
        earlier = np.array([[times[other.id].get(key, 0) * other.scale for other in baseline] for key in shared])
        now = np.array([times[sample.id].get(key, 0) * sample.scale for key in shared])
        added = now - earlier.mean(axis=1)
        if (fails := added > step.base * limits.operator_percent / 100).any():
            fails &= statistics.holm(_slower(earlier, now, relative_error)) < limits.false_alarm_rate
        # Where work was replaced or resized, one operator's time says nothing by itself.
        why = self.explainer.changed_work(baseline[-1].id, sample.id)
        fails &= why.is_comparable and not why.headlines and all(cause.change_ns >= 0 for cause in why.of_work)
        if fails.any() and self.shows_in(step):
            fails &= not self.blames_host(baseline[-1], sample)
        gates = []
        for row in np.argsort(-added, kind="stable")[:_OPERATORS_SHOWN].tolist():
            if added[row] > 0:
                base, failed = float(now[row] - added[row]), bool(fails[row]) and self.shows_in(step)
                kind, name = shared[row]
                gates.append(Gate(kind, name, base, float(now[row]), percent(float(added[row]), base), failed))
        return gates

    def work(self, last: Sample, sample: Sample, baseline: list[Sample]) -> list[Gate]:
        """Work is counted and not timed, so the last run is enough, however noisy. Else the baseline's times decide."""
        found = self.explainer.changed_work(last.id, sample.id)
        if not found.of_work:
            return []
        share = (1 + found.added_share) * sample.scale / last.scale - 1
        failed = share > self._limits.step_percent / 100
        # Work that plainly grew needs no proof beyond the noise. It must show, since a device may have had room for it.
        has_grown = found.growth is not None and (1 + found.growth) * sample.scale / last.scale - 1 > _LEAST_GROWTH
        if failed and not found.is_priced and not has_grown:
            times = [other.step_ns for other in baseline]
            error = self.error_between(last, sample, float(np.std(times, ddof=1) / np.mean(times)) if times[1:] else 0)
            failed = not np.isnan(error) and self._timed(baseline, sample, error).failed
        name = "step with the changed work"
        return [Gate("work", name, last.step_ns, last.step_ns * (1 + share), 100 * share, failed)]

    def error_between(self, base: Sample, sample: Sample, least_noise: float = 0) -> float:
        """Of the ratio of two runs' steps: the history's noise, and their own. NaN if unknown."""
        known = speeds(self._connection, [base.id, sample.id])
        scaled = [known[of.id].at_load_of(known[sample.id]) or known[of.id] for of in (base, sample)]
        old, new = (Moments.of(speed.usual[None] / speed.step_ns) for speed in scaled)
        noise = max(history.run_noise(self._connection, base.run), least_noise)
        return float(statistics.welch(old, new, noise).error[0])

    def memory(self, baseline: list[Sample], sample: Sample) -> list[Gate]:
        if self._limits.memory_percent is None:
            return []
        earlier = [found for other in baseline if (found := self._peak(other.id))]
        if not earlier or not (now := self._peak(sample.id)):
            return []
        limit = MetricLimit(self._limits.memory_percent)
        return [_limited("memory", "peak memory", float(np.median(earlier)), now, limit)]

    def _find_peak(self, run_id: int) -> int:
        return max(
            (use.peak_bytes or 0 for use in memory.per_rank(Scope(self._connection, RunRef(run_id, "")))), default=0
        )

    def metrics(self, baseline: list[Sample], sample: Sample) -> list[Gate]:
        gates = []
        for name, limit in self._limits.metrics.items():
            earlier = [other.run.metrics[name] for other in baseline if name in other.run.metrics]
            if earlier and name in sample.run.metrics:
                gates.append(_limited("metric", name, float(np.median(earlier)), sample.run.metrics[name], limit))
        return gates


def _slower(earlier: Floats, values: Floats, relative_error: float | None) -> Floats:
    """For each row of earlier runs, the chance that an unchanged run comes out this much slower."""
    # Noise multiplies, so where it is large a slow run is likelier than a quick one. Logarithms make the two alike.
    in_logs = (earlier > 0).all(axis=1) & (values > 0)
    earlier, values = earlier.astype(np.float64), values.astype(np.float64)
    earlier[in_logs], values[in_logs] = np.log(earlier[in_logs]), np.log(values[in_logs])
    count, usual = earlier.shape[1], earlier.mean(axis=1)
    size = np.where(in_logs, 1, usual)
    if relative_error is None:
        variance = np.maximum(earlier.var(axis=1, ddof=1), (_LEAST_NOISE * size) ** 2) * (1 + 1 / count)
    else:
        variance = (relative_error * size) ** 2
    test = statistics.t_test(values - usual, variance, count - 1 if relative_error is None else 30)
    return np.where(values > usual, test.p / 2, 1.0)


def _limited(kind: str, name: str, base: float, new: float, limit: MetricLimit) -> Gate:
    rose = limit.rise_percent is not None and new - base > abs(base) * limit.rise_percent / 100
    fell = limit.fall_percent is not None and base - new > abs(base) * limit.fall_percent / 100
    return Gate(kind, name, base, new, percent(new - base, abs(base)), rose or fell)
