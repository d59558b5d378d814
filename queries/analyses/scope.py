"""The part of a run that an analysis looks at."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, TypeVar

import sqlalchemy as sa

from profdb.db.errors import NotFoundError
from profdb.queries.rows import Result, execute, fetch, records
from profdb.queries.runs import RunRef

T = TypeVar("T")
Row = dict[str, Any]


@dataclass(frozen=True)
class Scope:
    connection: sa.Connection
    run: RunRef
    rank: int | None = None
    step: int | None = None

    def checked(self) -> "Scope":
        """Asking for a rank or step that the run lacks is an error, and not an empty answer."""
        whole = replace(self, rank=None, step=None)
        if self.rank is not None:
            ranks = sorted({row["rank"] for row in whole.sources()} - {None})
            if self.rank not in ranks:
                raise NotFoundError(f"{self.run.name} has no rank {self.rank}. It has {_listed(ranks)}.")
        if self.step is not None:
            tables = ("step", "step_breakdown", "communication", "queue_sample", "ipu_event")
            steps = {row["step"] for table in tables for row in self.rows(table, "DISTINCT t.step", "", "")} - {None}
            if self.step not in steps:
                raise NotFoundError(f"{self.run.name} has no step {self.step}. It has {_listed(sorted(steps))}.")
        return self

    def sources(self) -> list[Row]:
        where = "s.run_id = :run AND s.status IN ('ok', 'partial')" + (
            "" if self.rank is None else " AND s.rank = :rank"
        )
        return fetch(self.connection, f"SELECT * FROM source s WHERE {where} ORDER BY s.rank, s.id", **self._values())

    def rows(
        self,
        table: str,
        columns: str = "s.rank, t.*",
        where: str = "",
        order: str = "s.rank, s.id, t.seq",
        /,
        **values: Any,
    ) -> list[Row]:
        """Rows of a table, called `t`, with their source `s`. `where` may end in a GROUP BY."""
        return records(self.select(table, columns, where, order, **values))

    def select(self, table: str, columns: str, where: str, order: str, /, **values: Any) -> Result:
        """The same as the driver gives them, which is quicker where there are many."""
        join = "CROSS JOIN" if self.connection.dialect.name == "sqlite" else "JOIN"
        table, _, more = table.partition(" ")
        sql = f"SELECT {columns} FROM source s {join} {table} t ON t.source_id = s.id {more} WHERE s.run_id = :run"
        sql += "" if self.rank is None else " AND s.rank = :rank"
        sql += f" {where}" if where.startswith("GROUP BY") else f" AND {where}" if where else ""
        return execute(self.connection, sql + (order and f" ORDER BY {order}"), **self._values(), **values)

    def counted(self, true: str = "t.counted") -> str:
        """The step that was asked for, else the steps that statistics use."""
        return true if self.step is None else "t.step = :step"

    def settings(self, prefix: str) -> dict[str, str]:
        found = self.rows("setting", "t.key, t.value", "", "s.rank DESC, s.id")
        return {row["key"].removeprefix(prefix): row["value"] for row in found if row["key"].startswith(prefix)}

    def _values(self) -> dict[str, Any]:
        return {"run": self.run.id, "rank": self.rank, "step": self.step}


def grouped(rows: Iterable[T], key: str | Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key] if isinstance(key, str) else key(row)].append(row)  # type: ignore[index]
    return dict(groups)


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def percent(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole else 100 * part / whole


def _listed(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers)) or "none" if len(numbers) < 9 else f"{numbers[0]} to {numbers[-1]}"
