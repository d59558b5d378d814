"""A user's own SQL, which the database lets read and nothing else."""

import re

from profdb.db.errors import QueryError
from profdb.db.names import is_storable
from profdb.db.store import Store, first_line
from profdb.queries.rows import Rows, plain


def run_sql(store: Store, sql: str) -> Rows:
    if not sql.strip(" \t\r\n;") or not is_storable(sql):
        raise QueryError("The query is empty, or is not valid text.")
    with store.reading() as connection:
        try:
            columns, rows = store.backend.run_user_sql(connection, sql)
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
