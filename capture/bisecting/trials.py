"""Runs commits, and stores each run apart from every history. One that an earlier search stored is not run again."""

import hashlib
import os
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import profdb
from profdb.capture.bisecting.commits import WorkTree, subject
from profdb.capture.bisecting.timing import Times
from profdb.capture.job import run_job
from profdb.capture.processes import TIMED_OUT

_STANDARD_ERROR = 2


@dataclass(frozen=True)
class Trial:
    commit_sha: str
    run: str | None
    skipped: str | None = None
    """Why the commit did not run."""
    was_stored: bool = False
    """An earlier search made the run."""


class Trials:
    def __init__(
        self,
        db: "profdb.Database",
        address: str,
        tree: WorkTree,
        command: Sequence[str],
        workload: str | None,
        tell: Callable[[str], None],
        **options: Any,
    ) -> None:
        """`options` are those of `run_job`."""
        self._db, self._address, self._tree, self._command, self._tell = db, address, tree, command, tell
        self._options, self._counts = options, Counter[str]()
        job = repr(
            (workload, shlex.join(command), options["torch"], options["steps"], os.getcwd(), os.uname().nodename)
        )
        self._search = f"{workload or 'bisect'}-{hashlib.blake2b(job.encode(), digest_size=3).hexdigest()}"
        self.all: list[Trial] = []

    def run(self, commit: str) -> Trial:
        """One more run of this commit."""
        self._counts[commit] += 1
        name = f"{self._search.replace('@', '-')}-{commit[:10]}-{self._counts[commit]}"
        trial = Trial(commit, name, was_stored=True) if self._is_stored(name) else self._run_anew(commit, name)
        self.all.append(trial)
        return trial

    def times(self, run: str) -> Times:
        operators = self._db.search(run, "op_history")
        kind = "kernel" if any(row["kind"] == "kernel" for row in operators) else "cpu_op"
        spent = {row["op_key"]: row["self_ns"] for row in operators if row["kind"] == kind}
        return Times(self._step_ns(run) or 1, spent)

    def _step_ns(self, run: str) -> float | None:
        return next((row["step_ns"] for row in self._db.search(run, "history")), None)

    def _is_stored(self, name: str) -> bool:
        try:
            found = self._db.get(name)
        except (profdb.RunNotFoundError, profdb.NoDatabaseError):
            return False
        if found.status == "complete" and "exit_status" not in found.labels and self._step_ns(name):
            return True
        self._db.delete(name)
        return False

    def _run_anew(self, commit: str, name: str) -> Trial:
        self._tell(f"Running {commit[:10]} {subject(commit)}")
        directory = self._tree.check_out(commit)
        # So that the commit's own packages go before an installed copy.
        path = os.pathsep.join(filter(None, (str(self._tree.root), os.environ.get("PYTHONPATH"))))
        result = run_job(
            self._command,
            folder=self._tree.root,
            run=name,
            db=self._address,
            environment={"PYTHONPATH": path},
            directory=directory,
            output=_STANDARD_ERROR,
            stop=self._options["torch"],
            labels={"bisect": self._search},
            **self._options,
        )
        if result.error and not result.status:
            raise profdb.ProfdbError(result.error)
        is_stored = bool(result.report and result.report.run)
        if is_stored:
            # The job's own handler may have named a workload.
            self._db.edit(name, workload="", excluded=True)
        if is_stored and not result.status and self._step_ns(name):
            return Trial(commit, name)
        failures = {0: result.not_recorded or "it left no profile with steps", TIMED_OUT: "it ran past the timeout"}
        reason = result.error or failures.get(result.status, f"it ended with status {result.status}")
        self._tell(f"Skipping {commit[:10]}: {reason}.")
        return Trial(commit, None, reason)
