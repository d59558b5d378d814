"""What kinds of data a run has, without reading them."""

from dataclasses import dataclass

import sqlalchemy as sa

from profdb.db.tables import code, details, efficiency, events, rollups
from profdb.queries.analyses.overhead import unprofiled_step
from profdb.queries.scope import SOURCE, Scope

_TABLES = {
    "steps": (rollups.step,),
    "operators": (rollups.op_stat,),
    "idle": (efficiency.idle, details.queue_sample, details.pipeline_op, details.cpu_sample),
    "code": (code.code_path,),
    "roofline": (efficiency.op_cost, details.flops),
    "collectives": (efficiency.collective, details.link),
    "memory": (details.memory_sample, details.memory_node, details.memory_summary),
    "ipu": (details.ipu_event,),
    "tensors": (details.tensor_stat,),
}


@dataclass(frozen=True)
class Contents:
    subjects: list[str]
    """Those of `steps`, `operators`, `idle`, `code`, `roofline`, `collectives`, `memory`, `ipu` and `tensors`."""
    ranks: list[int]
    ranks_with_events: list[int]
    phases: list[str]
    """Of its steps. Training steps have none."""
    kinds: list[str]
    """Of its operators."""
    devices: list[str]
    environment: dict[str, str]
    """Versions, precision flags and known variables."""
    unprofiled_step_ns: float | None


def contents(scope: Scope) -> Contents:
    def has_rows(table: sa.Table) -> bool:
        return bool(scope.values(scope.select(table, SOURCE.id).limit(1)))

    sources = [source for source in scope.sources() if source["rank"] is not None]
    return Contents(
        [subject for subject, tables in _TABLES.items() if any(map(has_rows, tables))],
        sorted({source["rank"] for source in sources}),
        sorted({source["rank"] for source in sources if source["has_events"] and source["slices"]}),
        scope.phases(),
        sorted(scope.values(scope.select_with_op(rollups.op_stat, events.op.c.kind).distinct())),
        sorted({source["device_model"] for source in sources} - {None}),
        environment(scope),
        unprofiled_step(scope),
    )


def environment(scope: Scope) -> dict[str, str]:
    found = sorted(scope.settings("").items())
    return {key: value for key, value in found if key.startswith(("version.", "flag.", "env."))}
