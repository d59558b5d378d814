"""A table of results, and how rows come back from either database in the same Python types."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, TypeAlias

import sqlalchemy as sa

from profdb.db.views import Field
from profdb.queries.results import Grid, Tabular


@dataclass(frozen=True)
class Rows(Tabular):
    """Iterating gives each row as a dict."""

    columns: list[str]
    rows: list[tuple[Any, ...]]
    total: int
    """How many rows match, before paging."""
    units: dict[str, str]
    """For the columns whose name does not end in its unit."""

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.columns, row, strict=True)) for row in self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def _grids(self) -> dict[str, Grid]:
        return {"rows": (self.columns, self.rows)}

    def _facts(self) -> dict[str, Any]:
        return ({"total": self.total} if self.total > len(self) else {}) | ({"units": self.units} if self.units else {})


def plain(value: Any) -> Any:
    """PostgreSQL sums integers as decimals, and gives moments in the session's time zone."""
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    return bytes(value) if isinstance(value, memoryview) else value


def typed(rows: Sequence[Sequence[Any]], fields: Sequence[Field]) -> list[tuple[Any, ...]]:
    if all(field.type in ("text", "boolean", "time") for field in fields):
        return [tuple(row) for row in rows]
    casts = [_CASTS.get(field.type) for field in fields]
    return [tuple(v if v is None or not cast else cast(v) for cast, v in zip(casts, row, strict=True)) for row in rows]


def parsed(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


Result: TypeAlias = "sa.CursorResult[*tuple[Any, ...]]"
_PLAIN_TYPES = {int, float, str, bool, type(None)}
_CASTS: dict[str, Any] = {"integer": int, "real": float, "json": parsed}


def records(result: Result) -> list[dict[str, Any]]:
    names = list(result.keys())
    columns = [
        column if _PLAIN_TYPES.issuperset(map(type, column)) else map(plain, column)
        for column in zip(*result.all(), strict=True)
    ]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
