"""Runs a job as its own process, then ingests what it wrote."""

import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import profdb
from profdb.capture.destination import WRAPPED, git_commit
from profdb.capture.launch import shared_name

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


@dataclass(frozen=True)
class JobResult:
    status: int
    """The job's, as a shell gives it: 128 and the signal's number if one ended it."""
    report: "profdb.IngestReport | None"
    error: str | None = None
    """Why nothing could be stored."""


def file_system_now(folder: Path) -> datetime:
    """Files are dated by a clock that may lag behind ours, on a network file system by much."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            return datetime.fromtimestamp(os.fstat(probe.fileno()).st_mtime_ns // 1000 / 1e6 - 1e-6, UTC)
    except OSError:
        return datetime.now(UTC)


def run_job(
    command: Sequence[str],
    *,
    folder: str | os.PathLike[str] = ".",
    run: str | None = None,
    db: str | None = None,
    environment: Mapping[str, str] | None = None,
    **options: Any,
) -> JobResult:
    """Ingests the files under `folder` that changed while the job ran, also if it crashed."""
    if not command:
        raise profdb.UsageError("Give the job's command after --.")
    watched, started = Path(folder).absolute(), datetime.now(UTC)
    watched.mkdir(parents=True, exist_ok=True)
    program = next((Path(word).stem for word in command if word.endswith((".py", ".sh"))), Path(command[0]).name)
    run = run or shared_name() or f"{program.replace('@', '-')}-{started.astimezone():%Y%m%d-%H%M%S}-{os.getpid()}"
    described = {"command": shlex.join(command), "commit": git_commit(), "started_at": started}
    options = described | {name: value for name, value in options.items() if value is not None}
    database = profdb.connect(db)
    # A mistake in the options should show now, and not after a day of training.
    with tempfile.TemporaryDirectory() as nothing, suppress(profdb.DatabaseError):
        trial: dict[str, Any] = {**options, "dry_run": True}
        database.ingest(nothing, run=run, **trial)
    database.close()

    began = file_system_now(watched)
    variables = {**os.environ, **(environment or {}), WRAPPED: str(watched), "PROFDB_RUN": run} | (
        {"PROFDB_URL": db} if db else {}
    )
    try:
        process = subprocess.Popen(command, env=variables)
    except OSError as error:
        return JobResult(127 if isinstance(error, FileNotFoundError) else 126, None, f"{command[0]}: {error.strerror}.")
    with _passing_signals_to(process):
        status = process.wait()
    status = 128 - status if status < 0 else status
    try:
        with database:
            labels = {**options.pop("labels", {}), **({"exit_status": str(status)} if status else {})}
            return JobResult(status, database.ingest(watched, run=run, modified_since=began, labels=labels, **options))
    except (profdb.ProfdbError, OSError) as error:
        return JobResult(status, None, f"The profile was not stored ({error}). Its files are in {watched}.")


@contextmanager
def _passing_signals_to(process: subprocess.Popen[bytes]) -> Iterator[None]:
    def pass_on(number: int, _: object) -> None:
        # A terminal sends its own keys to the job too, and a second Ctrl-C would cut its clean-up short.
        if number not in (signal.SIGINT, getattr(signal, "SIGQUIT", None)) or not _in_foreground():
            process.send_signal(number)

    earlier = {}
    with suppress(ValueError):  # Only the main thread may set handlers.
        for number in (getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)):
            earlier[number] = signal.signal(number, pass_on)
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with suppress(OSError, AttributeError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
