"""What every part of `Database` stands on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from profdb.db.store import Store
from profdb.queries import runs
from profdb.queries.analyses.scope import Scope

PathLike = str | os.PathLike[str]


class Session:
    def __init__(self, url: PathLike | None = None, *, timeout_s: float | None = None) -> None:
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

    def exists(self) -> bool:
        """Whether anything has been ingested, or `upgrade` has been run."""
        return self._store.exists()

    @contextmanager
    def _scope(self, run: str, rank: int | None = None, step: int | None = None) -> Iterator[Scope]:
        with self._store.reading() as connection:
            yield Scope(connection, runs.resolve(connection, run), rank, step).checked()
