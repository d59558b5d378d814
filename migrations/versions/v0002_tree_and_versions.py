"""Format 2: the call tree, counters as rows, and what a rebuild of the roll-ups starts from."""

from typing import Any

import sqlalchemy as sa
from alembic import context, op

from profdb.migrations.format_1 import counters, readers

revision = "0002"
down_revision = "0001"

INT64 = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("store_format", sa.Column("views", sa.Text()))
    _versions()
    _tree()
    _counters()
    _what_readers_said()
    _time_model()
    op.execute("UPDATE store_format SET version = 2, oldest_client = 2")


def _versions() -> None:
    for name in ("reader_version", "timed_as_version", "rollup_version"):
        op.add_column("source", sa.Column(name, sa.Integer(), nullable=False, server_default="1"))
    op.create_index("ix_source_format_reader_version", "source", ["format", "reader_version"])


def _tree() -> None:
    op.add_column("slice", sa.Column("parent_seq", sa.Integer()))
    op.add_column("slice", sa.Column("depth", sa.Integer()))
    op.execute("CREATE INDEX ix_slice_id ON slice ((source_id * 4294967296 + seq))")
    parent_id = "source_id * 4294967296 + parent_seq"
    op.execute(f"CREATE INDEX ix_slice_parent_id ON slice (({parent_id})) WHERE {parent_id} IS NOT NULL")


def _counters() -> None:
    op.execute("ALTER TABLE slice RENAME COLUMN figures TO counter_row")
    _source_table("counter_name", "seq", _required("seq", INT64), _required("name", sa.Text()))
    op.create_table(
        "kernel_counter",
        _required("source_id", sa.Integer()),
        _required("counter_row", INT64),
        _required("counter_id", sa.Integer()),
        sa.Column("value", sa.Double()),
        sa.PrimaryKeyConstraint("source_id", "counter_row", "counter_id", name="pk_kernel_counter"),
        postgresql_partition_by="RANGE (source_id)",
        sqlite_with_rowid=False,
    )
    context.config.attributes["backend"].add_partitions(op.get_bind(), ["kernel_counter"])
    counters.unpack(op.get_bind())
    op.drop_table("figure_row")
    op.drop_table("figure_name")


def _what_readers_said() -> None:
    _add_flags("source", owns_steps=True, shares_steps=False)
    _add_flags("op_stat", stated=False)
    _add_flags("site", marks_step=False, probe=False, summed=True, states_step=False)
    op.add_column("site", sa.Column("role", sa.Text()))
    op.add_column("site", sa.Column("step", INT64))
    times = _nullable(INT64, "start_ns", "dur_ns", "iteration_interval_ns", "fp_and_bp_ns", "tail_ns")
    flags = [_required("partial", sa.Boolean()), _origin(), sa.Column("phase", sa.Text())]
    _source_table("stated_step", "step", _required("step", INT64), *times, *flags)
    readers.recover(op.get_bind())


def _time_model() -> None:
    """Until it is rebuilt, a source shows the figures that it has."""
    parts = ("compute", "exposed_communication", "memory", "communication")
    splits = _nullable(INT64, "all_reduce_ns", "split_ns", *(f"split_{part}_ns" for part in (*parts, "idle", "input")))
    basis = sa.Column("basis", sa.Text(), nullable=False, server_default="capture")
    added: dict[str, list[sa.Column[Any]]] = {
        "site": _nullable(INT64, "device_ns"),
        "source": [*_nullable(sa.Text(), "step_marker", "own_names"), basis],
        "step": [sa.Column("time_ns", INT64), _origin(), sa.Column("phase", sa.Text())],
        "step_breakdown": [*splits, sa.Column("split_devices", sa.Integer()), sa.Column("phase", sa.Text())],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)
    _add_flags("source", counts=True)
    for table in ("step", "step_breakdown"):
        _add_flags(table, steady=False)
        op.execute(f"UPDATE {table} SET steady = counted")
    op.execute("UPDATE step SET time_ns = dur_ns")
    whole, busy = "CASE WHEN dur_ns > span_ns THEN dur_ns ELSE span_ns END", "(span_ns - idle_ns)"
    waited = f"CASE WHEN input_wait_ns > {whole} - {busy} THEN {whole} - {busy} ELSE coalesce(input_wait_ns, 0) END"
    copied = ", ".join(f"split_{part}_ns = {part}_ns" for part in parts)
    op.execute(
        f"UPDATE step_breakdown SET {copied}, split_ns = {whole}, split_idle_ns = {whole} - {busy}, "
        f"split_input_ns = {waited}, split_devices = CASE WHEN devices > 0 THEN devices ELSE 1 END "
        "WHERE span_ns IS NOT NULL AND (step IS NOT NULL OR counted)"
    )
    op.execute(
        "UPDATE source SET basis = 'step' WHERE id IN "
        "(SELECT source_id FROM step UNION SELECT source_id FROM step_breakdown WHERE step IS NOT NULL)"
    )


def _origin() -> sa.Column[str]:
    return sa.Column("origin", sa.Text(), nullable=False, server_default="mark")


def _required(name: str, type_: Any) -> sa.Column[Any]:
    return sa.Column(name, type_, nullable=False)


def _nullable(type_: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_) for name in names]


def _add_flags(table: str, **defaults: bool) -> None:
    for name, default in defaults.items():
        value = sa.true() if default else sa.false()
        op.add_column(table, sa.Column(name, sa.Boolean(), nullable=False, server_default=value))


def _source_table(name: str, key: str, *columns: sa.Column[Any]) -> None:
    op.create_table(
        name,
        _required("source_id", sa.Integer()),
        *columns,
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=f"fk_{name}_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", *key.split(), name=f"pk_{name}"),
        sqlite_with_rowid=False,
    )
