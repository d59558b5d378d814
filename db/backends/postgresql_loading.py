"""Loads NumPy columns into PostgreSQL. Commands that only read never import this."""

from typing import Any

import numpy as np
import sqlalchemy as sa

from profdb.db.backends.base import driver
from profdb.db.backends.postgresql_schema import SOURCES_PER_PARTITION
from profdb.db.columns import Columns, length, nulls
from profdb.db.tables import events

_ROWS_PER_BLOCK = 16_384
_COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_COPY_END = b"\xff\xff"


def load_columns(connection: sa.Connection, table: sa.Table, source_id: int, batch: Columns) -> None:
    batch = {"source_id": np.full(length(batch), source_id), **batch}
    batch = {name: values for name, values in batch.items() if not nulls(values).all()}
    widths = {name: _wire_type(table.c[name]) for name in batch}
    # Straight into the partition: through the parent, PostgreSQL routes every row.
    target = f"{table.name}_p{source_id // SOURCES_PER_PARTITION}" if table in events.EVENT_TABLES else table.name
    with driver(connection).cursor().copy(f"COPY {target} ({', '.join(batch)}) FROM STDIN BINARY") as copy:
        copy.write(_COPY_HEADER)
        for first in range(0, length(batch), _ROWS_PER_BLOCK):
            copy.write(_binary_rows({n: v[first : first + _ROWS_PER_BLOCK] for n, v in batch.items()}, widths))
        copy.write(_COPY_END)


def _wire_type(column: sa.Column[Any]) -> str:
    return ">f8" if isinstance(column.type, sa.Double) else ">i8" if isinstance(column.type, sa.BigInteger) else ">i4"


def _binary_rows(batch: Columns, types: dict[str, str]) -> bytes:
    """Rows in COPY's binary format: a count of fields, then each as its length and bytes, or as -1 for NULL."""
    layout = np.dtype([("fields", ">i2"), *(p for n in batch for p in ((f"{n} length", ">i4"), (n, types[n])))])
    rows = np.empty(length(batch), layout)
    rows["fields"] = len(batch)
    keep = np.ones((len(rows), layout.itemsize // 2), bool)
    offset = 2
    for name, values in batch.items():
        width, missing = layout[name].itemsize, nulls(values)
        rows[f"{name} length"] = np.where(missing, -1, width)
        rows[name] = values
        if missing.any():
            keep[missing, (offset + 4) // 2 : (offset + 4 + width) // 2] = False
        offset += 4 + width
    return rows.view(np.uint16)[keep.ravel()].tobytes()
