"""A database: opening it, its transactions and its format version."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import sqlalchemy as sa

from profdb.db import migrating
from profdb.db.backends.base import Backend
from profdb.db.errors import (
    DatabaseError,
    NoDatabaseError,
    QueryError,
    SchemaVersionError,
    UsageError,
    interruption_behind,
)
from profdb.db.tables import runs
from profdb.db.versions import FORMAT_VERSION

DEFAULT_PATH = "profdb.sqlite"
_FORMAT = sa.select(runs.store_format.c.version, runs.store_format.c.oldest_client)
_MISSING_OBJECT = re.compile(r"no such (table|column)|(relation|column) .* does not exist")


def open_backend(address: str | os.PathLike[str] | None) -> Backend:
    text = os.fspath(address or os.environ.get("PROFDB_URL") or DEFAULT_PATH)
    if "://" not in text and "password=" in text:
        raise UsageError("Give the database as a URL, such as postgresql://user@host/name, or as a file's path.")
    try:
        url = sa.make_url(text) if "://" in text else sa.URL.create("sqlite", database=text)
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError(
            "The database URL cannot be parsed. Write postgresql://user:password@host:port/name."
        ) from None
    scheme = url.drivername.partition("+")[0]
    if scheme in ("postgresql", "postgres"):
        if "@" in (url.host or ""):
            raise UsageError("The database URL has an @ in its password. Write it as %40.")
        from profdb.db.backends.postgresql import PostgreSQL

        return PostgreSQL(url)
    if scheme != "sqlite" or url.database in (None, "", ":memory:"):
        raise UsageError("The database must be a file's path, a sqlite:/// URL of a file, or a postgresql:// URL.")
    from profdb.db.backends.sqlite import SQLite

    return SQLite(url.set(database=str(Path(url.database or "").expanduser().absolute())))


_SHARED: "ContextVar[tuple[Store, sa.Connection] | None]" = ContextVar("shared", default=None)


class Store:
    def __init__(self, address: str | os.PathLike[str] | None = None, *, timeout_s: float | None = None) -> None:
        self.backend = open_backend(address)
        self.engine = self.backend.create_engine()
        self.timeout_s = timeout_s
        self._usable = False

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def reading(self, *, events: bool = False) -> Iterator[sa.Connection]:
        """One snapshot of the database. Never creates it. With `events`, no `prune` can take those from under it."""
        self.require()
        if (shared := _SHARED.get()) and shared[0] is self and not events:
            with self._explained():
                yield shared[1]
            return
        with self._transaction(write=False) as connection:
            if events:
                self.backend.hold_events(connection)
            yield connection

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """Readers in this context use one transaction, unless they hold the events."""
        with self.reading() as connection:
            token = _SHARED.set((self, connection))
            try:
                yield
            finally:
                _SHARED.reset(token)

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that commits when the block ends without an error."""
        self.require()
        with self._transaction(write=True) as connection:
            # The database may have been upgraded while this process ran.
            self._check(*connection.execute(_FORMAT).one())
            yield connection

    def exists(self) -> bool:
        return self._usable or self._format() is not None

    def require(self) -> None:
        if self._usable:
            return
        found = self._format()
        if found is None:
            raise NoDatabaseError(f"{self.backend.label} holds no runs yet. Load one with `profdb ingest DIR`.")
        self._check(*found)
        self._usable = True

    def _check(self, version: int, oldest_client: int) -> None:
        if version < FORMAT_VERSION:
            raise SchemaVersionError(
                f"{self.backend.label} has format {version} and this profdb needs {FORMAT_VERSION}. "
                "Run `profdb db upgrade`."
            )
        if oldest_client > FORMAT_VERSION:
            raise SchemaVersionError(
                f"{self.backend.label} has format {version}, which this profdb (format {FORMAT_VERSION}) cannot use. "
                "Install a newer profdb."
            )

    def create_if_missing(self) -> None:
        if not self.exists():
            self.upgrade(only_if_new=True)
        self.require()
        with self.reading() as connection:
            incomplete = migrating.lacks_views(connection)
        if incomplete:
            self.upgrade()

    def upgrade(self, *, only_if_new: bool = False) -> tuple[int | None, int]:
        """Bring the tables and views up to this profdb's in one transaction. Returns the format before and after."""
        before = self._format()
        if before and before[0] >= FORMAT_VERSION:
            with self.reading() as connection:
                if before[0] > FORMAT_VERSION or migrating.views_are_current(self.backend, connection):
                    return before[0], before[0]
        with self._explained():
            self.backend.prepare()
            with self.engine.connect() as connection, self.backend.migrating(connection):
                # Another host may have got here first, and by now be loading.
                now = _read_format(connection)
                if now is None or not (only_if_new or now[0] > FORMAT_VERSION):
                    is_old, is_empty = (
                        now is None or now[0] < FORMAT_VERSION,
                        not sa.inspect(connection).get_table_names(),
                    )
                    migrating.upgrade(self.backend, connection, migrate=is_old, at_once=only_if_new and is_empty)
        self.engine.dispose()  # Open connections may remember the old schema.
        return before[0] if before else None, FORMAT_VERSION

    def reclaim_space(self) -> None:
        with self._explained():
            self.backend.reclaim_space(self.engine)

    def _format(self) -> tuple[int, int] | None:
        if not self.backend.may_exist():
            return None
        with self._transaction(write=False) as connection:
            return _read_format(connection)

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sa.Connection]:
        with self._explained(), self.engine.connect() as connection:
            try:
                self.backend.begin(connection, write=write, timeout_s=None if write else self.timeout_s)
                yield connection
                if write:
                    connection.commit()
            except BaseException as error:
                if interruption_behind(error):
                    self.backend.abandon(connection)
                raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.TimeoutError as error:
            raise DatabaseError(f"{self.backend.label}: all connections are busy. Try again.") from error
        except (sa.exc.DBAPIError, self.backend.driver_error) as error:
            if interruption := interruption_behind(error):
                raise interruption from None
            cause = getattr(error, "orig", None) or error
            if self.timeout_s is not None and self.backend.is_timeout(cause):
                raise QueryError(f"The query took more than {self.timeout_s:g} s. Ask for less.") from error
            if self.backend.is_interrupt(cause):
                raise KeyboardInterrupt from None
            hint = ". Run `profdb db upgrade`." if _MISSING_OBJECT.match(first_line(cause)) else ""
            raise DatabaseError(f"{self.backend.label}: {first_line(cause)}{hint}") from error


def _read_format(connection: sa.Connection) -> tuple[int, int] | None:
    if not sa.inspect(connection).has_table(runs.store_format.name):
        return None
    row = connection.execute(_FORMAT).one()
    return row.version, row.oldest_client


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
