"""Reads one source and rolls it up, with no database. This may run in a worker process."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from profdb.db.errors import InputError
from profdb.ingest.pipeline import overlap
from profdb.ingest.pipeline.retiming import timed_as_version
from profdb.ingest.pipeline.staged import Staged
from profdb.ingest.reader.options import Options
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.source import Source
from profdb.ingest.rollup import roll_up

READING_ERRORS = (InputError, OSError, MemoryError)


def stage(
    source: Source, options: Options, scratch: Path, jobs: int = 1, advance: Callable[[int], None] | None = None
) -> Staged:
    assert source.read
    _keep_freed_memory()
    recording = Recording(source.path, Path(tempfile.mkdtemp(dir=scratch)), options, jobs)
    recording.advance = advance or recording.advance
    recording.facts.device = source.device
    staged = Staged(recording.facts, folder=recording.folder)
    problems = recording.problems
    try:
        source.read(source, recording)
        recording.flush()
        if problems.errors and (options.strict or recording.is_empty):
            cause = problems.errors[0].message.removesuffix(" The other rows were kept.")
            raise InputError(
                f"{cause} {'Nothing in it can be read' if recording.is_empty else '--strict loads none of it'}."
            )
        if recording.is_empty:
            staged.reason = recording.empty_reason
            return staged
        recording.facts.timed_as_version = timed_as_version(source, recording)
        staged.owns_steps, staged.shares_steps = recording.owns_steps, recording.shares_steps
        if overlap.is_worthwhile(recording):
            staged.output = overlap.Overlapped(recording, staged)
        else:
            roll_up(recording)
            staged.output = recording.output
    except READING_ERRORS as error:
        return failure(source, staged, error)
    staged.status, staged.problems = "partial" if problems.errors else "ok", list(problems.found.values())
    return staged


def failure(source: Source, staged: Staged, error: Exception) -> Staged:
    if isinstance(error, MemoryError):
        message = f"{source.path}: there is not enough memory to read it."
    elif not isinstance(error, OSError):
        message = str(error)
    elif error.filename in (str(file.location) for file in source.files):
        message = f"{source.path}: {error.strerror}."
    else:
        message = f"{source.path}: {error.strerror} in {tempfile.gettempdir()}. Set TMPDIR to a folder with more room."
    return Staged.failure(message, staged.facts, staged.folder)


def _keep_freed_memory() -> None:
    """glibc maps and unmaps every large array anew until it has seen a larger one freed."""
    bytes(30 << 20)
