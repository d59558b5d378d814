"""Format 1: the first tables."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None

INT64 = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
JSON_TEXT = sa.Text().with_variant(JSONB(), "postgresql")


def upgrade() -> None:
    op.create_table(
        "arg_set",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("args", JSON_TEXT, nullable=False),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_arg_set")),
        postgresql_partition_by="RANGE (source_id)",
        sqlite_with_rowid=False,
    )
    op.create_table(
        "counter_sample",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("ts_ns", INT64, nullable=False),
        sa.Column("site_id", sa.Integer(), nullable=False),
        sa.Column("value", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_counter_sample")),
        postgresql_partition_by="RANGE (source_id)",
        sqlite_with_rowid=False,
    )
    op.create_table(
        "figure_row",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("figures", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_figure_row")),
        postgresql_partition_by="RANGE (source_id)",
        sqlite_with_rowid=False,
    )
    op.create_table(
        "flow_point",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("ts_ns", INT64, nullable=False),
        sa.Column("flow_id", INT64, nullable=True),
        sa.Column("site_id", sa.Integer(), nullable=False),
        sa.Column("arg_set", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_flow_point")),
        postgresql_partition_by="RANGE (source_id)",
        sqlite_with_rowid=False,
    )
    op.create_table(
        "instant",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("ts_ns", INT64, nullable=False),
        sa.Column("site_id", sa.Integer(), nullable=False),
        sa.Column("arg_set", sa.Integer(), nullable=True),
        sa.Column("event_index", INT64, nullable=True),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_instant")),
        postgresql_partition_by="RANGE (source_id)",
        sqlite_with_rowid=False,
    )
    op.create_table(
        "launch",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("launch_seq", sa.Integer(), nullable=True),
        sa.Column("operator_seq", sa.Integer(), nullable=True),
        sa.Column("op_id", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_launch")),
        postgresql_partition_by="RANGE (source_id)",
        sqlite_with_rowid=False,
    )
    op.create_table(
        "longest_slice",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("start_ns", INT64, nullable=False),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_longest_slice")),
        postgresql_partition_by="RANGE (source_id)",
        sqlite_with_rowid=False,
    )
    op.create_table(
        "run",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("uuid", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("workload", sa.Text(), nullable=True),
        sa.Column("commit_sha", sa.Text(), nullable=True),
        sa.Column("command", sa.Text(), nullable=True),
        sa.Column("origin", sa.Text(), nullable=True),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("start_given", sa.Boolean(), nullable=False),
        sa.Column("ingested_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expected_ranks", sa.Integer(), nullable=True),
        sa.Column("pinned", sa.Boolean(), nullable=False),
        sa.Column("excluded", sa.Boolean(), nullable=False),
        sa.Column("pruned_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_run")),
        sa.UniqueConstraint("name", name=op.f("uq_run_name")),
        sa.UniqueConstraint("uuid", name=op.f("uq_run_uuid")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_run_workload_started_at"), "run", ["workload", "started_at"], unique=False)
    op.create_table(
        "slice",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("start_ns", INT64, nullable=False),
        sa.Column("dur_ns", INT64, nullable=True),
        sa.Column("site_id", sa.Integer(), nullable=False),
        sa.Column("arg_set", sa.Integer(), nullable=True),
        sa.Column("step", INT64, nullable=True),
        sa.Column("correlation", INT64, nullable=True),
        sa.Column("external_id", INT64, nullable=True),
        sa.Column("event_index", INT64, nullable=True),
        sa.Column("sequence_number", INT64, nullable=True),
        sa.Column("python_id", INT64, nullable=True),
        sa.Column("python_parent_id", INT64, nullable=True),
        sa.Column("figures", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("source_id", "start_ns", "seq", name=op.f("pk_slice")),
        postgresql_partition_by="RANGE (source_id)",
        sqlite_with_rowid=False,
    )
    op.create_table(
        "store_format",
        sa.Column("version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("oldest_client", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("version", name=op.f("pk_store_format")),
    )
    op.create_table(
        "open_ingest",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["run.id"], name=op.f("fk_open_ingest_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "key", name=op.f("pk_open_ingest")),
    )
    op.create_table(
        "run_label",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["run.id"], name=op.f("fk_run_label_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "key", name=op.f("pk_run_label")),
    )
    op.create_table(
        "run_metric",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["run.id"], name=op.f("fk_run_metric_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "key", name=op.f("pk_run_metric")),
    )
    op.create_table(
        "source",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("rank", INT64, nullable=True),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=True),
        sa.Column("device_model", sa.Text(), nullable=True),
        sa.Column("world_size", INT64, nullable=True),
        sa.Column("format", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("clock", sa.Text(), nullable=True),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("content_hash", sa.Text(), nullable=True),
        sa.Column("content_bytes", INT64, nullable=True),
        sa.Column("modified", sa.Double(), nullable=False),
        sa.Column("fact", sa.Text(), nullable=True),
        sa.Column("coarseness", sa.Integer(), nullable=False),
        sa.Column("size_bytes", INT64, nullable=False),
        sa.Column("cycle_khz", INT64, nullable=True),
        sa.Column("start_ns", INT64, nullable=True),
        sa.Column("end_ns", INT64, nullable=True),
        sa.Column("slices", INT64, nullable=False),
        sa.Column("counted_steps", INT64, nullable=False),
        sa.Column("has_events", sa.Boolean(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("start_in_trace", sa.Boolean(), nullable=False),
        sa.Column("ingested_at", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint(
            "status IN ('ok', 'partial', 'failed', 'skipped', 'unsupported')", name=op.f("ck_source_status")
        ),
        sa.ForeignKeyConstraint(["run_id"], ["run.id"], name=op.f("fk_source_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_source")),
        sa.UniqueConstraint("run_id", "path", "rank", "host", name=op.f("uq_source_run_id_path_rank_host")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "aicpu_task",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("serial_number", INT64, nullable=False),
        sa.Column("op_type", sa.Text(), nullable=True),
        sa.Column("total_ns", INT64, nullable=False),
        sa.Column("dispatch_ns", INT64, nullable=True),
        sa.Column("run_start_ns", INT64, nullable=True),
        sa.Column("run_end_ns", INT64, nullable=True),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_aicpu_task_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_aicpu_task")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "communication",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("step", INT64, nullable=True),
        sa.Column("is_average", sa.Boolean(), nullable=False),
        sa.Column("op_name", sa.Text(), nullable=True),
        sa.Column("transfer_ns", INT64, nullable=True),
        sa.Column("wait_ns", INT64, nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_communication_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_communication")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "cpu_sample",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("op_id", INT64, nullable=True),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("sample", INT64, nullable=False),
        sa.Column("ts_ns", INT64, nullable=True),
        sa.Column("value", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_cpu_sample_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_cpu_sample")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "figure_name",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("names", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_figure_name_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_figure_name")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "flops",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("mflops", sa.Double(), nullable=True),
        sa.Column("gflops_per_s", sa.Double(), nullable=True),
        sa.Column("utilization_percent", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_flops_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_flops")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "gpu_activity",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("type", sa.Text(), nullable=True),
        sa.Column("op_name", sa.Text(), nullable=True),
        sa.Column("stream_id", sa.Text(), nullable=True),
        sa.Column("block_dim", sa.Text(), nullable=True),
        sa.Column("grid_dim", sa.Text(), nullable=True),
        sa.Column("calls", INT64, nullable=False),
        sa.Column("total_ns", sa.Double(), nullable=False),
        sa.Column("avg_ns", sa.Double(), nullable=True),
        sa.Column("max_ns", sa.Double(), nullable=True),
        sa.Column("min_ns", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_gpu_activity_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_gpu_activity")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "graph_op",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("graph", sa.Text(), nullable=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("op_type", sa.Text(), nullable=True),
        sa.Column("stream_id", INT64, nullable=True),
        sa.Column("task_id", INT64, nullable=True),
        sa.Column("block_dim", INT64, nullable=True),
        sa.Column("op_info", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_graph_op_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_graph_op")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "ipu_event",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("step", INT64, nullable=True),
        sa.Column("ordinal", INT64, nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("ts_ns", INT64, nullable=False),
        sa.Column("module", sa.Text(), nullable=True),
        sa.Column("dur_ns", INT64, nullable=True),
        sa.Column("report", sa.Text(), nullable=True),
        sa.Column("record", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_ipu_event_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_ipu_event")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "ipu_tensor",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("event_seq", INT64, nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("size_bytes", INT64, nullable=True),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_ipu_tensor_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_ipu_tensor")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "link",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("step", INT64, nullable=True),
        sa.Column("is_average", sa.Boolean(), nullable=False),
        sa.Column("op_name", sa.Text(), nullable=True),
        sa.Column("src_rank", INT64, nullable=True),
        sa.Column("dst_rank", INT64, nullable=True),
        sa.Column("link_type", sa.Text(), nullable=False),
        sa.Column("dur_ns", INT64, nullable=True),
        sa.Column("size_bytes", sa.Double(), nullable=True),
        sa.Column("bytes_per_s", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_link_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_link")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "memory_allocation",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("op_name", sa.Text(), nullable=True),
        sa.Column("size_bytes", INT64, nullable=True),
        sa.Column("allocated_ns", INT64, nullable=True),
        sa.Column("released_ns", INT64, nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_memory_allocation_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_memory_allocation")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "memory_graph",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("graph_id", INT64, nullable=False),
        sa.Column("static_bytes", INT64, nullable=True),
        sa.Column("fp_start", INT64, nullable=True),
        sa.Column("bp_end", INT64, nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_memory_graph_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_memory_graph")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "memory_node",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("graph_id", INT64, nullable=False),
        sa.Column("position", INT64, nullable=False),
        sa.Column("node_id", INT64, nullable=True),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("full_name", sa.Text(), nullable=True),
        sa.Column("allocations", INT64, nullable=True),
        sa.Column("size_bytes", INT64, nullable=True),
        sa.Column("change_bytes", INT64, nullable=True),
        sa.Column("used_bytes", INT64, nullable=True),
        sa.Column("inputs", sa.Text(), nullable=True),
        sa.Column("outputs", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_memory_node_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_memory_node")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "memory_sample",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("component", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=True),
        sa.Column("ts_ns", INT64, nullable=False),
        sa.Column("allocated_bytes", INT64, nullable=True),
        sa.Column("reserved_bytes", INT64, nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_memory_sample_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_memory_sample")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "memory_summary",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("capacity_bytes", INT64, nullable=True),
        sa.Column("peak_bytes", INT64, nullable=True),
        sa.Column("static_bytes", INT64, nullable=True),
        sa.Column("allocations", INT64, nullable=True),
        sa.Column("deallocations", INT64, nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_memory_summary_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_memory_summary")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "memory_tensor",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("graph_id", INT64, nullable=False),
        sa.Column("first_position", INT64, nullable=False),
        sa.Column("last_position", INT64, nullable=False),
        sa.Column("tensor_id", INT64, nullable=True),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("size_bytes", INT64, nullable=True),
        sa.Column("type", sa.Text(), nullable=True),
        sa.Column("shape", sa.Text(), nullable=True),
        sa.Column("format", sa.Text(), nullable=True),
        sa.Column("data_type", sa.Text(), nullable=True),
        sa.Column("life_long", sa.Text(), nullable=True),
        sa.Column("life_start", INT64, nullable=True),
        sa.Column("life_end", INT64, nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_memory_tensor_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_memory_tensor")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "op",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("op_key", sa.Text(), nullable=True),
        sa.Column("op_type", sa.Text(), nullable=True),
        sa.Column("role", sa.Text(), nullable=True),
        sa.Column("short_name", sa.Text(), nullable=True),
        sa.Column("subgraph", sa.Text(), nullable=True),
        sa.Column("op_info", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_op_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "id", name=op.f("pk_op")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "op_detail",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("side", sa.Text(), nullable=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("short_name", sa.Text(), nullable=True),
        sa.Column("op_type", sa.Text(), nullable=True),
        sa.Column("subgraph", sa.Text(), nullable=True),
        sa.Column("calls", INT64, nullable=False),
        sa.Column("total_ns", sa.Double(), nullable=False),
        sa.Column("avg_ns", sa.Double(), nullable=True),
        sa.Column("share", sa.Double(), nullable=True),
        sa.Column("activity_ns", sa.Double(), nullable=True),
        sa.Column("activity_calls", INT64, nullable=True),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_op_detail_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_op_detail")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "op_stat",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("op_id", sa.Integer(), nullable=False),
        sa.Column("calls", INT64, nullable=True),
        sa.Column("total_ns", INT64, nullable=True),
        sa.Column("self_ns", INT64, nullable=True),
        sa.Column("avg_ns", sa.Double(), nullable=True),
        sa.Column("min_ns", INT64, nullable=True),
        sa.Column("max_ns", INT64, nullable=True),
        sa.Column("p50_ns", INT64, nullable=True),
        sa.Column("p95_ns", INT64, nullable=True),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_op_stat_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "op_id", name=op.f("pk_op_stat")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "op_step",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("step", INT64, nullable=True),
        sa.Column("counted", sa.Integer(), nullable=False),
        sa.Column("op_id", sa.Integer(), nullable=False),
        sa.Column("launched_by_op_id", sa.Integer(), nullable=True),
        sa.Column("calls", INT64, nullable=False),
        sa.Column("total_ns", INT64, nullable=False),
        sa.Column("self_ns", INT64, nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_op_step_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "op_id", "seq", name=op.f("pk_op_step")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "op_type_stat",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("op_type", sa.Text(), nullable=False),
        sa.Column("calls", INT64, nullable=True),
        sa.Column("calls_per_step", INT64, nullable=True),
        sa.Column("total_ns", sa.Double(), nullable=True),
        sa.Column("avg_ns", sa.Double(), nullable=True),
        sa.Column("share", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_op_type_stat_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_op_type_stat")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "pipeline_op",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("op_id", INT64, nullable=False),
        sa.Column("op_type", sa.Text(), nullable=True),
        sa.Column("num_workers", INT64, nullable=True),
        sa.Column("parent_id", INT64, nullable=True),
        sa.Column("children_id", sa.Text(), nullable=True),
        sa.Column("queue_sizes", sa.Text(), nullable=True),
        sa.Column("queue_average_size", sa.Double(), nullable=True),
        sa.Column("queue_capacity", INT64, nullable=True),
        sa.Column("sample_interval_ms", INT64, nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_pipeline_op_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_pipeline_op")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "problem",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("severity", sa.Text(), nullable=False),
        sa.Column("count", INT64, nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.CheckConstraint("severity IN ('info', 'warning', 'error')", name=op.f("ck_problem_severity")),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_problem_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "code", name=op.f("pk_problem")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "queue_sample",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("op_id", INT64, nullable=True),
        sa.Column("step", INT64, nullable=True),
        sa.Column("ts_ns", INT64, nullable=True),
        sa.Column("size", INT64, nullable=True),
        sa.Column("capacity", INT64, nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_queue_sample_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_queue_sample")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "queue_time",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("step", INT64, nullable=False),
        sa.Column("phase", sa.Text(), nullable=False),
        sa.Column("dur_ns", INT64, nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_queue_time_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_queue_time")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "setting",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_setting_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "key", name=op.f("pk_setting")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "step",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("step", INT64, nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("counted", sa.Boolean(), nullable=False),
        sa.Column("start_ns", INT64, nullable=True),
        sa.Column("dur_ns", INT64, nullable=True),
        sa.Column("iteration_interval_ns", INT64, nullable=True),
        sa.Column("fp_and_bp_ns", INT64, nullable=True),
        sa.Column("tail_ns", INT64, nullable=True),
        sa.CheckConstraint("status IN ('ok', 'warmup', 'partial')", name=op.f("ck_step_status")),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_step_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "step", name=op.f("pk_step")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "step_average",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("start_ns", INT64, nullable=True),
        sa.Column("dur_ns", INT64, nullable=True),
        sa.Column("iteration_interval_ns", INT64, nullable=True),
        sa.Column("fp_and_bp_ns", INT64, nullable=True),
        sa.Column("tail_ns", INT64, nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_step_average_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_step_average")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "step_breakdown",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("step", INT64, nullable=True),
        sa.Column("status", sa.Text(), nullable=True),
        sa.Column("counted", sa.Boolean(), nullable=False),
        sa.Column("dur_ns", INT64, nullable=True),
        sa.Column("devices", INT64, nullable=False),
        sa.Column("span_ns", INT64, nullable=True),
        sa.Column("compute_ns", INT64, nullable=True),
        sa.Column("communication_ns", INT64, nullable=True),
        sa.Column("exposed_communication_ns", INT64, nullable=True),
        sa.Column("memory_ns", INT64, nullable=True),
        sa.Column("idle_ns", INT64, nullable=True),
        sa.Column("input_wait_ns", INT64, nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_step_breakdown_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_step_breakdown")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "step_collective",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("step", INT64, nullable=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("stream_id", INT64, nullable=True),
        sa.Column("start_ns", INT64, nullable=False),
        sa.Column("dur_ns", INT64, nullable=False),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_step_collective_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_step_collective")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "step_stage",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("step", INT64, nullable=True),
        sa.Column("computation_ns", INT64, nullable=True),
        sa.Column("communication_alone_ns", INT64, nullable=True),
        sa.Column("stage_ns", INT64, nullable=True),
        sa.Column("receive_alone_ns", INT64, nullable=True),
        sa.Column("collective_alone_ns", INT64, nullable=True),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_step_stage_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_step_stage")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tensor_stat",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("seq", INT64, nullable=False),
        sa.Column("ts_ns", INT64, nullable=True),
        sa.Column("graph", sa.Text(), nullable=True),
        sa.Column("op_name", sa.Text(), nullable=False),
        sa.Column("op_type", sa.Text(), nullable=True),
        sa.Column("output_slot", sa.Integer(), nullable=False),
        sa.Column("mode", sa.Text(), nullable=False),
        sa.Column("dtype", sa.Text(), nullable=True),
        sa.Column("shape", sa.Text(), nullable=True),
        sa.Column("element_count", INT64, nullable=True),
        sa.Column("nan_count", INT64, nullable=True),
        sa.Column("inf_count", INT64, nullable=True),
        sa.Column("finite", sa.Boolean(), nullable=True),
        sa.Column("min_value", sa.Double(), nullable=True),
        sa.Column("max_value", sa.Double(), nullable=True),
        sa.Column("mean_value", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["source.id"], name=op.f("fk_tensor_stat_source_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "seq", name=op.f("pk_tensor_stat")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "track",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("pid", sa.Text(), nullable=False),
        sa.Column("tid", sa.Text(), nullable=False),
        sa.Column("process", sa.Text(), nullable=False),
        sa.Column("thread", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_track_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "id", name=op.f("pk_track")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "site",
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("track_id", sa.Integer(), nullable=False),
        sa.Column("op_id", sa.Integer(), nullable=False),
        sa.Column("category", sa.Text(), nullable=True),
        sa.Column("shapes", sa.Text(), nullable=True),
        sa.Column("phase", sa.Text(), nullable=True),
        sa.Column("hwts_stream_id", INT64, nullable=True),
        sa.Column("hwts_task_id", INT64, nullable=True),
        sa.Column("slices", INT64, nullable=False),
        sa.Column("total_ns", INT64, nullable=False),
        sa.ForeignKeyConstraint(["source_id", "op_id"], ["op.source_id", "op.id"], name="fk_site_op"),
        sa.ForeignKeyConstraint(["source_id", "track_id"], ["track.source_id", "track.id"], name="fk_site_track"),
        sa.ForeignKeyConstraint(["source_id"], ["source.id"], name=op.f("fk_site_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "id", name=op.f("pk_site")),
        sqlite_with_rowid=False,
    )
    op.create_index(op.f("ix_site_source_id_op_id"), "site", ["source_id", "op_id"], unique=False)
    op.execute("DELETE FROM store_format")
    op.execute("INSERT INTO store_format (version, oldest_client) VALUES (1, 1)")
