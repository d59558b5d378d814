"""The CI gate: does a run do more work than its baseline, or is it slower by more than runs differ?"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import median_high

import numpy as np
import sqlalchemy as sa

from profdb.db.errors import UsageError
from profdb.db.tables import rollups
from profdb.db.words import named_ranks
from profdb.queries import runs
from profdb.queries.causes import Cause
from profdb.queries.results import Tabular
from profdb.queries.runs import RunRef
from profdb.queries.scope import Scope, average
from profdb.queries.trends import history, setups, statistics
from profdb.queries.trends.baseline import LASTING_COMMITS, Baseline, usual
from profdb.queries.trends.judging import Gate, Judge, Sample
from profdb.queries.trends.statistics import FEWEST_SAMPLES, Moments
from profdb.queries.trends.thresholds import Thresholds


@dataclass(frozen=True)
class Check(Tabular):
    run: str
    verdict: str
    """`pass`, `regression`, or `inconclusive` if nothing could be judged."""
    reason: str
    baseline: list[str]
    gates: list[Gate]
    """The step time; then the operators that added most, the largest first; then memory, metrics and changed work."""
    causes: list[Cause] = field(default_factory=list)
    """Against the baseline's last run, the best first. For a run that passes, only changes of work."""
    commit_sha: str | None = None
    baseline_commit_sha: str | None = None
    """Of the baseline's last run."""
    first_run: str | None = None
    first_commit_sha: str | None = None
    """Of a regression: where it began, which may be an earlier run."""


class _InconclusiveError(Exception):
    pass


@dataclass(frozen=True)
class _Against:
    judge: Judge
    runs: list[Sample]
    relative_error: float | None
    lacking: str | None
    """Why times cannot be judged. Added work still can."""
    failing: list[Sample] = field(default_factory=list)


def check(
    connection: sa.Connection,
    run: RunRef,
    base: RunRef | None,
    limits: Thresholds,
    labels: Mapping[str, str] | None = None,
) -> Check:
    if base and labels:
        raise UsageError("Name the baseline, or pick it by labels, not both.")
    this = runs.describe(connection, run.name)
    try:
        if not history.is_sound(this):
            raise _InconclusiveError(
                f"{run.name} {'is incomplete' if this.status != 'complete' else 'lost input at ingest'}."
            )
        if not (step_ns := history.step_times(connection, [run.id]).get(run.id)):
            raise _InconclusiveError(f"{run.name} has no steps.")
        sample = Sample(this, run.id, step_ns)
        against = _named(connection, sample, base, limits) if base else _recent(connection, sample, limits, labels)
        if against.runs and (lacking := _ranks(connection, against.runs[-1]) - _ranks(connection, sample)):
            raise _InconclusiveError(
                f"{run.name} lacks {named_ranks(sorted(lacking))}, which {against.runs[-1].run.run} has."
            )
        return _verdict(sample, against, limits)
    except _InconclusiveError as reason:
        return Check(run.name, "inconclusive", str(reason), [], [], commit_sha=this.commit_sha)


def _ranks(connection: sa.Connection, sample: Sample) -> set[int]:
    return {source["rank"] for source in Scope(connection, RunRef(sample.id, sample.run.run)).sources()} - {None}


def _recent(
    connection: sa.Connection, sample: Sample, limits: Thresholds, labels: Mapping[str, str] | None
) -> _Against:
    this, most = sample.run, 2 * limits.baseline_runs
    found = history.like_runs(connection, this, most, earlier=True, labels=labels)
    if this.commit_sha and len(found) == most and found[-limits.baseline_runs][0].commit_sha == this.commit_sha:
        # However often this commit was tried, the runs before it still count.
        older = history.like_runs(connection, this, most, earlier=True, labels=labels, other_commits=True)
        found = [entry for entry in older if entry[0].started_at < found[0][0].started_at] + found
    earlier = [Sample(*entry) for entry in found]
    # A run that lacked ranks was not judged, and must not let its retry pass.
    counts = [other.run.ranks_present for other in earlier]
    earlier = [other for at, other in enumerate(earlier) if counts[at] >= median_high(counts[max(0, at - 6) : at + 1])]
    judge = Judge(connection, [sample.id, *(other.id for other in earlier)], limits)
    baseline, lacking = Baseline(judge, earlier, limits.baseline_runs, this.commit_sha), None
    if not baseline.tells_noise:
        chosen = " and with those labels" * bool(labels)
        count = len(baseline.runs)
        have = (
            f"{this.workload} has {count} earlier complete runs like it{chosen}"
            if this.workload
            else "it has no workload"
        )
        others = runs.list_runs(connection, runs.RunFilter(this.workload), limits.baseline_runs)
        advice = setups.METHOD_ADVICE if any(r.stale for r in others) else "Or name one with --baseline."
        lacking = f"There is no baseline: {have}, and {FEWEST_SAMPLES} are needed. {advice}"
    return _Against(judge, baseline.runs, baseline.relative_error(), lacking, baseline.failing)


def _named(connection: sa.Connection, sample: Sample, base: RunRef, limits: Thresholds) -> _Against:
    other, times = runs.describe(connection, base.name), history.step_times(connection, [base.id])
    known = setups.setups(connection, [base.id, sample.id])
    if not history.is_sound(other) or other.excluded or not times:
        raise _InconclusiveError(f"The baseline {base.name} is incomplete, damaged, excluded or without steps.")
    if unlike := setups.unlike(known[base.id], known[sample.id]):
        names = [difference.what for difference in unlike]
        advice = f" {setups.METHOD_ADVICE}" if setups.METHOD in names else ""
        raise _InconclusiveError(f"The baseline is unlike the run in {', '.join(names)}.{advice}")
    # The history's noise, and both runs' own.
    old, new = (_steps(connection, run) for run in (base, RunRef(sample.id, sample.run.run)))
    error = float(statistics.welch(old, new, history.run_noise(connection, other)).error[0]) / times[base.id]
    lacking = f"Against one run, each side needs {FEWEST_SAMPLES} steps to tell a change from noise."
    judge = Judge(connection, [base.id, sample.id], limits)
    return _Against(judge, [Sample(other, base.id, times[base.id])], error, lacking if np.isnan(error) else None)


def _steps(connection: sa.Connection, run: RunRef) -> Moments:
    scope, step = Scope(connection, run), rollups.step.c
    query = scope.select(rollups.step, average(step.time_ns)).where(scope.counted(rollups.step), step.time_ns >= 0)
    found = np.array(scope.values(query.group_by(step.step)), np.float64)
    return Moments.of(found[statistics.inliers(found)][None])


def _verdict(sample: Sample, against: _Against, limits: Thresholds) -> Check:
    judge, baseline, this = against.judge, usual(against.runs), sample.run
    of_work = judge.work(against.runs[-1], sample) if baseline else []
    adds_work = any(gate.failed for gate in of_work)
    if against.lacking and not adds_work:
        raise _InconclusiveError(against.lacking)
    step = judge.step(baseline, sample, np.inf if against.lacking else against.relative_error)
    gates = [step, *([] if against.lacking else judge.operators(baseline, sample, step, against.relative_error))]
    if not (of_memory := judge.memory(baseline, sample)) and limits.memory_percent is not None:
        raise UsageError("memory_percent is set, but the run or its baseline has no memory profile.")
    gates += [*of_memory, *judge.metrics(baseline, sample), *of_work]

    last, failed = against.runs[-1], any(gate.failed for gate in gates)
    absent = [name for name in limits.metrics if not any((g.kind, g.name) == ("metric", name) for g in gates)]
    if absent and not failed:
        return Check(this.run, "inconclusive", f"The run or its baseline lacks the metric {absent[0]}.", [], gates)
    which = last.run.run if len(against.runs) == 1 else f"the last {len(against.runs)} like runs"
    reason = f"Step time is {step.change_percent or 0:+.1f}% against {which}."
    if adds_work:
        reason += f" Added work costs {of_work[0].change_percent:.1f}% of a step."
    causes = (
        judge.explainer.explain(last.id, sample.id).causes
        if failed
        else judge.explainer.changed_work(last.id, sample.id).of_work
    )
    names = [other.run.run for other in against.runs]
    found = Check(this.run, "pass", reason, names, gates, causes, this.commit_sha, last.run.commit_sha)
    if not failed:
        return found
    if this.accepted:
        return replace(found, reason=f"{reason} That was accepted.", gates=[replace(g, failed=False) for g in gates])
    first = against.failing[0].run if against.failing else this
    if against.failing:
        reason += (
            f" Runs fail since {first.run}. That enters the baseline with `profdb edit {first.run} --accept`, "
            f"or after {LASTING_COMMITS} later commits."
        )
    return replace(found, verdict="regression", reason=reason, first_run=first.run, first_commit_sha=first.commit_sha)
