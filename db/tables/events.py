"""Events, and the dictionaries that they point into.

Every id counts within its source, so writers share no counter and a source is copied or deleted without
touching another. Event tables have no foreign keys and no second index: both would cost more than the load.
"""

from typing import Any

import sqlalchemy as sa

from profdb.db.tables.runs import metadata, source_table
from profdb.db.types import binary, integer, json_text, real, small_integer, text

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

op = source_table(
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
site = source_table(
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
    sa.ForeignKeyConstraint(["source_id", "track_id"], ["track.source_id", "track.id"], name="fk_site_track"),
    sa.ForeignKeyConstraint(["source_id", "op_id"], ["op.source_id", "op.id"], name="fk_site_op"),
    sa.Index(None, "source_id", "op_id"),
    key=("id",),
)

EVENT_TABLES: list[sa.Table] = []
"""The tables that `prune` empties. On PostgreSQL they are partitioned by groups of sources."""


def _event_table(name: str, *columns: Any, key: tuple[str, ...] = ("seq",), wide: bool = False) -> sa.Table:
    table = sa.Table(
        name,
        metadata,
        small_integer("source_id", required=True),
        small_integer("seq", "Position in the source, from 0.", required=True),
        *columns,
        sa.PrimaryKeyConstraint("source_id", *key),
        # Without a rowid, SQLite copies whole rows into the inner pages of the tree.
        sqlite_with_rowid=wide,
        postgresql_partition_by="RANGE (source_id)",
    )
    EVENT_TABLES.append(table)
    return table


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
    integer("figures", "Where the kernel's counters are in `figure_row`."),
    key=("start_ns", "seq"),
)

# Hardware counters differ by the profiler's settings, and a row for each would be thirty times the kernels.
figure_name = source_table("figure_name", text("name", required=True))
figure_row = _event_table(
    "figure_row", binary("figures", "Kernel by kernel, as `db/figures.py` packs them.", required=True), wide=True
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
