"""Runs a job's command, passes signals on to it, and can end it with all that it started."""

import os
import signal
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

TIMED_OUT = 124
"""The status of a job that ran past its limit, as `timeout` gives it."""
_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_MARK = "PROFDB_JOB"
_GRACE_S = 5


def run_beside(command: Sequence[str], variables: Mapping[str, str]) -> int:
    """As if profdb were not there. Returns the status as a shell gives it."""
    process = subprocess.Popen(command, env=variables)
    with _passing_signals_to(process):
        return _as_in_shell(process.wait())


def run_bounded(
    command: Sequence[str],
    variables: Mapping[str, str],
    *,
    timeout: float | None,
    is_finished: Callable[[], bool],
    directory: Path | None,
    output: int | None,
) -> int:
    """However this ends, no process of the job is left. One that is ended because it `is_finished` has succeeded."""
    mark = uuid.uuid4().hex
    process = subprocess.Popen(command, env={**variables, _MARK: mark}, cwd=directory, stdout=output)
    deadline = time.monotonic() + (timeout or float("inf"))
    try:
        while process.poll() is None and time.monotonic() < deadline and not is_finished():
            time.sleep(0.05)
        if is_finished():
            # Its processes leave by themselves, but a script around them may go on.
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_S)
            return 0
        return TIMED_OUT if process.returncode is None else _as_in_shell(process.returncode)
    finally:
        _end_all(process, mark)


def _as_in_shell(status: int) -> int:
    return 128 - status if status < 0 else status


def _end_all(process: subprocess.Popen[bytes], mark: str) -> None:
    def alive() -> set[int]:
        return {*_marked(mark), *([process.pid] if process.poll() is None else [])}

    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in alive():
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        deadline = time.monotonic() + _GRACE_S
        with suppress(KeyboardInterrupt):  # A second Ctrl-C only cuts the waiting short.
            while alive() and time.monotonic() < deadline:
                time.sleep(0.05)


def _marked(mark: str) -> Iterator[int]:
    """Launchers put their workers into sessions of their own, so those are known by a variable that they inherit."""
    for file in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"{_MARK}={mark}".encode() in file.read_bytes():
                yield int(file.parent.name)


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
