"""Copies whole runs between two databases, of either kind. Ids count within a source, so only its own id changes."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from profdb.db.store import Store
from profdb.db.tables import metadata, runs
from profdb.db.types import JsonText

_RUN, _SOURCE = runs.run.c, runs.source.c
_ROWS_PER_BATCH = 20_000


@dataclass(frozen=True)
class Copied:
    run: str
    action: str
    """`copied`, `present` if the run is there already, or `conflict` if another run there has its name."""


def copy_run(origin: Store, target: Store, run_id: int) -> Copied:
    """One transaction on each side, so the copy is whole or absent."""
    with origin.reading() as reading:
        run = reading.execute(sa.select(runs.run).where(_RUN.id == run_id)).one()
        sources = reading.execute(sa.select(runs.source).where(_SOURCE.run_id == run_id).order_by(_SOURCE.id)).all()
        with target.writing() as writing:
            if found := _obstacle(writing, run):
                return Copied(run.name, found)
            reserved = [target.backend.reserve_source_id(writing) for _ in sources]
        with target.writing() as writing:
            target.backend.lock(writing, f"copy {run.uuid}")
            if found := _obstacle(writing, run):
                return Copied(run.name, found)
            new_id = _insert(writing, runs.run, run._asdict() | {"id": None})
            for table in (runs.run_label, runs.run_metric, runs.open_ingest):
                for row in reading.execute(sa.select(table).where(table.c.run_id == run_id)):
                    writing.execute(table.insert().values(row._asdict() | {"run_id": new_id}))
            for source, source_id in zip(sources, reserved, strict=True):
                source_id = _insert(writing, runs.source, source._asdict() | {"id": source_id, "run_id": new_id})
                for table in (table for table in metadata.sorted_tables if "source_id" in table.c):
                    _copy_rows(reading, target, writing, table, source.id, source_id)
    with target.writing() as writing:
        target.backend.after_load(writing)
    return Copied(run.name, "copied")


def _obstacle(connection: sa.Connection, run: sa.Row[Any]) -> str | None:
    there = (
        connection.execute(sa.select(_RUN.uuid).where(sa.or_(_RUN.uuid == run.uuid, _RUN.name == run.name)))
        .scalars()
        .all()
    )
    return "present" if run.uuid in there else "conflict" if there else None


def _insert(connection: sa.Connection, table: sa.Table, row: dict[str, Any]) -> int:
    values = {name: value for name, value in row.items() if name != "id" or value is not None}
    return int(connection.execute(table.insert().values(values).returning(table.c.id)).scalar_one())


def _copy_rows(
    reading: sa.Connection, target: Store, writing: sa.Connection, table: sa.Table, old_id: int, new_id: int
) -> None:
    columns = [sa.cast(c, sa.Text).label(c.name) if c.type is JsonText else c for c in table.c if c.name != "source_id"]
    query = sa.select(*columns).where(table.c.source_id == old_id).order_by(*table.primary_key)
    names = ["source_id", *(column.name for column in columns)]
    with reading.execute(query, execution_options={"yield_per": _ROWS_PER_BATCH}) as result:
        for rows in result.partitions(_ROWS_PER_BATCH):
            target.backend.load_rows(writing, table, names, ((new_id, *row) for row in rows))
