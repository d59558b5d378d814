"""How long each step took, and its phases."""

from dataclasses import dataclass

from profdb.db.errors import NotFoundError, UsageError
from profdb.db.tables import details, rollups
from profdb.queries.scope import (
    SOURCE,
    Row,
    Scope,
    grouped,
    mean,
)

_PHASES = ("dur_ns", "iteration_interval_ns", "fp_and_bp_ns", "tail_ns", "all_reduce_ns")


@dataclass(frozen=True)
class StepTimes:
    rank: int
    step: int | None
    """None for an average."""
    status: str
    total: float | None
    iteration_interval: float | None
    fp_and_bp: float | None
    tail: float | None
    all_reduce: float | None
    """Time in which some collective ran."""
    source_id: int | None


@dataclass(frozen=True)
class Steps:
    unit: str
    """`ms` or `cycles`."""
    steps: list[StepTimes]
    averages: list[StepTimes]
    """For each rank, without the first step and cut-off ones."""


def steps(scope: Scope, unit: str = "ms") -> Steps:
    if unit not in ("ms", "cycles"):
        raise UsageError(f"The unit must be ms or cycles, not {unit[:40]!r}.")
    query = scope.select(rollups.step, SOURCE.rank, SOURCE.cycle_khz, rollups.step).where(scope.at_step(rollups.step))
    rows = scope.rows(query.order_by(SOURCE.rank, SOURCE.id, rollups.step.c.step))
    if unit == "cycles" and not all(row["cycle_khz"] for row in rows):
        raise NotFoundError(f"{scope.run.name} has steps that no cycle counter timed. Ask for ms.")
    timed = scope.all(rollups.step_breakdown, scope.at_step(rollups.step_breakdown))
    communication = {(row["source_id"], row["step"]): row["communication_ns"] for row in timed}
    collectives = scope.all(details.step_collective, scope.at_step(details.step_collective))
    communication |= {
        key: _union(found) for key, found in grouped(collectives, lambda r: (r["source_id"], r["step"])).items()
    }

    def phases(row: Row) -> list[float | None]:
        row["all_reduce_ns"] = communication.get((row["source_id"], row["step"]))
        times = [row[name] for name in _PHASES]
        return [ns and (ns / 1e6 if unit == "ms" else ns * row["cycle_khz"] // 10**6) for ns in times]

    def times(rank: int, step: int | None, status: str, values: list[float | None], source: int | None) -> StepTimes:
        total, interval, passes, tail, all_reduce = values
        return StepTimes(rank, step, status, total, interval, passes, tail, all_reduce, source)

    averages = [
        times(rank, None, "average", [mean(column) for column in zip(*map(phases, counted), strict=True)], None)
        for rank, counted in grouped((row for row in rows if row["counted"] or scope.step is not None), "rank").items()
    ]
    return Steps(unit, [times(r["rank"], r["step"], r["status"], phases(r), r["source_id"]) for r in rows], averages)


def _union(intervals: list[Row]) -> int:
    total, reach = 0, -(2**63)
    for start, end in sorted((row["start_ns"], row["start_ns"] + row["dur_ns"]) for row in intervals):
        total, reach = total + max(0, end - max(start, reach)), max(reach, end)
    return total
