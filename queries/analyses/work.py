"""How much arithmetic a run did, and what its timeline holds."""

from dataclasses import dataclass, fields

import sqlalchemy as sa

from profdb.db.tables import details, events
from profdb.queries.layout import Layout, table
from profdb.queries.results import Tabular
from profdb.queries.scope import (
    OP,
    SOURCE,
    Scope,
    by_id,
)


@dataclass(frozen=True)
class FlopsCount:
    rank: int
    name: str | None
    """None for the whole model."""
    mflops: float | None
    gflops_per_s: float | None
    utilization_percent: float | None


@dataclass(frozen=True)
class Flops(Tabular):
    ranks: list[FlopsCount]
    operators: list[FlopsCount]
    """The most arithmetic first."""

    def layout(self) -> Layout:
        shown = table(
            "flops",
            "FLOPs, as the files state them",
            [*self.ranks, *self.operators],
            headings={"mflops": "MFLOPs", "gflops_per_s": "GFLOP/s", "utilization_percent": "utilisation"},
            labels={"name": lambda row: row["name"] or "(the whole model)"},
            most=20 + len(self.ranks),
        )
        return Layout([], [shown], lacking=None if shown.rows else "FLOPs counts")


def flops(scope: Scope) -> Flops:
    counts = [FlopsCount(*(row[field.name] for field in fields(FlopsCount))) for row in scope.all(details.flops)]
    operators = sorted((count for count in counts if count.name is not None), key=lambda count: -(count.mflops or 0))
    return Flops([count for count in counts if count.name is None], operators)


@dataclass(frozen=True)
class KindSummary:
    rank: int
    kind: str
    slices: int
    operators: int
    tracks: int
    total_ns: int
    """The sum of the slices, which may overlap."""


@dataclass(frozen=True)
class TimelineSummary(Tabular):
    kinds: list[KindSummary]

    def layout(self) -> Layout:
        return Layout([], [table("kinds", "Slices by kind", self.kinds)], lacking=None if self.kinds else "slices")


def timeline_summary(scope: Scope) -> TimelineSummary:
    site, track = events.site.c, events.track.c
    total = sa.func.sum(site.total_ns).label("total_ns")
    query = scope.select_with_op(
        events.site,
        SOURCE.rank,
        OP.kind,
        sa.func.sum(site.slices).label("slices"),
        sa.func.count(sa.func.nullif(OP.name, "").distinct()).label("operators"),
        sa.func.count((track.pid + " " + track.tid).distinct()).label("tracks"),
        total,
    ).join(events.track, by_id(events.track, site.track_id))
    rows = scope.rows(
        query.where(site.slices > 0).group_by(SOURCE.rank, OP.kind).order_by(SOURCE.rank, total.desc(), OP.kind)
    )
    return TimelineSummary([KindSummary(**row) for row in rows])
