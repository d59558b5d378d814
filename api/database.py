"""`profdb.connect` and the object it returns. Each command is a method of the same name."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Self

import sqlalchemy as sa

from profdb.db.store import Store
from profdb.ingest.options import Options
from profdb.ingest.report import IngestReport
from profdb.queries import runs, search, sql, summary
from profdb.queries.rows import Rows
from profdb.queries.runs import Run, RunFilter, RunRef

Path = str | os.PathLike[str]
_NO_CONDITION: Any = object()


def connect(url: Path | None = None, *, timeout_s: float | None = None) -> "Database":
    """Use a SQLite file or a postgresql:// URL; by default `$PROFDB_URL`, else `./profdb.sqlite`.

    Nothing is opened or created until it is needed. `timeout_s` limits each reading query.
    """
    return Database(url, timeout_s=timeout_s)


class Database:
    """A `run` is a name, `latest`, `WORKLOAD@latest`, `WORKLOAD@~1` or `WORKLOAD@COMMIT`."""

    def __init__(self, url: Path | None = None, *, timeout_s: float | None = None) -> None:
        self._store = Store(url, timeout_s=timeout_s)

    def __repr__(self) -> str:
        return f"profdb.connect({self.address!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._store.close()

    @property
    def address(self) -> str:
        """Where the database is, without its password."""
        return self._store.backend.label

    def upgrade(self) -> tuple[int | None, int]:
        """Migrate the database, or create it. Returns its format before and after."""
        return self._store.upgrade()

    def ingest(
        self,
        *paths: Path,
        run: str | None = None,
        workload: str | None = None,
        labels: Mapping[str, str] | None = None,
        metrics: Mapping[str, float] | None = None,
        commit: str | None = None,
        command: str | None = None,
        started_at: datetime | None = None,
        host: str | None = None,
        rank: int | None = None,
        rank_offset: int = 0,
        expect_ranks: int | None = None,
        step_marker: str | None = None,
        time_unit: str = "us",
        rollups_only: bool = False,
        jobs: int | None = None,
        strict: bool = False,
        dry_run: bool = False,
        progress: Callable[[int, int, str], None] | None = None,
    ) -> IngestReport:
        """Load files, folders and archives as one run. A source that fails is in the report, and raises nothing."""
        from profdb.ingest.runner import ingest

        options = Options(
            run=run,
            workload=workload,
            labels=labels or {},
            metrics=metrics or {},
            commit=commit,
            command=command,
            started_at=started_at,
            host=host,
            rank=rank,
            rank_offset=rank_offset,
            expect_ranks=expect_ranks,
            step_marker=step_marker,
            time_unit=time_unit,
            rollups_only=rollups_only,
            jobs=jobs,
            strict=strict,
            dry_run=dry_run,
        )
        return ingest(self._store, paths, options, progress)

    def runs(
        self,
        *,
        workload: str | None = None,
        labels: Mapping[str, str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
    ) -> list[Run]:
        """The runs, newest first."""
        with self._store.reading() as connection:
            return runs.list_runs(connection, RunFilter(workload, labels, since, until), limit)

    def get(self, run: str) -> Run:
        """One run, as `runs` lists it."""
        with self._reading(run) as (connection, found):
            return runs.describe(connection, found.name)

    def show(self, run: str) -> summary.Summary:
        with self._reading(run) as (connection, found):
            return summary.summarise(connection, found)

    def edit(
        self,
        run: str,
        *,
        name: str | None = None,
        workload: str | None = None,
        commit: str | None = None,
        started_at: datetime | None = None,
        labels: Mapping[str, str | None] | None = None,
        metrics: Mapping[str, float | None] | None = None,
        pinned: bool | None = None,
        excluded: bool | None = None,
        complete: bool = False,
    ) -> Run:
        """Change what is given. None as a label or metric removes it, and so does "" as the workload or commit."""
        given = {"name": name, "workload": workload, "commit_sha": commit, "started_at": started_at}
        changes = {k: v for k, v in (given | {"pinned": pinned, "excluded": excluded}).items() if v is not None}
        return runs.edit(self._store, run, changes, labels or {}, metrics or {}, complete=complete)

    def delete(self, run: str) -> str:
        """Remove a run with all its rows. Returns its name."""
        return runs.delete(self._store, run)

    def search(
        self,
        run: str,
        table: str | None = None,
        *,
        where: str | Sequence[str] = (),
        sort: str | None = None,
        ascending: bool = False,
        limit: int | None = None,
        page: int | None = None,
        condition: Any = _NO_CONDITION,
    ) -> Rows:
        """Filter, sort and page a table, by default `op_stat`. Pages count from 0."""
        filters = [where] if isinstance(where, str) else where
        checked = search.parse(
            {} if condition is _NO_CONDITION else condition, table, filters, sort, ascending, limit, page
        )
        with self._reading(run) as (connection, found):
            return search.execute(self._store.backend, connection, found, checked)

    @staticmethod
    def tables(table: str | None = None) -> Rows:
        """The searchable tables, or the columns of one."""
        return search.describe(table)

    def sql(self, query: str) -> Rows:
        """Run one statement that only reads."""
        return sql.run_sql(self._store, query)

    @contextmanager
    def _reading(self, run: str) -> Iterator[tuple[sa.Connection, RunRef]]:
        with self._store.reading() as connection:
            yield connection, runs.resolve(connection, run)
