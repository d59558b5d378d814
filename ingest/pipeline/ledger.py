"""The run that an ingest writes to: finding or making it, and marking it while the ingest lasts."""

import socket
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from profdb.db import loading
from profdb.db.names import storable
from profdb.db.store import Store
from profdb.db.tables import runs
from profdb.ingest.files import short_hash
from profdb.ingest.reader.options import Options

LOADED = ("ok", "partial")
_BASES = ("graph capture", "capture", "step", "prefill", "decode")
"""The better ones last."""
StoredSource = sa.Row[Any]
_RUN, _SOURCE = runs.run.c, runs.source.c


class Ledger:
    def __init__(
        self,
        store: Store,
        options: Options,
        default_name: str,
        origin: str,
        is_same_job: Callable[[list[StoredSource]], bool],
    ) -> None:
        """`origin` stands for the paths that were named. `is_same_job` judges a run that was made from them."""
        self.store = store
        self.options = options
        self.host = options.host or socket.gethostname()
        self.name = options.run or default_name
        self.run_id: int | None = None
        self.changed = False
        self.earlier: list[StoredSource] = []
        """The run's sources before this ingest."""
        self._default_name = default_name
        self._origin = origin
        self._is_same_job = is_same_job
        self._other_jobs: set[int] = set()
        self._key = short_hash(origin, self.host, options.affecting_rows)
        self._opened = False
        if store.exists():
            with store.reading() as connection:
                self._find_run(connection)
                self.earlier = _sources_of(connection, self.run_id)

    def _find_run(self, connection: sa.Connection) -> None:
        if self.options.run:
            self.run_id = connection.execute(sa.select(_RUN.id).where(_RUN.name == self.name)).scalar()
            return
        # A default name never merges two jobs, though both wrote to one folder.
        for run in connection.execute(sa.select(runs.run).where(_RUN.origin == self._origin).order_by(-_RUN.id)).all():
            same_commit = None in (run.commit_sha, self.options.commit) or run.commit_sha == self.options.commit
            if run.id == self.run_id or (
                run.id not in self._other_jobs and same_commit and self._is_same_job(_sources_of(connection, run.id))
            ):
                self.run_id, self.name = run.id, run.name
                return
            self._other_jobs.add(run.id)
        similar = sa.select(_RUN.name).where(_RUN.name.startswith(self._default_name, autoescape=True))
        taken = set(connection.execute(similar).scalars())
        self.run_id, self.name, number = None, self._default_name, 1
        while self.name in taken:
            number += 1
            self.name = f"{self._default_name}-{number}"

    def open(self) -> None:
        """Make the run if it is new, and mark it as being ingested."""
        if self._opened:
            return
        self.store.create_if_missing()
        now = datetime.now(UTC)
        with self.store.writing() as connection:
            self.store.backend.lock(connection, "runs")
            self._find_run(connection)
            if self.run_id is None:
                values = {"uuid": str(uuid.uuid4()), "name": self.name, "started_at": now, "ingested_at": now}
                values |= {"start_given": False, "pinned": False, "excluded": False}
                insert = runs.run.insert().values(**values, origin=None if self.options.run else self._origin)
                self.run_id = connection.execute(insert.returning(_RUN.id)).scalar_one()
            self._describe_run(connection)
            connection.execute(self._unmark())
            mark = {"run_id": self.run_id, "key": self._key, "host": self.host, "started_at": now}
            connection.execute(runs.open_ingest.insert().values(mark))
        self._opened = True

    def close(self, unchanged: list[int]) -> None:
        """`unchanged` are the sources whose files are as they were loaded, so that no failure stands against them."""
        with self.store.writing() as connection:
            self.store.backend.lock(connection, "runs")
            self._describe_run(connection)
            connection.execute(self._unmark())
            failure = runs.problem.c.code == "replacement_failed"
            for source_id in unchanged:
                connection.execute(runs.problem.delete().where(runs.problem.c.source_id == source_id, failure))
            assert self.run_id is not None
            settle_run(connection, self.run_id)
            this_run = runs.run.update().where(_RUN.id == self.run_id)
            bare = sa.exists().where(_SOURCE.run_id == self.run_id, _SOURCE.status.in_(LOADED), ~_SOURCE.has_events)
            connection.execute(this_run.where(_RUN.pruned_at.is_not(None), ~bare).values(pruned_at=None))
            if self.changed:
                connection.execute(this_run.values(ingested_at=datetime.now(UTC)))
        if self.changed:
            with self.store.writing() as connection:
                self.store.backend.after_load(connection)

    def _unmark(self) -> sa.Delete:
        marks = runs.open_ingest.c
        return runs.open_ingest.delete().where(marks.run_id == self.run_id, marks.key == self._key)

    def _describe_run(self, connection: sa.Connection) -> None:
        options = self.options
        given = {"workload": options.workload, "commit_sha": options.commit, "command": options.command}
        values: dict[str, Any] = {name: storable(value) for name, value in given.items() if value is not None}
        if options.expect_ranks:
            values["expected_ranks"] = options.expect_ranks
        if options.started_at:
            values |= {"started_at": options.started_at, "start_given": True}
        if values:
            connection.execute(runs.run.update().where(_RUN.id == self.run_id).values(**values))
        assert self.run_id is not None
        loading.set_pairs(connection, runs.run_label, self.run_id, options.labels)
        loading.set_pairs(connection, runs.run_metric, self.run_id, options.metrics)


def settle_run(connection: sa.Connection, run_id: int) -> None:
    """What follows from all of a run's sources together: which of them count, and when it started."""
    loaded = sa.select(*_SOURCE["id", "format", "basis", "counts"]).where(_SOURCE.status.in_(LOADED))
    sources = connection.execute(loaded.where(_SOURCE.run_id == run_id)).all()
    best: dict[str, int] = {}
    for source in sources:
        best[source.format] = max(best.get(source.format, 0), _BASES.index(source.basis))
    for source in sources:
        if (counts := _BASES.index(source.basis) == best[source.format]) != source.counts:
            connection.execute(runs.source.update().where(_SOURCE.id == source.id).values(counts=counts))

    # A trace's own time goes before a file's, which copying changes.
    first = sa.select(sa.func.min(_SOURCE.started_at)).where(_SOURCE.run_id == run_id, _SOURCE.status.in_(LOADED))
    own, files = first.where(_SOURCE.start_in_trace).scalar_subquery(), first.scalar_subquery()
    undated = runs.run.update().where(_RUN.id == run_id, ~_RUN.start_given)
    connection.execute(undated.values(started_at=sa.func.coalesce(own, files, _RUN.started_at)))


def _sources_of(connection: sa.Connection, run_id: int | None) -> list[StoredSource]:
    return list(connection.execute(sa.select(runs.source).where(_SOURCE.run_id == run_id)))
