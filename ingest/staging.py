"""Reads one source and rolls it up, with no database. This may run in a worker process."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from profdb.db.errors import InputError
from profdb.ingest.options import Options
from profdb.ingest.recording import Recording, Staged
from profdb.ingest.rollup import roll_up
from profdb.ingest.source import Source


def stage(
    source: Source, options: Options, scratch: Path, jobs: int = 1, advance: Callable[[int], None] | None = None
) -> Staged:
    assert source.read
    recording = Recording(source.path, Path(tempfile.mkdtemp(dir=scratch)), options, jobs)
    recording.advance = advance or recording.advance
    recording.facts.device = source.device
    staged = Staged(recording.facts, folder=recording.folder)
    problems = recording.problems
    try:
        source.read(source, recording)
        recording.flush()
        if problems.errors and options.strict:
            raise InputError(f"{problems.errors[0].message} With --strict, none of the source was loaded.")
        if problems.errors and recording.is_empty:
            raise InputError(
                f"{problems.errors[0].message.removesuffix(' The other rows were kept.')} Nothing is left."
            )
        if recording.is_empty:
            staged.reason = recording.empty_reason
            return staged
        roll_up(recording)
    except InputError as error:
        return _failed(staged, str(error))
    except OSError as error:
        if error.filename in (str(file.location) for file in source.files):
            return _failed(staged, f"{source.path}: {error.strerror}.")
        cause = f"{error.strerror} in the temporary folder {scratch.parent}. Set TMPDIR to a folder with more room."
        return _failed(staged, f"{source.path}: {cause}")
    except MemoryError:
        return _failed(staged, f"{source.path}: there is not enough memory to read it.")
    staged.output, staged.problems = recording.output, list(problems.found.values())
    staged.status = "partial" if problems.errors else "ok"
    return staged


def _failed(staged: Staged, message: str) -> Staged:
    return Staged.failure(message, staged.facts, staged.folder)
