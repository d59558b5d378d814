"""A run at a glance."""

from dataclasses import dataclass, field

import sqlalchemy as sa

from profdb.db.meanings.kinds import KINDS
from profdb.db.tables import rollups, runs
from profdb.queries.analyses.contents import environment
from profdb.queries.analyses.diagnosis import diagnose
from profdb.queries.analyses.findings import Finding, Findings
from profdb.queries.analyses.overhead import unprofiled_step
from profdb.queries.layout import Layout, table
from profdb.queries.results import Tabular
from profdb.queries.runs import Run, describe
from profdb.queries.scope import HOST, IS_LOADED, OP, SOURCE, Scope, average, grouped, is_counted

_TOP_OPERATORS = 8


@dataclass(frozen=True)
class RankSummary:
    rank: int
    host: str | None
    device: str | None
    device_model: str | None
    sources: int
    slices: int
    steps: int
    step_ns: float | None
    """The mean step, without warm-up and cut-off steps unless there are no others. A server's is of decoding."""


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
class Summary(Tabular):
    run: Run
    sources: dict[str, int]
    """How many have each status."""
    ranks: list[RankSummary]
    operators: list[TopOperator]
    problems: list[ProblemSummary]
    findings: list[Finding]
    """The first three of `diagnose`."""
    unprofiled_step_ns: float | None = None
    environment: dict[str, str] = field(default_factory=dict)
    """Versions, precision flags and known variables."""

    def layout(self) -> Layout:
        tables = [
            table("ranks", "Ranks", [vars(of) | {"unprofiled_step_ns": self.unprofiled_step_ns} for of in self.ranks]),
            table("operators", "Operators that take longest", self.operators),
        ]
        notes = [f"{of.severity}, {of.code} ({of.count:,}): {of.message}" for of in self.problems]
        return Layout(Findings(self.findings).layout().opening, tables, notes)


def summarise(scope: Scope) -> Summary:
    statuses = sa.select(SOURCE.status, sa.func.count()).where(SOURCE.run_id == scope.run.id).group_by(SOURCE.status)
    return Summary(
        describe(scope.connection, scope.run.name),
        dict(sorted(map(tuple, scope.connection.execute(statuses)))),
        _ranks(scope),
        _top_operators(scope),
        _problems(scope),
        diagnose(scope)[:3],
        unprofiled_step(scope),
        environment(scope),
    )


def _problems(scope: Scope) -> list[ProblemSummary]:
    found = [
        ProblemSummary(severity, code, sum(row["count"] for row in rows), rows[0]["message"])
        for (severity, code), rows in grouped(scope.all(runs.problem), lambda r: (r["severity"], r["code"])).items()
    ]
    return sorted(found, key=lambda problem: (("error", "warning", "info").index(problem.severity), problem.code))


def _ranks(scope: Scope) -> list[RankSummary]:
    step = rollups.step.c
    mean_step = average(sa.case((is_counted(rollups.step), step.time_ns))).label("step_ns")
    steps = scope.select(rollups.step, SOURCE.rank, sa.func.count().label("steps"), mean_step).group_by(SOURCE.rank)
    by_rank = {row["rank"]: row for row in scope.rows(steps)}
    ranks = sa.select(
        SOURCE.rank,
        sa.func.min(HOST).label("host"),
        *(sa.func.min(SOURCE[name]).label(name) for name in ("device", "device_model")),
        sa.func.count().label("sources"),
        sa.func.sum(SOURCE.slices).label("slices"),
    ).where(SOURCE.run_id == scope.run.id, IS_LOADED, SOURCE.rank.is_not(None))
    rows = scope.rows(ranks.group_by(SOURCE.rank, SOURCE.host).order_by(SOURCE.rank, SOURCE.host))
    return [RankSummary(**row | by_rank.get(row["rank"], {"steps": 0, "step_ns": None})) for row in rows]


def _top_operators(scope: Scope) -> list[TopOperator]:
    """Of the kind that says most about the run."""
    stat = rollups.op_stat.c
    kinds = sorted(scope.values(scope.select_with_op(rollups.op_stat, OP.kind).distinct()))
    kind = next((kind for kind in (*KINDS, *kinds) if kind in kinds), "")
    sums = (sa.func.sum(stat[name]).label(name) for name in ("calls", "total_ns"))
    query = scope.select_with_op(rollups.op_stat, OP.kind, OP.name, *sums, average(stat.avg_ns).label("avg_ns"))
    rows = scope.rows(query.where(OP.kind == kind).group_by(OP.kind, OP.name))
    for row in (row for row in rows if row["calls"] and row["total_ns"] is not None):
        row["avg_ns"] = row["total_ns"] / row["calls"]
    rows.sort(key=lambda row: (-(row["total_ns"] or row["avg_ns"] or 0), row["name"]))
    return [TopOperator(**row) for row in rows[:_TOP_OPERATORS]]
