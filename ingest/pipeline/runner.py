"""An ingest from start to end: find the sources, leave out the unchanged, read the rest, load each."""

import math
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

from profdb.db.errors import ProfdbError, UsageError
from profdb.db.store import Store
from profdb.ingest.files import InputFile, printable_path, short_hash
from profdb.ingest.files.walk import list_files
from profdb.ingest.formats.registry import finders
from profdb.ingest.pipeline.fingerprints import Fingerprints
from profdb.ingest.pipeline.ledger import LOADED, Ledger
from profdb.ingest.pipeline.report import IngestReport, SourceReport
from profdb.ingest.pipeline.scratch import scratch_folder
from profdb.ingest.pipeline.staged import Staged
from profdb.ingest.pipeline.staging import READING_ERRORS, failure, stage
from profdb.ingest.pipeline.storing import rank_of, store_source
from profdb.ingest.reader.names import Names
from profdb.ingest.reader.options import Options
from profdb.ingest.reader.source import Inventory, Source
from profdb.ingest.reader.workers import WORKER_DIED, can_start_workers, in_order, process_pool

Progress = Callable[[int, int, str], None]
"""Called with the bytes done, the bytes in all, and the source in hand."""

Telling = list[Source]
"""The sources that tell one fact, the most exact first. Most facts have one."""

_PARALLEL_FROM_BYTES = 2 << 20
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
        result = Ingest(store, sources, named, options, scratch, progress).run(inventory.free)
    result.unreadable = listing.unreadable
    return result


class Ingest:
    def __init__(
        self,
        store: Store,
        sources: list[Source],
        named: list[Path],
        options: Options,
        scratch: Path,
        progress: Progress | None = None,
    ) -> None:
        self._sources = sources
        self._options = options
        self._scratch = scratch
        self._progress = progress or (lambda done, total, path: None)
        self._fingerprints = Fingerprints(options)
        self._total = self._done = 0
        self._unchanged: list[int] = []
        # Sources without rows wait until the end: they alone never make a run.
        self._listed = [(s, Staged(status=s.status, reason=s.reason)) for s in sources if not s.read]
        same_job = partial(self._fingerprints.is_same_job, [source.file for source in sources])
        origin = short_hash(sorted(map(printable_path, named)))
        self._ledger = Ledger(store, options, _default_name(named), origin, same_job)
        self._loaded_before = {(row.path, row.fingerprint): row for row in self._ledger.earlier if row.status in LOADED}
        self._result = IngestReport(None, warnings=store.backend.warnings())

    def run(self, unknown: list[InputFile]) -> IngestReport:
        ledger, result = self._ledger, self._result
        formats = {row.origin: row.format for row in ledger.earlier if row.status in LOADED}
        result.ignored = [file.path for file in unknown if file.origin not in formats]
        changed = [telling for telling in self._tellings() if not self._is_unchanged(telling)]
        if self._options.dry_run:
            for telling in changed:
                self._report(telling[0], Staged(status="found"))
                self._skip_rest(telling)
            result.run = ledger.name if result.sources else None
        else:
            self._load_all(changed)
            for file in (file for file in unknown if file.origin in formats):
                garbled = Staged.failure(f"{file.path}, byte 0: it is no longer in the format {formats[file.origin]}.")
                self._store(Source(formats[file.origin], [file]), garbled)
        writing = ledger.run_id is not None and bool(result.sources) and not self._options.dry_run
        for source, staged in self._listed:
            (self._store if writing else self._report)(source, staged)
        if writing:
            ledger.close(self._unchanged)
            result.run = ledger.name
        return result

    def _tellings(self) -> list[Telling]:
        tellings: dict[object, Telling] = {}
        for place, source in enumerate(self._sources):
            if source.read:
                tellings.setdefault(source.fact or place, []).append(source)
        return [sorted(telling, key=lambda source: source.coarseness) for telling in tellings.values()]

    def _is_unchanged(self, telling: Telling) -> bool:
        source = telling[0]
        same = self._loaded_before and self._loaded_before.get((source.path, self._fingerprints.of(source).whole))
        if not same or self._options.force or (self._options.strict and same.status == "partial"):
            return False
        self._unchanged.append(same.id)
        self._result.sources.append(SourceReport(source.path, source.format, same.rank, "unchanged", same.slices))
        self._skip_rest(telling)
        return True

    def _skip_rest(self, telling: Telling) -> None:
        reason = f"{telling[0].path} tells the same, at least as exactly"
        self._listed += [(source, Staged(reason=reason)) for source in telling[1:]]

    def _load_all(self, tellings: list[Telling]) -> None:
        self._total = sum(telling[0].size for telling in tellings)
        if tellings and self._ledger.run_id is not None:
            self._ledger.open()
        try:
            for telling, staged in self._staged(tellings):
                self._load(telling, staged)
        except BrokenProcessPool:
            raise ProfdbError(WORKER_DIED) from None

    def _staged(self, tellings: list[Telling]) -> Iterator[tuple[Telling, Staged]]:
        """Many files go to a process each; a file that outweighs the others is spread over all of them."""
        jobs = self._options.cores if can_start_workers() else 1
        small = [t for t in tellings if t[0].size * jobs <= self._total * 1.1]
        if jobs == 1 or len(small) < 2 or sum(t[0].size for t in small) < _PARALLEL_FROM_BYTES:
            small = []
        if small:
            with process_pool(min(jobs, len(small))) as pool:
                work = partial(_stage_first, self._options, self._scratch)
                yield from in_order(pool, work, map(self._hashed, small), ahead=jobs + 1)
        in_pool = {id(telling) for telling in small}
        for telling in (telling for telling in tellings if id(telling) not in in_pool):
            yield telling, self._stage_here(self._hashed(telling)[0], jobs)

    def _hashed(self, telling: Telling) -> Telling:
        self._fingerprints.of(telling[0])
        return telling

    def _stage_here(self, source: Source, jobs: int) -> Staged:
        read = 0

        def advance(count: int) -> None:
            nonlocal read
            read += count
            # Reading is about half of the work; rolling up and loading follow.
            self._progress(min(self._total, self._done + min(read, source.size) // 2), self._total, source.path)

        advance(0)
        return stage(source, self._options, self._scratch, jobs, advance)

    def _load(self, telling: Telling, staged: Staged) -> None:
        """Load the most exact source of a fact, or the next one if it cannot be read."""
        size = telling[0].size
        while True:
            if staged.status == "skipped" and self._ledger.run_id is None:
                self._listed.append((telling[0], staged))
            else:
                self._store(telling[0], staged)
            if staged.output is not None or len(telling) == 1:
                self._skip_rest(telling)
                break
            telling = telling[1:]
            if self._is_unchanged(telling):
                break
            staged = self._stage_here(self._hashed(telling)[0], 1)
        self._done += size
        self._progress(self._done, self._total, telling[0].path)

    def _store(self, source: Source, staged: Staged) -> None:
        store = partial(store_source, self._ledger, source, self._fingerprints.of(source))
        try:
            self._result.sources.append(store(staged))
        except READING_ERRORS as error:
            # A large source is still being rolled up while it loads.
            self._result.sources.append(store(failure(source, staged, error)))
        finally:
            if staged.output is not None:
                staged.output.clear()
            if staged.folder:
                shutil.rmtree(staged.folder, ignore_errors=True)

    def _report(self, source: Source, staged: Staged) -> None:
        rank = rank_of(source, staged, self._options)
        self._result.sources.append(SourceReport(source.path, source.format, rank, staged.status, 0, staged.reason))


def _stage_first(options: Options, scratch: Path, telling: Telling) -> Staged:
    return stage(telling[0], options, scratch)


def _default_name(named: list[Path]) -> str:
    path = Path(os.path.commonpath(named))
    name = path.name if path.is_dir() else re.sub(r"(\.(pt|trace|json|gz|zst|zip|tar|tgz|sqlite|pb))+$", "", path.name)
    if name.lower() in _PLAIN_FOLDER_NAMES and path.parent.name:
        name = f"{path.parent.name}-{name}"
    name = printable_path(name).replace("@", "-").strip()[:200]
    return name if name and name != "latest" else "run"
