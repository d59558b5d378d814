"""The step's time without the profiler, where `profdb run --torch` measured it."""

import sqlalchemy as sa

from profdb.db.tables import runs
from profdb.queries.scope import SOURCE, Scope, average

UNPROFILED = "unprofiled_step_ns"


def unprofiled_steps(connection: sa.Connection, ids: list[int] | sa.Select[tuple[int]]) -> dict[int, float]:
    """By run, as the mean over its ranks."""
    query = sa.select(SOURCE.run_id, average(runs.setting.c.value)).join_from(runs.source, runs.setting)
    query = query.where(SOURCE.run_id.in_(ids), runs.setting.c.key == UNPROFILED).group_by(SOURCE.run_id)
    return dict(map(tuple, connection.execute(query)))


def unprofiled_step(scope: Scope) -> float | None:
    return unprofiled_steps(scope.connection, [scope.run.id]).get(scope.run.id)
