"""Validated search: one condition object for Python, the command line and HTTP, run in SQL."""

from typing import Any

from profdb.queries.rows import Rows
from profdb.queries.search.condition import Search, parse
from profdb.queries.search.execution import execute
from profdb.queries.search.tables import TABLES

__all__ = ["TABLES", "Search", "describe", "execute", "parse"]


def describe(table: str | None) -> Rows:
    rows: list[tuple[Any, ...]]
    if table is None:
        rows = [(name, None if t.is_vendors else t.view.name, t.view.doc) for name, t in TABLES.items()]
        return Rows(["table", "view", "one_row_is"], rows, len(rows), {})
    fields = parse({}, table.removeprefix("v_")).table.view.fields
    rows = [(field.name, field.type, field.unit or None, field.doc) for field in fields]
    return Rows(["column", "type", "unit", "meaning"], rows, len(rows), {})
