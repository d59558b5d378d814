"""Views of what is summed while loading. `prune` keeps all of them."""

from profdb.db.tables import events, rollups
from profdb.db.views.definition import RANK, RUN, SOURCE_ID, SOURCES, Field, View, fact_view, plain_view, stored

_OP = "THEN JOIN op o ON o.source_id = t.source_id AND o.id = t.op_id\n"
_OP_KEY = Field(
    "op_key", "coalesce(o.op_key, o.name)", "text", "The name without the parts that change between builds."
)

VIEWS = [
    plain_view("v_step", "A training step; never a file's average row.", rollups.step),
    plain_view("v_step_average", "The average row of a step trace file.", rollups.step_average),
    plain_view(
        "v_step_breakdown",
        "A step that a source's slices cover, and where the device's time went. Overlapping work counts once.",
        rollups.step_breakdown,
    ),
    fact_view(
        "v_op_stat",
        "An operator in a capture. A figure is NULL where the source cannot tell it.",
        rollups.op_stat,
        [
            *stored("o", events.op, "kind", "name", "op_type"),
            *stored("t", rollups.op_stat, "calls", "total_ns", "avg_ns", "min_ns", "max_ns", "p50_ns", "p95_ns"),
            *stored("t", rollups.op_stat, "self_ns"),
            _OP_KEY,
            *stored("o", events.op, "role"),
        ],
        _OP,
        key=("kind", "name"),
    ),
    fact_view(
        "v_op_step",
        "An operator in a step.",
        rollups.op_step,
        [
            *stored("t", rollups.op_step, "step"),
            *stored("o", events.op, "kind"),
            _OP_KEY,
            Field("launched_by", "coalesce(b.op_key, b.name)", "text", "The key of the operator that launched it."),
            *stored("t", rollups.op_step, "calls", "total_ns", "self_ns"),
            *stored("o", events.op, "role"),
            Field("counted", "t.counted = 1", "boolean", rollups.op_step.c.counted.doc or ""),
            *stored("t", rollups.op_step, "seq"),
        ],
        _OP + "LEFT JOIN op b ON b.source_id = t.source_id AND b.id = t.launched_by_op_id",
    ),
    View(
        "v_op_shape",
        "An operator with one set of input shapes.",
        (
            RUN,
            RANK,
            *stored("o", events.op, "kind", "name"),
            _OP_KEY,
            *stored("c", events.site, "shapes"),
            Field("calls", "CAST(sum(c.slices) AS BIGINT)", "integer", "How often it ran with them."),
            Field("total_ns", "CAST(sum(c.total_ns) AS BIGINT)", "integer", "The sum of those calls."),
            SOURCE_ID,
        ),
        f"{SOURCES}\nTHEN JOIN site c ON c.source_id = s.id\n"
        "THEN JOIN op o ON o.source_id = c.source_id AND o.id = c.op_id\n"
        "WHERE c.shapes IS NOT NULL\nGROUP BY r.name, s.rank, s.id, o.kind, o.name, o.op_key, c.shapes",
        ("rank", "source_id", "kind", "name", "shapes"),
    ),
]
