"""Loads NumPy columns into SQLite. Commands that only read never import this."""

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from profdb.db.backends.base import driver
from profdb.db.columns import Columns, length, nulls

_ROWS_PER_STATEMENT = 128
_ROWS_PER_BLOCK = 32 * _ROWS_PER_STATEMENT


def load_columns(connection: sa.Connection, table: sa.Table, source_id: int, batch: Columns) -> None:
    missing = {name: nulls(values) for name, values in batch.items()}
    names = [name for name in batch if not missing[name].all()]
    row = f"({source_id}{', ?' * len(names)})"
    # OR FAIL spares SQLite a journal for each statement; the transaction is rolled back on any error.
    insert = f'INSERT OR FAIL INTO "{table.name}" (source_id, {", ".join(names)}) VALUES '
    many = insert + ", ".join([row] * _ROWS_PER_STATEMENT)
    for first in range(0, length(batch), _ROWS_PER_BLOCK):
        block = slice(first, first + _ROWS_PER_BLOCK)
        cells = _cells([batch[name][block] for name in names], [missing[name][block] for name in names])
        whole = len(cells) - len(cells) % _ROWS_PER_STATEMENT
        statements = cells[:whole].reshape(-1, _ROWS_PER_STATEMENT * len(names))
        driver(connection).executemany(many, map(_parameters, statements))
        driver(connection).executemany(insert + row, cells[whole:].tolist())


def _cells(columns: list[Any], missing: list[Any]) -> Any:
    if all(values.dtype.kind == "i" for values in columns) and not any(mask.any() for mask in missing):
        return np.stack(columns, axis=1, dtype=np.int64)
    cells = np.empty((len(columns[0]), len(columns)), object)
    for place, (values, mask) in enumerate(zip(columns, missing, strict=True)):
        if mask.any():
            # SQLite stores NaN as NULL, and Python binds it several times faster than None.
            cells[:, place] = float("nan")
            present = np.flatnonzero(~mask)
            cells[present, place] = values[present]
        else:
            cells[:, place] = values
    return cells


def _parameters(cells: Any) -> Sequence[Any]:
    """An array makes each Python integer only as it is bound, which is quicker than a list of them all."""
    return array("q", cells.tobytes()) if cells.dtype == np.int64 else cells.tolist()
