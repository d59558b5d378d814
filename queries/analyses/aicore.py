"""MindSpore's AI Core report, with the vendor's options as filters."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from profdb.db.errors import UsageError
from profdb.db.tables import rollups
from profdb.queries.layout import Layout, table
from profdb.queries.results import Tabular
from profdb.queries.scope import (
    OP,
    SOURCE,
    Scope,
    grouped,
    percent,
)

SUBGRAPHS = ("all", "Default", "Gradients")


@dataclass(frozen=True)
class AicoreType:
    rank: int
    op_type: str | None
    operators: int
    time_ns: float
    """The sum of its operators' averages."""
    share_percent: float | None
    """Of the types that the filters leave."""


@dataclass(frozen=True)
class AicoreOperator:
    rank: int
    name: str
    op_type: str | None
    subgraph: str | None
    avg_ns: float


@dataclass(frozen=True)
class AicoreReport(Tabular):
    types: list[AicoreType]
    operators: list[AicoreOperator]
    """Empty unless the detail was asked for."""

    def layout(self) -> Layout:
        tables = [
            table("operator_types", "AI Core time by type", self.types),
            table("aicore", "Operators", self.operators),
        ]
        return Layout([], tables, lacking=None if self.types else "AI Core operators that match")


def aicore(
    scope: Scope, subgraph: str, keep_types: Sequence[str], skip_types: Sequence[str], *, detail: bool, full_names: bool
) -> AicoreReport:
    if subgraph not in SUBGRAPHS:
        raise UsageError(f"The subgraph must be one of {', '.join(SUBGRAPHS)}, not {subgraph[:40]!r}.")
    stat = rollups.op_stat.c
    weighted = sa.func.sum(stat.avg_ns * stat.calls) / sa.func.nullif(sa.func.sum(stat.calls), 0)
    query = scope.select_with_op(
        rollups.op_stat,
        SOURCE.rank,
        OP.name,
        sa.func.min(OP.op_type).label("op_type"),
        sa.func.min(OP.subgraph).label("subgraph"),
        sa.func.coalesce(weighted, sa.func.avg(stat.avg_ns), type_=sa.Double).label("avg_ns"),
    )
    rows = scope.rows(query.where(OP.kind == "aicore").group_by(SOURCE.rank, OP.name))
    operators = [
        AicoreOperator(**row | {"name": row["name"] if full_names else row["name"].rpartition("/")[2]})
        for row in sorted(rows, key=lambda row: (row["rank"], -row["avg_ns"], row["name"]))
        if subgraph in ("all", row["subgraph"])
        and (not keep_types or row["op_type"] in keep_types)
        and row["op_type"] not in skip_types
    ]
    types = []
    for rank, of_rank in grouped(operators, lambda op: op.rank).items():
        whole = sum(op.avg_ns for op in of_rank)
        for op_type, found in grouped(of_rank, lambda op: op.op_type).items():
            time = sum(op.avg_ns for op in found)
            types.append(AicoreType(rank, op_type, len(found), time, percent(time, whole)))
    return AicoreReport(sorted(types, key=lambda t: (t.rank, -t.time_ns)), operators if detail else [])
