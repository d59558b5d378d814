"""Format 2: the call tree, counters as rows, what a rebuild starts from, and the roll-ups of code and efficiency."""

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
    _code()
    _efficiency()
    _jobs()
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
        "site": _nullable(INT64, "device_ns", "first_start_ns", "last_start_ns"),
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


def _code() -> None:
    _add_flags("run", accepted=False)
    small, text, real = sa.Integer(), sa.Text(), sa.Double[float]()
    _source_table(
        "frame",
        "id",
        _required("id", small),
        *_all_required(text, "kind", "name", "phase"),
        *_nullable(text, "file", "role"),
        *_nullable(INT64, "line"),
    )
    _source_table(
        "module",
        "id",
        _required("id", small),
        *_all_required(text, "module", "module_class"),
        *_nullable(small, "parent_id"),
        *_nullable(text, "file"),
        *_nullable(INT64, "line"),
    )
    _source_table(
        "module_stat",
        "module_id phase",
        _required("module_id", small),
        _required("phase", text),
        *_nullable(INT64, "calls"),
        *_all_required(INT64, "host_ns", "device_ns"),
    )
    _source_table(
        "phase_step",
        "seq",
        *_all_required(INT64, "seq", "device_ns", "host_ns"),
        *_nullable(INT64, "step"),
        _required("counted", sa.Boolean()),
        _required("phase", text),
    )
    _source_table(
        "work",
        "id",
        _required("id", small),
        *_nullable(text, "phase"),
        *_all_required(INT64, "steps", "step_ns"),
        _required("counted", sa.Boolean()),
        _required("digest", text),
        *_all_required(real, "elements", "elements_deviation"),
    )
    _source_table("input_set", "id", _required("id", small), *_all_required(text, "shapes", "types"))
    _source_table(
        "code_path",
        "id",
        *_all_required(small, "id", "work_id", "depth", "frame_id"),
        *_nullable(small, "parent_id", "module_id", "function_id", "operator_id", "input_set_id"),
        *_all_required(INT64, "calls", "host_ns", "device_ns", "step_idle_ns", "step_drained_ns"),
        *_all_required(INT64, "step_host_ns", "step_host_deviation", "step_device_ns", "step_device_deviation"),
        *_all_required(real, "step_calls", "step_calls_deviation", "step_elements", "step_elements_deviation"),
        *_nullable(INT64, "input_hash"),
    )


def _efficiency() -> None:
    small, text = sa.Integer(), sa.Text()
    _source_table(
        "culprit",
        "id",
        _required("id", small),
        _required("cause", text),
        *_nullable(text, "device", "culprit", "kind", "function", "file"),
        *_nullable(INT64, "line"),
    )
    _source_table(
        "idle",
        "culprit_id seq",
        *_all_required(small, "culprit_id", "counted"),
        *_all_required(INT64, "seq", "total_ns"),
        *_nullable(INT64, "step"),
    )
    _source_table(
        "op_cost",
        "seq",
        *_all_required(INT64, "seq", "calls", "host_ns", "steady_calls", "steady_ns"),
        _required("work_id", small),
        *_all_required(text, "name", "phase", "family"),
        *_nullable(small, "module_id"),
        *_nullable(text, "shapes", "dtype"),
        *_nullable(sa.Double(), "flops", "bytes"),
        *_nullable(INT64, "device_ns"),
    )
    _source_table(
        "collective",
        "seq",
        *_all_required(INT64, "seq", "start_ns", "dur_ns", "ordinal", "siblings"),
        _required("counted", sa.Boolean()),
        _required("collective", text),
        *_nullable(text, "group_name"),
        *_nullable(INT64, "step", "group_size", "size_bytes"),
        *_nullable(small, "module_id"),
    )
    _source_table(
        "memory_holder",
        "seq",
        *_all_required(INT64, "seq", "size_bytes"),
        _required("device", text),
        *_nullable(text, "operator", "phase"),
        *_nullable(small, "module_id"),
        *_nullable(INT64, "tensors"),
    )


def _jobs() -> None:
    op.add_column("open_ingest", sa.Column("files", sa.Text()))
    for column in (
        *_nullable(sa.Text(), "head_hash", "checksum", "process_host"),
        *_nullable(INT64, "process_id", "process_seen_ns", "process_rank", "process_world_size"),
    ):
        op.add_column("source", column)
    for name in ("content_hash", "head_hash"):
        op.create_index(f"ix_source_{name}", "source", [name])
    op.create_table(
        "fetched",
        _required("key", sa.Text()),
        _required("run_id", sa.Integer()),
        _required("sources", sa.Text()),
        sa.ForeignKeyConstraint(["run_id"], ["run.id"], name="fk_fetched_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("key", name="pk_fetched"),
    )
    op.create_index("ix_fetched_run_id", "fetched", ["run_id"])


def _origin() -> sa.Column[str]:
    return sa.Column("origin", sa.Text(), nullable=False, server_default="mark")


def _required(name: str, type_: Any) -> sa.Column[Any]:
    return sa.Column(name, type_, nullable=False)


def _all_required(type_: Any, *names: str) -> list[sa.Column[Any]]:
    return [_required(name, type_) for name in names]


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
