"""The start of an ingest: find the sources, sort them into jobs, and load each job as a run."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from profdb.db.errors import UsageError
from profdb.db.store import Store
from profdb.db.words import some
from profdb.ingest.files import printable_path, short_hash
from profdb.ingest.files.walk import list_files
from profdb.ingest.formats.registry import finders
from profdb.ingest.pipeline.belonging import Belonging
from profdb.ingest.pipeline.fingerprints import Fingerprints
from profdb.ingest.pipeline.jobs import into_jobs
from profdb.ingest.pipeline.ledger import Job, Ledger
from profdb.ingest.pipeline.report import IngestReport
from profdb.ingest.pipeline.runner import Ingest, Progress
from profdb.ingest.pipeline.scratch import scratch_folder
from profdb.ingest.reader.names import Names
from profdb.ingest.reader.options import Options
from profdb.ingest.reader.source import Inventory, Source

_PLAIN_FOLDER_NAMES = {"profiler", "output", "outputs", "out", "log", "logs", "data", "ascend_profiler_output"}


def ingest(
    store: Store, paths: Sequence[str | os.PathLike[str]], options: Options, progress: Progress | None = None
) -> IngestReport:
    if not paths:
        raise UsageError("Name at least one file or folder to ingest.")
    Names()  # A fault in the user's own names shows before anything is read.
    with scratch_folder() as scratch:
        since = options.modified_since.timestamp() if options.modified_since else -math.inf
        listing = list_files([Path(path) for path in paths], scratch, store.backend.files(), since)
        inventory = Inventory(listing.files)
        sources = [source for find in finders() for source in find(inventory)]
        named = [Path(os.path.abspath(path)) for path in paths]
        origin, fingerprints = short_hash(sorted(map(printable_path, named))), Fingerprints(options)
        jobs = [sources] if options.run else list(_jobs(store, sources, fingerprints, origin))

        report = IngestReport(None, unreadable=listing.unreadable, warnings=store.backend.warnings())
        unknown, taken = inventory.free, set[str]()
        for of_job, name in zip(jobs, _names(jobs, named), strict=True):
            # A commit, a start and metrics describe one job, and the user has just run the newest.
            told = (
                options
                if of_job is jobs[-1]
                else replace(options, commit=None, command=None, started_at=None, metrics={})
            )
            files = short_hash(sorted((s.path, s.size, s.file.head_hash) for s in of_job if s.read))
            job = Job(name, origin, files, Belonging(of_job, fingerprints, origin, told.commit), len(jobs) > 1)
            ledger = Ledger(store, told, job)
            if options.dry_run and ledger.run_id is None:
                ledger.name = next(
                    n for n in (ledger.name, *(f"{name}-{k + 2}" for k in range(len(jobs)))) if n not in taken
                )
            taken.add(ledger.name)
            unknown = Ingest(ledger, of_job, fingerprints, scratch, report, progress).run(unknown)
    report.ignored = [file.path for file in unknown]
    if len(report.runs) > 1:
        report.notes.insert(
            0, f"The files are of {len(report.runs)} jobs, and each has its run: {some(report.runs, 6)}."
        )
    return report


def _jobs(store: Store, sources: list[Source], fingerprints: Fingerprints, origin: str) -> Iterator[list[Source]]:
    for job in into_jobs(sources):
        later = set[int]()
        if store.exists() and len(job) > 1:
            with store.reading() as connection:
                later = set(map(id, Belonging(job, fingerprints, origin, None).overwriting(connection)))
        parts = ([source for source in job if (id(source) in later) == is_later] for is_later in (False, True))
        yield from filter(None, parts) if later else [job]


def _names(jobs: list[list[Source]], named: list[Path]) -> list[str]:
    """A job with a folder to itself takes that folder's name."""
    whole = Path(os.path.commonpath(named))
    if len(jobs) == 1:
        return [_name(whole, is_folder=whole.is_dir())]
    folders = [Path(os.path.commonpath([str(source.file.folder) for source in job])) for job in jobs]
    counts = Counter(folders)
    own = (counts[folder] == 1 and whole in folder.parents for folder in folders)
    return [
        _name(folder, is_folder=True) if is_own else _name(whole, is_folder=whole.is_dir())
        for folder, is_own in zip(folders, own, strict=True)
    ]


def _name(path: Path, *, is_folder: bool) -> str:
    name = path.name if is_folder else re.sub(r"(\.(pt|trace|json|gz|zst|zip|tar|tgz|sqlite|pb))+$", "", path.name)
    if name.lower() in _PLAIN_FOLDER_NAMES and path.parent.name:
        name = f"{path.parent.name}-{name}"
    name = printable_path(name).replace("@", "-").strip()[:200]
    return name if name and name != "latest" else "run"
