"""What is summed while loading, so that search, comparison and history never scan events."""

import sqlalchemy as sa

from profdb.db.tables.runs import source_table
from profdb.db.types import boolean, integer, real, small_integer, text

_STATUS = "`ok`, `warmup` (the first of several) or `partial` (cut off)."
_COUNTED = "Whether statistics use it: the `ok` steps, else the warm-up, else the partial ones, else the whole capture."


def _step_times() -> list[sa.Column[int]]:
    return [
        integer("start_ns", "When the step began."),
        integer("dur_ns", "How long it took."),
        integer("iteration_interval_ns", "From the step's start to the forward pass."),
        integer("fp_and_bp_ns", "The forward and backward passes."),
        integer("tail_ns", "From the backward pass's end to the step's."),
    ]


step = source_table(
    "step",
    integer("step", "The step's number.", required=True),
    text("status", _STATUS, required=True),
    boolean("counted", _COUNTED, required=True),
    *_step_times(),
    sa.CheckConstraint("status IN ('ok', 'warmup', 'partial')", name="status"),
    key=("step",),
)

# The steps that a reader gave, as opposed to those that were found among its slices. `db rebuild` starts from them.
stated_step = source_table(
    "stated_step", integer("step", required=True), *_step_times(), boolean("partial", required=True), key=("step",)
)

step_average = source_table("step_average", *_step_times())

step_breakdown = source_table(
    "step_breakdown",
    integer("step", "The step; NULL for work outside every step."),
    text("status", _STATUS),
    boolean("counted", _COUNTED, required=True),
    integer("dur_ns", "How long the step took."),
    integer("devices", "How many devices worked. The device times are their mean.", required=True),
    integer("span_ns", "From the start of the first device work to the end of the last."),
    integer("compute_ns", "Time in which something computed."),
    integer("communication_ns", "Time in which something communicated, hidden or not."),
    integer("exposed_communication_ns", "Communication while nothing computed."),
    integer("memory_ns", "Copies and fills while nothing computed or communicated."),
    integer("idle_ns", "The rest of the span."),
    integer("input_wait_ns", "Host time inside the data loader; NULL if the source shows none."),
)

op_stat = source_table(
    "op_stat",
    small_integer("op_id", required=True),
    integer("calls", "How often it ran to its end."),
    integer("total_ns", "The sum of those calls."),
    integer("self_ns", "That sum without the slices nested in it."),
    real("avg_ns", "The mean call."),
    integer("min_ns", "The shortest call."),
    integer("max_ns", "The longest call."),
    integer("p50_ns", "The median call, by nearest rank."),
    integer("p95_ns", "The 95th percentile, by nearest rank."),
    boolean("stated", "The file has these figures, and no single calls.", required=True, server_default=sa.false()),
    key=("op_id",),
)

op_step = source_table(
    "op_step",
    integer("seq", "Position in the source, from 0.", required=True),
    integer("step", "The step; NULL for calls outside every step."),
    small_integer("counted", _COUNTED, required=True),
    small_integer("op_id", "The first operator with this key.", required=True),
    small_integer("launched_by_op_id"),
    integer("calls", "How often it ran in the step.", required=True),
    integer("total_ns", "The sum of those calls.", required=True),
    integer("self_ns", "That sum without the slices nested in it.", required=True),
    key=("op_id", "seq"),
)
