"""Events on their way out: which of them, and streaming them from the database."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from profdb.db.errors import NotFoundError
from profdb.db.views import VIEWS
from profdb.queries.scope import Row, Scope


@dataclass(frozen=True)
class Selection:
    ranks: Sequence[int] = ()
    steps: Sequence[int] = ()
    start_ns: int | None = None
    end_ns: int | None = None
    """Slices that reach into the window are exported whole."""


@dataclass
class Exported:
    rows: dict[str, int] = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)
    """What the size limit cost, by the same names."""
    size_bytes: int = 0


def chosen_sources(scope: Scope, selection: Selection) -> list[Row]:
    for rank in selection.ranks:
        Scope(scope.connection, scope.run, rank=rank).checked()
    for step in selection.steps:
        Scope(scope.connection, scope.run, step=step).checked()
    sources = [row for row in scope.sources() if not selection.ranks or row["rank"] in selection.ranks]
    if any(row["slices"] for row in sources) and not any(row["has_events"] for row in sources):
        raise NotFoundError(f"{scope.run.name} has only roll-ups: its events were pruned, or never loaded.")
    return [row for row in sources if row["has_events"]]


def stream(connection: sa.Connection, view: str, source_id: int, selection: Selection) -> Iterator[dict[str, Any]]:
    """One source's rows of a view, in order, without holding them all."""
    table = VIEWS[view].table
    query = sa.select(table).where(*clauses(table, source_id, selection))
    query = query.order_by(*(table.c[name] for name in VIEWS[view].key[2:]))
    with connection.execute(query, execution_options={"yield_per": 5000}) as result:
        names = list(result.keys())
        yield from (dict(zip(names, row, strict=True)) for row in result)


def clauses(table: sa.TableClause, source_id: int, selection: Selection) -> list[sa.ColumnElement[bool]]:
    columns = table.c
    found = [columns.source_id == source_id]
    if selection.steps and "step" in columns:
        found.append(columns.step.in_(selection.steps))
    start = columns.get("ts_ns") if "ts_ns" in columns else columns.get("start_ns")
    if start is not None and selection.end_ns is not None:
        found.append(start <= max(-(2**62), min(selection.end_ns, 2**62)))
    if start is not None and selection.start_ns is not None:
        end = start + sa.func.coalesce(columns.dur_ns, 0) if "start_ns" in columns and "dur_ns" in columns else start
        found.append(end >= max(-(2**62), min(selection.start_ns, 2**62)))
    return found
