"""How much arithmetic a run did, and what its timeline holds."""

from dataclasses import dataclass

from profdb.queries.analyses.scope import Scope


@dataclass(frozen=True)
class FlopsCount:
    rank: int
    name: str | None
    """None for the whole model."""
    mflops: float | None
    gflops_per_s: float | None
    utilization_percent: float | None


@dataclass(frozen=True)
class Flops:
    ranks: list[FlopsCount]
    operators: list[FlopsCount]
    """The most arithmetic first."""


def flops(scope: Scope) -> Flops:
    rows = scope.rows("flops", "s.rank, t.name, t.mflops, t.gflops_per_s, t.utilization_percent")
    counts = [FlopsCount(**row) for row in rows]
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
class TimelineSummary:
    kinds: list[KindSummary]


def timeline_summary(scope: Scope) -> TimelineSummary:
    rows = scope.rows(
        "site JOIN op o ON o.source_id = t.source_id AND o.id = t.op_id "
        "JOIN track k ON k.source_id = t.source_id AND k.id = t.track_id",
        "s.rank, o.kind, sum(t.slices) AS slices, count(DISTINCT nullif(o.name, '')) AS operators, "
        "count(DISTINCT k.pid || ' ' || k.tid) AS tracks, sum(t.total_ns) AS total_ns",
        "t.slices > 0 GROUP BY 1, 2",
        "1, 6 DESC, 2",
    )
    return TimelineSummary([KindSummary(**row) for row in rows])
