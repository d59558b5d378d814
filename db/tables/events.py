"""Events, and the dictionaries that they point into.

Every id counts within its source, so writers share no counter and a source is copied or deleted without
touching another. Event tables have no foreign keys, which would cost more than the load.
"""

from typing import Any

import sqlalchemy as sa

from profdb.db.limits import COUNTERS_PER_ROW
from profdb.db.tables.runs import ROLLED_UP, metadata, rollup_table, source_table
from profdb.db.types import boolean, integer, json_text, real, small_integer, text

track = source_table(
    "track",
    small_integer("id", required=True),
    text("pid", "The process id in the file.", required=True),
    text("tid", "The thread or stream id in the file.", required=True),
    text("process", "The process's name, else its id.", required=True),
    text("thread", "The thread's or stream's name, else its id.", required=True),
    text("device"),
    key=("id",),
)

op = rollup_table(
    "op",
    small_integer("id", required=True),
    text("kind", "profdb's word for what it is: `kernel`, `aicore`, `cpu_op`, …", required=True),
    text("name", "The name, in full.", required=True),
    text("op_key", "NULL where it equals the name."),
    text("op_type", "The operator's type, where the source tells it."),
    text("role", "`compute`, `communication` or `memory` for device work, `input` for a wait for data."),
    text("short_name", "The last part of a scoped name."),
    text("subgraph", "The first part of a scoped name."),
    text("op_info", "Inputs and outputs, as JSON."),
    key=("id",),
)

# What many events have in common: one operator, on one track, with one category and input shapes.
site = rollup_table(
    "site",
    small_integer("id", required=True),
    small_integer("track_id", required=True),
    small_integer("op_id", required=True),
    text("category", "The file's word for what it is."),
    text("shapes", "The input shapes, as the file spells them."),
    text("phase", "`s` starts a flow, `t` passes it on and `f` finishes it."),
    integer("hwts_stream_id"),
    integer("hwts_task_id"),
    integer("slices", required=True),
    integer("total_ns", required=True),
    integer("device_ns"),
    # They bound a search for the site's slices, which no index serves. NULL in a source that is stale from format 1.
    integer("first_start_ns"),
    integer("last_start_ns"),
    # What the reader said, from which `db rebuild` starts. `Site` explains each.
    text("role"),
    boolean("marks_step", required=True, server_default=sa.false()),
    integer("step"),
    boolean("probe", required=True, server_default=sa.false()),
    boolean("summed", required=True, server_default=sa.true()),
    boolean("states_step", "Its slices' steps are the reader's.", required=True, server_default=sa.false()),
    sa.ForeignKeyConstraint(["source_id", "track_id"], ["track.source_id", "track.id"], name="fk_site_track"),
    sa.ForeignKeyConstraint(["source_id", "op_id"], ["op.source_id", "op.id"], name="fk_site_op"),
    sa.Index(None, "source_id", "op_id"),
    key=("id",),
)

EVENT_TABLES: list[sa.Table] = []
"""The tables that `prune` empties. On PostgreSQL they are partitioned by groups of sources."""


def _event_table(name: str, *columns: Any, key: tuple[str, ...] = ("seq",)) -> sa.Table:
    numbered = [small_integer("seq", "Position in the source, from 0.", required=True)] if "seq" in key else []
    table = sa.Table(
        name,
        metadata,
        small_integer("source_id", required=True),
        *numbered,
        *columns,
        sa.PrimaryKeyConstraint("source_id", *key),
        sqlite_with_rowid=False,
        postgresql_partition_by="RANGE (source_id)",
    )
    EVENT_TABLES.append(table)
    return table


def slice_id(source_id: str, seq: str) -> str:
    """SQL for a slice's id in the views. The indexes are on this very expression."""
    return f"{source_id} * 4294967296 + {seq}"


own_slice_id = sa.literal_column(slice_id("source_id", "seq"), sa.BigInteger)
"""The same in a query of one table, whose rows are slices or belong to one."""

arg_set = _event_table("arg_set", json_text("args", required=True))

# Stored in time order, so the key alone answers a time window.
slice_ = _event_table(
    "slice",
    integer("start_ns", "When it began, on the source's clock.", required=True),
    integer("dur_ns", "How long it took; NULL if it never ended."),
    small_integer("site_id", required=True),
    small_integer("arg_set"),
    integer("step", "The training step. A kernel has the step that launched it."),
    integer("correlation", "Shared by a launch and the device work that it started."),
    integer("external_id", "PyTorch's `External id`."),
    integer("event_index", "PyTorch's `Ev Idx` or `Profiler Event Index`."),
    integer("sequence_number", "PyTorch's `Sequence number`."),
    integer("python_id", "PyTorch's `Python id`."),
    integer("python_parent_id", "PyTorch's `Python parent id`."),
    integer("counter_row", "The kernel's rows in `kernel_counters`."),
    small_integer("parent_seq"),
    small_integer("depth", "How many ancestors it has. NULL in a source that is stale from format 1."),
    small_integer("path_id", "Its code path, as in `v_code_path`. NULL in a source that is stale from format 2."),
    sa.Index("ix_slice_id", sa.text(f"({slice_id('source_id', 'seq')})")),
    sa.Index(
        "ix_slice_parent_id",
        sa.text(f"({slice_id('source_id', 'parent_seq')})"),
        sqlite_where=sa.text(f"{slice_id('source_id', 'parent_seq')} IS NOT NULL"),
        postgresql_where=sa.text(f"{slice_id('source_id', 'parent_seq')} IS NOT NULL"),
    ),
    key=("start_ns", "seq"),
)

# Which hardware counters there are depends on the profiler's settings, so the columns are numbered. The counter whose
# `seq` in `counter_name` is 35 is `value_3` in the row with `first_counter` 32.
counter_name = source_table("counter_name", text("name", required=True))
kernel_counters = _event_table(
    "kernel_counters",
    integer("counter_row", required=True),
    small_integer("first_counter", required=True),
    integer("measured", "Bit n is set if the kernel has the counter of `value_n`, also as N/A.", required=True),
    *(real(f"value_{place}") for place in range(COUNTERS_PER_ROW)),
    key=("counter_row", "first_counter"),
)

# `seq` is that of the device's slice.
launch = _event_table(
    "launch",
    small_integer("launch_seq", "The `seq` of the runtime call that launched it."),
    small_integer("operator_seq", "The `seq` of the operator that made that call."),
    small_integer("op_id"),
)

instant = _event_table(
    "instant",
    integer("ts_ns", "When it happened.", required=True),
    small_integer("site_id", required=True),
    small_integer("arg_set"),
    integer("event_index", "PyTorch's `Ev Idx`."),
)

counter_sample = _event_table(
    "counter_sample",
    integer("ts_ns", "When it was sampled.", required=True),
    small_integer("site_id", required=True),
    real("value", "The value; NULL for NaN."),
)

flow_point = _event_table(
    "flow_point",
    integer("ts_ns", "When the flow touches this track.", required=True),
    integer("flow_id", "Shared by the points of a flow. An id that is no integer is stored as a negative hash."),
    small_integer("site_id", required=True),
    small_integer("arg_set"),
)

# A few hundred consecutive slices on one track, with the longest of them: what a zoomed-out timeline draws.
slice_block = _event_table(
    "slice_block",
    small_integer("track_id", required=True),
    small_integer("slices", required=True),
    *(integer(name, required=True) for name in ("start_ns", "last_start_ns", "end_ns")),
    *(integer(f"top_{name}", required=True) for name in ("seq", "site_id", "start_ns", "dur_ns")),
)

# The longest slices of each kind, which saves an index on every slice's duration.
longest_slice = _event_table("longest_slice", integer("start_ns", required=True))

ROLLED_UP.extend([slice_, launch, slice_block, longest_slice])
