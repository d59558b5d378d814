"""Format 1 kept what the roll-up made of a reader's records, and not the records. This tells them from the result."""

import sqlalchemy as sa

_TIMES = "step, start_ns, dur_ns, iteration_interval_ns, fp_and_bp_ns, tail_ns"
_STEP_ON_EACH_SLICE = "('torch_npu.kernels', 'msprof.kernels', 'gaudi.synapse', 'tensorflow.events')"
_WITH_KERNEL_TABLE = "('torch_npu.trace', 'torch_npu.kernels', 'msprof.timeline', 'msprof.kernels')"
_BORROWING_STEPS = "('ascend.hwts', 'ascend.hwts_text', 'ascend.aicpu', 'mindspore.tasks', 'mindspore.aicpu')"
_OWN_STEP_TABLE = "('ascend.training_trace', 'mindspore.step_trace', 'msprof.step_trace')"
_OP = "FROM op o WHERE o.source_id = site.source_id AND o.id = site.op_id"
_OP_STAT = "FROM op_stat t WHERE t.source_id = site.source_id AND t.op_id = site.op_id"


def _of_format(formats: str) -> str:
    return f"source_id IN (SELECT id FROM source WHERE format IN {formats})"


# Only a trace that profdb exported has steps without a start.
_EXPORTED = f"source_id IN (SELECT source_id FROM step WHERE start_ns IS NULL) AND NOT {_of_format(_OWN_STEP_TABLE)}"
_FROM_KERNEL_TABLE = f"{_of_format(_WITH_KERNEL_TABLE)} AND category = 'kernel'"
_BY_NAME = "('chrome', 'nsys.sqlite', 'tensorflow.xplane', 'torch_npu.trace', 'msprof.timeline', 'gaudi.synapse')"
_STATEMENTS = [
    "UPDATE op_stat SET stated = TRUE WHERE p50_ns IS NULL",
    "UPDATE site SET probe = TRUE WHERE category = 'async_npu' AND phase = 's'",
    f"UPDATE site SET summed = FALSE WHERE slices > 0 AND NOT EXISTS (SELECT 1 {_OP_STAT}) AND total_ns > 0",
    f"UPDATE site SET role = (SELECT o.role {_OP}) "
    f"WHERE {_FROM_KERNEL_TABLE} OR {_EXPORTED} OR NOT {_of_format(_BY_NAME)} OR (SELECT o.kind {_OP}) = 'xla_op'",
    f"UPDATE site SET role = NULL WHERE role = 'compute' AND (SELECT o.kind {_OP}) IN ('kernel', 'aicore')",
    f"UPDATE site SET states_step = TRUE WHERE {_of_format(_STEP_ON_EACH_SLICE)} OR {_FROM_KERNEL_TABLE} "
    f"OR {_EXPORTED} OR NOT ({_of_format(_BY_NAME)} OR {_of_format(_BORROWING_STEPS)} "
    "OR source_id IN (SELECT id FROM source WHERE format = 'mindspore.timeline'))",
    f"INSERT INTO stated_step (source_id, {_TIMES}, partial) "
    f"SELECT source_id, {_TIMES}, status = 'partial' AND start_ns IS NULL FROM step "
    f"WHERE NOT {_of_format(_STEP_ON_EACH_SLICE)}",
    f"UPDATE source SET owns_steps = FALSE WHERE format IN {_BORROWING_STEPS} OR id IN "
    "(SELECT source_id FROM step_breakdown WHERE step IS NOT NULL EXCEPT SELECT source_id FROM step)",
    "UPDATE source SET shares_steps = TRUE WHERE format = 'msprof.timeline' AND EXISTS (SELECT 1 FROM source o "
    "WHERE o.run_id = source.run_id AND o.rank = source.rank AND o.format = source.format AND o.id <> source.id)",
]
# A site marks steps if each of its slices is exactly a step.
_MARKS = """
SELECT t.source_id, t.site_id, min(s.step), count(*) FROM step s
JOIN slice t ON t.source_id = s.source_id AND t.start_ns = s.start_ns AND t.dur_ns = s.dur_ns
JOIN site c ON c.source_id = t.source_id AND c.id = t.site_id
JOIN op o ON o.source_id = c.source_id AND o.id = c.op_id
WHERE s.source_id = :source AND o.role IS NULL AND o.kind <> 'gpu_user_annotation' AND NOT c.states_step
GROUP BY t.source_id, t.site_id, c.slices HAVING count(*) = c.slices"""
# The step trace beside it is the one whose steps are those that its slices fell into.
_LENDER = """
SELECT o.id FROM source s JOIN source o ON o.run_id = s.run_id AND o.rank = s.rank AND o.id <> s.id
JOIN step t ON t.source_id = o.id
JOIN step_breakdown b ON b.source_id = s.id AND b.step = t.step AND coalesce(b.dur_ns, -1) = coalesce(t.dur_ns, -1)
WHERE s.id = :source GROUP BY o.id ORDER BY count(*) DESC, o.id LIMIT 1"""


def recover(connection: sa.Connection) -> None:
    def run(sql: str, **values: int | None) -> sa.CursorResult[*tuple[int, ...]]:
        return connection.execute(sa.text(sql), values)

    for statement in _STATEMENTS:
        run(statement)
    for (source_id,) in run("SELECT id FROM source WHERE has_events AND slices > 0 AND owns_steps").all():
        for _, site_id, step, count in run(_MARKS, source=source_id).all():
            marked = "UPDATE site SET marks_step = TRUE, step = :step WHERE source_id = :source AND id = :site"
            run(marked, source=source_id, site=site_id, step=step if count == 1 else None)
    for (source_id,) in run("SELECT id FROM source WHERE NOT owns_steps").all():
        borrowed = f"INSERT INTO stated_step (source_id, {_TIMES}, partial) SELECT :source, {_TIMES}, FALSE FROM step"
        run(f"{borrowed} WHERE source_id = ({_LENDER})", source=source_id)
