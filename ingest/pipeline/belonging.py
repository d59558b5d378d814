"""Which stored run a job without a name belongs to."""

from collections.abc import Iterable
from pathlib import PurePosixPath

import sqlalchemy as sa

from profdb.db.settling import LOADED
from profdb.db.tables import runs
from profdb.ingest.pipeline.fingerprints import Fingerprints, StoredSource, has_grown
from profdb.ingest.pipeline.jobs import SAME_CAPTURE_NS, Seen, job_numbers, seen_in
from profdb.ingest.reader.source import Process, Source

_RUN, _SOURCE = runs.run.c, runs.source.c
_KEYS_PER_QUERY = 400


def sources_of(connection: sa.Connection, run_id: int | None) -> list[StoredSource]:
    return list(connection.execute(sa.select(runs.source).where(_SOURCE.run_id == run_id)))


def seen_before(rows: Iterable[StoredSource]) -> list[Seen]:
    return [
        Seen(
            Process(row.process_id, row.process_seen_ns, row.process_host, row.process_rank, row.process_world_size),
            str(PurePosixPath(row.origin).parent),
        )
        for row in rows
        if row.process_id is not None and row.status in LOADED
    ]


class Belonging:
    def __init__(self, job: list[Source], fingerprints: Fingerprints, origin: str, commit: str | None) -> None:
        """`origin` stands for the paths that were named."""
        self._job = [source for source in job if source.read]
        self._fingerprints, self._origin, self._commit = fingerprints, origin, commit
        self._by_origin = {source.origin: source for source in self._job}

    def run(self, connection: sa.Connection) -> StoredSource | None:
        twins = self._twins(connection)
        if twins:
            for run in connection.execute(sa.select(runs.run).where(_RUN.id.in_(twins)).order_by(-_RUN.id)).all():
                if self._is_stored_in(run, twins[run.id], _loaded(connection, run.id)):
                    return run
        # Without a capture in common, only the folder's latest runs can be the same job.
        same_place = sa.select(runs.run).where(_RUN.origin == self._origin).order_by(-_RUN.id)
        for run in connection.execute(same_place.limit(50)).all():
            is_other_commit = None not in (run.commit_sha, self._commit) and run.commit_sha != self._commit
            if not is_other_commit and self._continues(_loaded(connection, run.id)):
                return run
        return None

    def overwriting(self, connection: sa.Connection) -> list[Source]:
        """Its new captures that lie where a stored one did, whose run has others of its captures."""
        stored = [row for run_id in self._twins(connection) for row in _loaded(connection, run_id)]
        return [source for row in stored if (source := self._by_origin.get(row.origin)) and _is_later(source, row)]

    def _twins(self, connection: sa.Connection) -> dict[int, list[StoredSource]]:
        """By run: the stored sources whose file the job has too."""
        files = [source.file for source in self._job]
        found: list[StoredSource] = []
        for first in range(0, len(files), _KEYS_PER_QUERY):
            some = files[first : first + _KEYS_PER_QUERY]
            same_bytes = _SOURCE.content_hash.in_([self._fingerprints.own(file).hash for file in some])
            same_start = _SOURCE.head_hash.in_([file.head_hash for file in some])
            found += connection.execute(
                sa.select(runs.source).where(same_bytes | same_start, _SOURCE.status.in_(LOADED))
            )
        self._fingerprints.learn(found)
        hashes = {self._fingerprints.content(file).hash for file in files}
        twins: dict[int, list[StoredSource]] = {}
        for row in found:
            if row.content_hash in hashes:
                twins.setdefault(row.run_id, []).append(row)
        return twins

    def _is_stored_in(self, run: StoredSource, twins: list[StoredSource], stored: list[StoredSource]) -> bool:
        """Tables and settings can come out equal in two jobs. A timeline cannot."""
        is_all = {row.content_hash for row in twins} >= {self._fingerprints.content(s.file).hash for s in self._job}
        if not (any(row.slices for row in twins) or (is_all and len(twins) == len(stored))):
            return False
        if run.origin == self._origin:
            return self._keeps(stored)
        by_path = {source.path: source for source in self._job}
        if any((source := by_path.get(row.path)) and self._replaces(source, row) for row in stored):
            return False
        # A run that someone named is not read again with other options.
        return run.origin is not None or {row.fingerprint for row in twins} <= {
            self._fingerprints.of(s).whole for s in self._job
        }

    def _continues(self, stored: list[StoredSource]) -> bool:
        """Whether these are more files of a stored job, or its files after they have grown."""
        before, now = seen_before(stored), list(filter(None, map(seen_in, self._job)))
        if before and now:
            numbers = job_numbers([*before, *now])
            return bool(set(numbers[: len(before)]) & set(numbers[len(before) :])) and self._keeps(stored)
        return self._keeps(stored) and (
            self._is_untouched(stored) or all(row.origin in self._by_origin for row in stored)
        )

    def _keeps(self, stored: list[StoredSource]) -> bool:
        """Nothing is overwritten; or only some files, and not by a later capture, which is how a file is mended."""
        pairs = [(source, row) for row in stored if (source := self._by_origin.get(row.origin))]
        replaced = [(source, row) for source, row in pairs if self._replaces(source, row)]
        return not replaced or (self._is_untouched(stored) and not any(_is_later(*pair) for pair in replaced))

    def _is_untouched(self, stored: list[StoredSource]) -> bool:
        """A job that overwrites a folder leaves no profile untouched, though some files may come out equal."""
        pairs = ((source.file, row) for row in stored if (source := self._by_origin.get(row.origin)))
        return any((file.modified, file.size) == (row.modified, row.content_bytes) for file, row in pairs)

    def _replaces(self, source: Source, row: StoredSource) -> bool:
        return self._fingerprints.content(source.file).hash != row.content_hash and not has_grown(source.file, row)


def _loaded(connection: sa.Connection, run_id: int) -> list[StoredSource]:
    return [row for row in sources_of(connection, run_id) if row.status in LOADED and row.rank is not None]


def _is_later(source: Source, row: StoredSource) -> bool:
    """Whether it is another capture than the stored one, and no other state of its file."""
    if not source.process or row.process_id is None:
        return False
    apart = abs(source.process.seen_ns - row.process_seen_ns)
    return bool(source.process.id != row.process_id or apart >= SAME_CAPTURE_NS)
