"""Format 3: each slice's code path, and what steps of several kinds, compiled code and pipelines need."""

from typing import Any

import sqlalchemy as sa
from alembic import context, op

revision = "0003"
down_revision = "0002"

INT64 = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_EVENT_TABLES = (
    *("arg_set", "slice", "kernel_counter", "launch", "instant"),
    *("counter_sample", "flow_point", "slice_block", "longest_slice"),
)
_STEP_TIMES = "step, start_ns, dur_ns, iteration_interval_ns, fp_and_bp_ns, tail_ns"


def upgrade() -> None:
    _drop_orphans()
    _keep_steps_that_format_1_wrote()
    _refuse_older_writers()
    _put_counters_side_by_side()
    _add(
        "source",
        _flag("host_is_named", default=True),
        _flag("trains", default=False),
        _flag("replays_graphs", default=False),
    )
    _add("slice", sa.Column("path_id", sa.Integer()))
    _add("code_path", *_optional(sa.Integer(), "path_id", "function_is_caller"))
    _add("step", *_optional(INT64, "samples", "tokens", "compile_ns", "cycle"))
    _add("step_breakdown", *_optional(INT64, "cycle"))
    _add("op_cost", *_optional(INT64, "steady_matrix_ns"))
    _add(
        "collective",
        sa.Column("group_key", sa.Text()),
        sa.Column("peer", sa.Integer()),
        sa.Column("sends", sa.Boolean()),
    )
    _add("op_step", *_optional(INT64, "nested_ns"))
    _add("work", *_optional(sa.Double(), "samples", "tokens", "input_tokens", "passes"))
    for table in ("frame", "culprit"):
        _add(table, *_optional(sa.Text(), "line_kind", "function_class"))
        op.execute(f"UPDATE {table} SET line_kind = 'defined' WHERE line IS NOT NULL")
    _add("frame", *_optional(sa.Text(), "line_key", "fused_from"))
    _create(
        "compilation",
        sa.Column("step", INT64),
        sa.Column("counted", sa.Boolean(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("start_ns", INT64, nullable=False),
        sa.Column("dur_ns", INT64, nullable=False),
        *_optional(sa.Text(), "region", "function", "file"),
        sa.Column("line", INT64),
    )
    _create("compiled_call", *_required(sa.Text(), "graph", "name", "stacks"))
    _create(
        "graph_break",
        *_required(sa.Text(), "function", "file"),
        sa.Column("line", INT64),
        *_required(sa.Text(), "reason"),
    )
    _create("captured_graph", *_required(sa.Text(), "graph"))
    op.execute("UPDATE store_format SET version = 3, oldest_client = 3")


def _drop_orphans() -> None:
    """In 0.2, a prune or a delete beside a rebuild could leave events behind."""
    connection = op.get_bind()
    keeping = set(connection.execute(sa.text("SELECT id FROM source WHERE has_events")).scalars())
    for table in _EVENT_TABLES:
        # From each source to the next by the table's key, which reads no events.
        following, source_id = sa.text(f"SELECT min(source_id) FROM {table} WHERE source_id > :id"), -1
        while (source_id := connection.execute(following, {"id": source_id}).scalar_one()) is not None:
            if source_id not in keeping:
                connection.execute(sa.text(f"DELETE FROM {table} WHERE source_id = :id"), {"id": source_id})


def _keep_steps_that_format_1_wrote() -> None:
    """A 0.1 that was running during the upgrade to format 2 went on writing, without what a rebuild starts from."""
    written_late = (
        "source_id IN (SELECT s.id FROM source s JOIN step t ON t.source_id = s.id "
        "WHERE s.rollup_version = 1 AND t.counted AND NOT t.steady)"
    )
    op.execute(
        f"INSERT INTO stated_step (source_id, {_STEP_TIMES}, partial) "
        f"SELECT source_id, {_STEP_TIMES}, status = 'partial' AND start_ns IS NULL FROM step WHERE {written_late}"
    )
    op.execute(
        "UPDATE op_stat SET stated = TRUE WHERE p50_ns IS NULL AND NOT stated "
        "AND source_id IN (SELECT id FROM source WHERE rollup_version = 1)"
    )


def _refuse_older_writers() -> None:
    """0.1 looks at the format only when it connects. It cannot fill a column that it does not know."""
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    last_id = "SELECT max(seq) FROM sqlite_sequence WHERE name = 'source'"
    last_source_id = op.get_bind().execute(sa.text(last_id)).scalar() if is_sqlite else None
    for table in ("source", "open_ingest"):
        _add(table, sa.Column("format_version", sa.Integer(), nullable=False, server_default="2"))
        with op.batch_alter_table(table, table_kwargs={"sqlite_autoincrement": table == "source"}) as altered:
            altered.alter_column("format_version", server_default=None)
    if last_source_id:
        # SQLite copied the table, and would else give the ids of deleted sources again.
        op.execute("DELETE FROM sqlite_sequence WHERE name = 'source'")
        op.execute(f"INSERT INTO sqlite_sequence VALUES ('source', {last_source_id})")


def _put_counters_side_by_side() -> None:
    """Format 2 has a row for each counter of each kernel."""
    op.create_table(
        "kernel_counters",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("counter_row", INT64, nullable=False),
        sa.Column("first_counter", sa.Integer(), nullable=False),
        sa.Column("measured", INT64, nullable=False),
        *_optional(sa.Double(), *(f"value_{place}" for place in range(32))),
        sa.PrimaryKeyConstraint("source_id", "counter_row", "first_counter", name="pk_kernel_counters"),
        postgresql_partition_by="RANGE (source_id)",
        sqlite_with_rowid=False,
    )
    connection = op.get_bind()
    context.config.attributes["backend"].add_partitions(connection, ["kernel_counters"])
    values = ", ".join(f"max(CASE WHEN counter_id % 32 = {place} THEN value END)" for place in range(32))
    of_source = sa.text(
        "INSERT INTO kernel_counters SELECT source_id, counter_row, counter_id / 32 * 32, "
        f"sum(CAST(1 AS BIGINT) << (counter_id % 32)), {values} "
        "FROM kernel_counter WHERE source_id = :id GROUP BY 1, 2, 3"
    )
    for source_id in connection.execute(sa.text("SELECT DISTINCT source_id FROM counter_name")).scalars().all():
        connection.execute(of_source, {"id": source_id})
    op.drop_table("kernel_counter")


def _add(table: str, *columns: sa.Column[Any]) -> None:
    for column in columns:
        op.add_column(table, column)


def _create(table: str, *columns: sa.Column[Any]) -> None:
    """A table of numbered rows that belong to a source."""
    op.create_table(
        table,
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        *columns,
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=f"fk_{table}_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "seq", name=f"pk_{table}"),
        sqlite_with_rowid=False,
    )


def _required(of_type: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, of_type, nullable=False) for name in names]


def _optional(of_type: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, of_type) for name in names]


def _flag(name: str, *, default: bool) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.true() if default else sa.false())
