"""A database: opening it, its transactions and its format version."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from profdb.db.backend import Backend
from profdb.db.errors import DatabaseError, NoDatabaseError, QueryError, SchemaVersionError, UsageError
from profdb.db.tables import runs
from profdb.db.views import VIEWS

FORMAT_VERSION = 1
"""Raised by every migration, which also writes it into `store_format`."""

DEFAULT_PATH = "profdb.sqlite"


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
        from profdb.db.postgresql import PostgreSQL

        return PostgreSQL(url)
    if scheme != "sqlite" or url.database in (None, "", ":memory:"):
        raise UsageError("The database must be a file's path, a sqlite:/// URL of a file, or a postgresql:// URL.")
    from profdb.db.sqlite import SQLite

    return SQLite(url.set(database=str(Path(url.database or "").expanduser().absolute())))


class Store:
    def __init__(self, address: str | os.PathLike[str] | None = None, *, timeout_s: float | None = None) -> None:
        self.backend = open_backend(address)
        self.engine = self.backend.create_engine()
        self.timeout_s = timeout_s
        self._usable = False

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """One snapshot of the database. Never creates it."""
        self.require()
        with self._transaction(write=False) as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that commits when the block ends without an error."""
        self.require()
        with self._transaction(write=True) as connection:
            yield connection

    def exists(self) -> bool:
        return self._usable or self._format() is not None

    def require(self) -> None:
        if self._usable:
            return
        found = self._format()
        if found is None:
            raise NoDatabaseError(f"{self.backend.label} holds no runs yet. Load one with `profdb ingest DIR`.")
        version, oldest_client = found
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
        self._usable = True

    def create_if_missing(self) -> None:
        if not self.exists():
            self.upgrade()
        self.require()

    def upgrade(self) -> tuple[int | None, int]:
        """Migrate to this profdb's format in one transaction. Returns the format before and after."""
        before = self._format()
        if before and before[0] >= FORMAT_VERSION:
            self.require()
            return before[0], before[0]
        from alembic import command
        from alembic.config import Config

        with self._explained():
            self.backend.prepare()
        with self._transaction(write=True) as connection:
            self.backend.lock(connection, "schema")
            # Another host may have got here first, and by now be loading.
            if _read_format(connection) == before:
                config = Config()
                config.set_main_option("script_location", "profdb:migrations")
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
                for view in VIEWS.values():
                    self.backend.create_view(connection, view.name, view.select(self.backend.name))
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
            self.backend.begin(connection, write=write, timeout_s=None if write else self.timeout_s)
            yield connection
            if write:
                connection.commit()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, self.backend.driver_error) as error:
            cause = getattr(error, "orig", None) or error
            if self.timeout_s is not None and self.backend.is_timeout(cause):
                raise QueryError(f"The query took more than {self.timeout_s:g} s. Ask for less.") from error
            raise DatabaseError(f"{self.backend.label}: {first_line(cause)}") from error


def _read_format(connection: sa.Connection) -> tuple[int, int] | None:
    if not sa.inspect(connection).has_table(runs.store_format.name):
        return None
    row = connection.execute(sa.select(runs.store_format)).one()
    return row.version, row.oldest_client


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
