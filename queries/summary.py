"""A run at a glance."""

from dataclasses import dataclass

import sqlalchemy as sa

from profdb.queries.analyses.diagnosis import Finding, diagnose
from profdb.queries.analyses.scope import Scope
from profdb.queries.rows import fetch
from profdb.queries.runs import Run, RunRef, describe

_TOP_OPERATORS = 8
# Device work says most about a run; host operators stand in where there is none.
_KINDS_BY_INTEREST = ("aicore", "gpu_op", "kernel", "tf_op", "xla_op", "cpu_op", "aicpu", "synapse_call")


@dataclass(frozen=True)
class RankSummary:
    rank: int
    host: str
    device: str | None
    device_model: str | None
    sources: int
    slices: int
    steps: int
    step_ns: float | None
    """The mean step, without warm-up and cut-off steps unless there are no others."""


@dataclass(frozen=True)
class TopOperator:
    kind: str
    name: str
    calls: int | None
    total_ns: int | None
    avg_ns: float | None


@dataclass(frozen=True)
class ProblemSummary:
    severity: str
    code: str
    count: int
    message: str


@dataclass(frozen=True)
class Summary:
    run: Run
    sources: dict[str, int]
    """How many have each status."""
    ranks: list[RankSummary]
    operators: list[TopOperator]
    problems: list[ProblemSummary]
    findings: list[Finding]
    """The first three of `diagnose`."""


def summarise(connection: sa.Connection, run: RunRef) -> Summary:
    statuses = fetch(
        connection, "SELECT status, count(*) AS n FROM source WHERE run_id = :id GROUP BY status", id=run.id
    )
    problems = fetch(
        connection,
        "SELECT severity, code, sum(count) AS count, min(message) AS message FROM v_problem WHERE run = :run "
        "GROUP BY severity, code",
        run=run.name,
    )
    problems.sort(key=lambda row: (("error", "warning", "info").index(row["severity"]), row["code"]))
    return Summary(
        describe(connection, run.name),
        dict(sorted((row["status"], row["n"]) for row in statuses)),
        _ranks(connection, run),
        _top_operators(connection, run),
        [ProblemSummary(**row) for row in problems],
        diagnose(Scope(connection, run))[:3],
    )


def _ranks(connection: sa.Connection, run: RunRef) -> list[RankSummary]:
    mean = "avg(CASE WHEN counted THEN 1.0 * dur_ns END)"
    steps = f"SELECT rank, count(*) AS steps, {mean} AS step_ns FROM v_step WHERE run = :run GROUP BY rank"
    by_rank = {row["rank"]: row for row in fetch(connection, steps, run=run.name)}
    ranks = fetch(
        connection,
        "SELECT rank, host, min(device) AS device, min(device_model) AS device_model, count(*) AS sources, "
        "sum(slices) AS slices FROM source WHERE run_id = :id AND status IN ('ok', 'partial') AND rank IS NOT NULL "
        "GROUP BY rank, host ORDER BY rank, host",
        id=run.id,
    )
    return [RankSummary(**row | by_rank.get(row["rank"], {"steps": 0, "step_ns": None})) for row in ranks]


def main_kind(connection: sa.Connection, run: RunRef) -> str | None:
    """The kind of operator that says most about the run."""
    found = fetch(connection, "SELECT DISTINCT kind FROM v_op_stat WHERE run = :run", run=run.name)
    kinds = sorted(row["kind"] for row in found)
    return next((kind for kind in (*_KINDS_BY_INTEREST, *kinds) if kind in kinds), None)


def _top_operators(connection: sa.Connection, run: RunRef) -> list[TopOperator]:
    rows = fetch(
        connection,
        "SELECT kind, name, sum(calls) AS calls, sum(total_ns) AS total_ns, "
        "coalesce(1.0 * sum(total_ns) / nullif(sum(calls), 0), avg(avg_ns)) AS avg_ns "
        "FROM v_op_stat WHERE run = :run AND kind = :kind GROUP BY kind, name",
        run=run.name,
        kind=main_kind(connection, run) or "",
    )
    rows.sort(key=lambda row: (-(row["total_ns"] or row["avg_ns"] or 0), row["name"]))
    return [TopOperator(**row) for row in rows[:_TOP_OPERATORS]]
