"""Finds the first slow commit. Work is counted and not timed, so mostly one run of a commit decides."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import profdb
from profdb.capture.bisecting import commits
from profdb.capture.bisecting.search import Suspects
from profdb.capture.bisecting.timing import Times, find_difference
from profdb.capture.bisecting.trials import Trial, Trials
from profdb.capture.job import STEPS

_LEAST_ADDED = 0.02


@dataclass(frozen=True)
class Bisection:
    commit_sha: str | None
    """None if the search could not tell."""
    subject: str | None
    reason: str
    runs: list[Trial]
    candidates: list[str] = field(default_factory=list)
    """The commits among which it lies, the oldest first."""
    causes: "list[profdb.Cause]" = field(default_factory=list)
    headlines: "list[profdb.Headline]" = field(default_factory=list)


def bisect(
    good: str,
    bad: str,
    command: Sequence[str],
    *,
    torch: bool = False,
    steps: int = STEPS,
    timeout: float | None = None,
    workload: str | None = None,
    db: str | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Bisection:
    """Runs the command on commits of the present repository, in a clone. `timeout` is for each run, in seconds."""
    good, bad = commits.resolve(good), commits.resolve(bad)
    parents, address = commits.parents_between(good, bad), db or os.environ.get("PROFDB_URL") or "profdb.sqlite"
    address = address if "://" in address else str(Path(address).absolute())
    with profdb.connect(address) as database, commits.work_tree() as tree:
        trials = Trials(database, address, tree, command, workload, progress, torch=torch, steps=steps, timeout=timeout)
        return _Search(database, trials, good, bad, parents).run()


class _Search:
    def __init__(
        self, db: "profdb.Database", trials: Trials, good: str, bad: str, parents: dict[str, list[str]]
    ) -> None:
        self._db, self._trials, self._good, self._bad, self._parents = db, trials, good, bad, parents
        self._suspects = Suspects(parents)
        self._good_run, self._bad_run = self._must_run(good), self._must_run(bad)

    def run(self) -> Bisection:
        ends = self._db.compare(self._good_run, self._bad_run)
        if _added(ends) > _LEAST_ADDED:
            self._suspects.by_work(lambda commit: self._has_change(commit, ends.causes[0]))
        elif not self._search_by_time():
            reason = "The two commits do no more work, and their times differ by no more than the noise."
            return Bisection(None, None, reason, self._trials.all)
        candidates = self._suspects.likely()
        why = self._db.compare(*self._runs_around(candidates))
        if len(candidates) > 1:
            doubt = "they do not all run" if any(trial.skipped for trial in self._trials.all) else "of the noise"
            reason = f"The first slow commit is one of {len(candidates)}, which cannot be told apart because {doubt}."
            return Bisection(None, None, reason, self._trials.all, candidates, why.causes, why.headlines)
        (commit,) = candidates
        reason = f"{commit[:10]} is the first slow commit."
        return Bisection(
            commit, commits.subject(commit), reason, self._trials.all, candidates, why.causes, why.headlines
        )

    def _must_run(self, commit: str) -> str:
        if (trial := self._trials.run(commit)).run is None:
            raise profdb.ProfdbError(f"{commit[:10]} must run, to be compared with the other end, but {trial.skipped}.")
        return trial.run

    def _has_change(self, commit: str, change: "profdb.Cause") -> bool | None:
        """Whether the change lies before this commit or after it. Other changes do not count."""
        if not (run := self._trials.run(commit).run):
            return None
        sides = [self._db.compare(self._good_run, run), self._db.compare(run, self._bad_run)]
        before, after = ([c for c in side.causes if c.work_changed and _is_like(c, change)] for side in sides)
        # Noise can make any cost look like a saving, so costs count only where both sides show the change, or neither.
        if bool(before) != bool(after):
            return bool(before)
        if before:
            return _size(before) > _size(after)
        # A refactoring has changed how it shows.
        before, after = ([cause for cause in side.causes if cause.work_changed] for side in sides)
        return (_added(sides[0]), _size(before)) > (_added(sides[1]), _size(after))

    def _search_by_time(self) -> bool:
        trials, waiting = self._trials, {self._good: self._good_run, self._bad: self._bad_run}

        def again(commit: str) -> Callable[[], Times]:
            return lambda: trials.times(waiting.pop(commit, "") or self._must_run(commit))

        if not (difference := find_difference(again(self._good), again(self._bad))):
            return False

        def measure(commit: str) -> float | None:
            run = trials.run(commit).run
            return trials.times(run).figure(difference.operator) if run else None

        self._suspects.by_time(measure, difference.good, difference.bad)
        return True

    def _runs_around(self, candidates: list[str]) -> tuple[str, str]:
        """Of the commits just before and at the end of the candidates, where those were run; else of the two ends."""
        runs = {trial.commit_sha: trial.run for trial in self._trials.all if trial.run}
        before = next((runs[parent] for parent in self._parents[candidates[0]] if parent in runs), self._good_run)
        return before, runs.get(candidates[-1], self._bad_run)


def _added(compared: "profdb.Comparison") -> float:
    """As a part of the step."""
    added = sum(cause.change_ns for cause in compared.causes if cause.work_changed)
    return max(added, 0) / compared.step.new_ns if compared.step else 0


def _size(causes: "list[profdb.Cause]") -> float:
    return sum(abs(cause.change_ns) for cause in causes)


def _is_like(cause: "profdb.Cause", change: "profdb.Cause") -> bool:
    """By what changed, and not by where: modules may have been renamed meanwhile."""
    if change.follows:
        return cause.follows == change.follows
    kinds = [[(re.sub(r"_\d+$", "", each.operator), each.what) for each in of.changes] for of in (cause, change)]
    return kinds[1][0] in kinds[0]
