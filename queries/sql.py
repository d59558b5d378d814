"""A user's own SQL, which the database lets read and nothing else."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from profdb.db.errors import QueryError
from profdb.db.names import is_storable
from profdb.db.store import Store, first_line
from profdb.queries.rows import Rows, plain


def run_sql(store: Store, sql: str, parameters: Mapping[str, Any]) -> Rows:
    if not sql.strip(" \t\r\n;") or not is_storable(sql):
        raise QueryError("The query is empty, or is not valid text.")
    for name, value in parameters.items():
        fits = is_storable(value) if isinstance(value, str) else not isinstance(value, int) or abs(value) < 2**63
        if not fits or not isinstance(value, str | int | float | bytes | datetime | None):
            raise QueryError(f"The parameter {name} must be text, a number, bytes, a datetime or None: {value!r:.80}")
    with store.reading() as connection:
        try:
            columns, rows = store.backend.run_user_sql(connection, sql, parameters)
        except store.backend.driver_error as error:
            if store.backend.is_timeout(error):
                raise
            reads = re.match(r"[\s(]*(select|with|values|explain)\b", sql, re.IGNORECASE)
            hint = "`profdb tables` lists the views." if reads else "Only one statement that reads is allowed."
            raise QueryError(f"The database refused the query: {first_line(error).rstrip('.')}. {hint}") from None
    return Rows(_distinct(columns), [tuple(map(plain, row)) for row in rows], len(rows), {})


def _distinct(columns: list[str]) -> list[str]:
    """A row becomes an object in JSON, where a repeated name would hide a value."""
    names: list[str] = []
    for column in columns:
        name, number = column, 1
        while name in names:
            number += 1
            name = f"{column}_{number}"
        names.append(name)
    return names
