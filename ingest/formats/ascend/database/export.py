"""An open export. The job's environment variables, which it holds, are never read."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from profdb.db.columns import Columns
from profdb.ingest.reader import InputError, Recording, Source, databases

_NEWEST_SCHEMA = 1


class Export:
    def __init__(self, source: Source, recording: Recording, connection: sqlite3.Connection) -> None:
        self.source, self.recording, self.connection = source, recording, connection
        self.tables = databases.tables(connection)

    @cached_property
    def _strings(self) -> dict[int, Any]:
        return dict(self.connection.execute("SELECT id, value FROM STRING_IDS"))

    def text(self, value: object) -> str | None:
        """A text is kept in STRING_IDS, or in newer files in its cell."""
        found = self._strings.get(value) if isinstance(value, int) else value
        return None if found is None or found in ("", "N/A") else str(found)

    def rows(self, table: str, *columns: str, rest: str = "") -> Iterator[tuple[Any, ...]]:
        """None if the table is absent, as each is that was not profiled."""
        query = f"SELECT {', '.join(columns)} FROM {table} {rest}"
        return self.connection.execute(query) if table in self.tables else iter(())

    def optional(self, table: str, *columns: str) -> list[str]:
        """NULL for each column that this version lacks. Of `a|b`, the first that it has."""
        known = databases.columns(self.connection, table)
        return [next(filter(known.__contains__, column.split("|")), "NULL") for column in columns]

    def batches(
        self,
        table: str,
        numbers: Mapping[str, str],
        shared: Sequence[str] = (),
        describe: Callable[..., Mapping[str, int]] | None = None,
    ) -> Iterator[Columns]:
        if table in self.tables:
            rows = databases.Rows(table, numbers, shared)
            yield from databases.batches(self.source.file, self.recording, rows, describe)


@contextmanager
def opened(source: Source, recording: Recording) -> Iterator[Export]:
    with databases.opened(source, recording, "database of Ascend's profiler") as connection:
        export = Export(source, recording, connection)
        for (version,) in export.rows("META_DATA", "value", rest="WHERE name = 'SCHEMA_VERSION_MAJOR'"):
            if int(version) > _NEWEST_SCHEMA:
                raise InputError(
                    f"{source.path}: its schema is version {version}, and profdb reads version {_NEWEST_SCHEMA}. "
                    "Analyse the folder again with export_type=ExportType.Text."
                )
        yield export
