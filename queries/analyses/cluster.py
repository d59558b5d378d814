"""The ranks side by side, their links, and the one that the others wait for."""

from dataclasses import dataclass, replace
from statistics import median

import sqlalchemy as sa

from profdb.db.tables import details, rollups
from profdb.db.units import duration
from profdb.queries.analyses import memory, work
from profdb.queries.analyses.breakdown import device_times
from profdb.queries.layout import Layout, table
from profdb.queries.results import Tabular
from profdb.queries.scope import (
    OP,
    OP_KEY,
    SOURCE,
    Row,
    Scope,
    grouped,
    mean,
)

STRAGGLER_SHARE = 0.05
"""A rank is named if it holds the others up by this part of a step."""


@dataclass(frozen=True)
class RankTimes:
    """Times are means for one step."""

    rank: int
    host: str | None
    step_ns: float | None
    compute_ns: float | None
    exposed_communication_ns: float | None
    transfer_ns: float | None
    wait_ns: float | None
    """Where the vendor does not tell them apart, the quickest rank's time in each collective is the transfer."""
    peak_memory_bytes: int | None
    mflops: float | None


@dataclass(frozen=True)
class Link:
    rank: int
    src_rank: int | None
    dst_rank: int | None
    link_type: str
    dur_ns: float
    size_bytes: float
    """Both for one step."""
    bytes_per_s: float | None


@dataclass(frozen=True)
class Straggler:
    rank: int
    delay_ns: float
    """Per step, against the median of the other ranks."""
    evidence: str


@dataclass(frozen=True)
class Cluster(Tabular):
    ranks: list[RankTimes]
    links: list[Link]
    straggler: Straggler | None
    unjudged: str | None = None
    """Why no straggler could be looked for."""

    def layout(self) -> Layout:
        opening = self.unjudged or "No rank stands out."
        if slow := self.straggler:
            opening = f"Rank {slow.rank} is the straggler: {slow.evidence}, by {duration(slow.delay_ns)} a step."
        return Layout(
            [opening], [table("ranks", "Per step", self.ranks), table("links", "Links, per step", self.links)]
        )


def cluster(scope: Scope) -> Cluster:
    # Waiting and straggling are relative, so every rank is read even if one was asked for.
    ranks = _rank_times(replace(scope, rank=None))
    spans = {times.rank: times.span_ns for times in device_times(replace(scope, rank=None))}
    timed = [replace(times, step_ns=times.step_ns or spans.get(times.rank)) for times in ranks]
    timed = [times for times in timed if times.step_ns]
    chosen = [times for times in ranks if scope.rank in (None, times.rank)]
    if len(timed) < 2:
        why = "The run has one rank." if len(ranks) < 2 else "Fewer than two ranks have steps or a timeline."
        return Cluster(chosen, _links(scope), None, why)
    return Cluster(chosen, _links(scope), _straggler(timed))


def _steady(scope: Scope, rows: list[Row]) -> list[Row]:
    """Of a vendor's table, the step that was asked for, else all but each source's first."""
    if scope.step is not None:
        return [row for row in rows if row["step"] == scope.step]
    kept: list[Row] = []
    for of_source in grouped(rows, "source_id").values():
        first = min(row["step"] or 0 for row in of_source)
        kept += [row for row in of_source if (row["step"] or 0) != first] or of_source
    return kept


def _per_step(scope: Scope, stated: sa.Table) -> list[Row]:
    return _steady(scope, scope.all(stated, ~stated.c.is_average, stated.c.op_name.is_(None)))


def _rank_times(scope: Scope) -> list[RankTimes]:
    steps = grouped(scope.all(rollups.step, scope.counted(rollups.step)), "rank")
    stages = grouped(_steady(scope, scope.all(details.step_stage, details.step_stage.c.step.is_not(None))), "rank")
    of_vendor = _per_step(scope, details.communication)
    traffic = grouped(of_vendor or _estimated_traffic(scope), "rank")
    devices = {times.rank: times for times in device_times(scope)}
    peaks = {use.rank: use.peak_bytes for use in memory.per_rank(scope)}
    arithmetic = {count.rank: count.mflops for count in work.flops(scope).ranks}

    def of_rank(stated: dict[int, list[Row]], rank: int, column: str) -> float | None:
        return mean(row[column] for row in stated.get(rank, ()))

    hosts = {row["rank"]: row["host"] for row in scope.sources() if row["rank"] is not None}
    return [
        RankTimes(
            rank,
            host,
            of_rank(steps, rank, "time_ns"),
            devices[rank].compute_ns if rank in devices else of_rank(stages, rank, "computation_ns"),
            of_rank(stages, rank, "communication_alone_ns")
            if rank in stages or rank not in devices
            else devices[rank].exposed_communication_ns,
            of_rank(traffic, rank, "transfer_ns"),
            of_rank(traffic, rank, "wait_ns"),
            peaks.get(rank),
            arithmetic.get(rank),
        )
        for rank, host in sorted(hosts.items())
    ]


def _estimated_traffic(scope: Scope) -> list[Row]:
    """A collective ends together on all ranks, so what one spends in it beyond the quickest is waiting."""
    if len({source["rank"] for source in scope.sources()}) < 2:
        return []
    spent = rollups.op_step
    keys = (SOURCE.rank, SOURCE.id, spent.c.step, OP_KEY.label("name"))
    query = scope.select_with_op(spent, *keys, sa.func.sum(spent.c.total_ns).label("ns"))
    rows = scope.rows(query.where(OP.role == "communication", scope.counted(spent)).group_by(*keys))
    if len({row["rank"] for row in rows}) < 2:
        return []
    quickest = {
        key: min(row["ns"] for row in found) for key, found in grouped(rows, lambda r: (r["step"], r["name"])).items()
    }
    traffic = []
    for found in grouped(rows, lambda row: (row["id"], row["step"])).values():
        transfer = sum(quickest[row["step"], row["name"]] for row in found)
        traffic.append(
            {"rank": found[0]["rank"], "transfer_ns": transfer, "wait_ns": sum(r["ns"] for r in found) - transfer}
        )
    return traffic


def _links(scope: Scope) -> list[Link]:
    rows = _per_step(scope, details.link)
    links = []
    for key, found in grouped(
        rows, lambda row: (row["rank"], row["src_rank"], row["dst_rank"], row["link_type"])
    ).items():
        dur, size = (mean(row[column] for row in found) or 0 for column in ("dur_ns", "size_bytes"))
        links.append(Link(key[0], key[1], key[2], key[3], dur, size, size / dur * 1e9 if dur else None))
    return sorted(links, key=lambda link: (link.rank, link.src_rank or 0, link.dst_rank or 0, link.link_type))


def _straggler(timed: list[RankTimes]) -> Straggler | None:
    # Synchronous ranks all take equally long. The slow one is the one that spends least of that in collectives.
    if all(times.exposed_communication_ns for times in timed):
        lateness = {t.rank: (t.step_ns or 0) - (t.exposed_communication_ns or 0) for t in timed}
        evidence = "it spends longest outside communication"
    elif all(times.wait_ns is not None for times in timed):
        lateness, evidence = (
            {t.rank: -min(t.wait_ns or 0, t.step_ns or 0) for t in timed},
            "it waits least for the others",
        )
    else:
        lateness, evidence = {t.rank: t.step_ns or 0 for t in timed}, "its steps take longest"
    slowest = max(lateness, key=lambda rank: lateness[rank])
    delay = lateness.pop(slowest) - median(lateness.values())
    is_late = delay > STRAGGLER_SHARE * median(times.step_ns or 0 for times in timed)
    return Straggler(slowest, delay, evidence) if is_late else None
