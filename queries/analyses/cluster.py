"""The ranks side by side, their links, and the one that the others wait for."""

from dataclasses import dataclass, replace
from statistics import median

from profdb.queries.analyses import memory, work
from profdb.queries.analyses.breakdown import device_times
from profdb.queries.analyses.scope import Row, Scope, grouped, mean

STRAGGLER_SHARE = 0.05
"""A rank is named if it holds the others up by this part of a step."""


@dataclass(frozen=True)
class RankTimes:
    """Times are means for one step."""

    rank: int
    host: str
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
class Cluster:
    ranks: list[RankTimes]
    links: list[Link]
    straggler: Straggler | None


def cluster(scope: Scope) -> Cluster:
    # Waiting and straggling are relative, so every rank is read even if one was asked for.
    ranks = _rank_times(replace(scope, rank=None))
    return Cluster([times for times in ranks if scope.rank in (None, times.rank)], _links(scope), _straggler(ranks))


def _steady(scope: Scope, rows: list[Row]) -> list[Row]:
    """Of a vendor's table, the step that was asked for, else all but each source's first."""
    if scope.step is not None:
        return [row for row in rows if row["step"] == scope.step]
    kept: list[Row] = []
    for of_source in grouped(rows, "source_id").values():
        first = min(row["step"] or 0 for row in of_source)
        kept += [row for row in of_source if (row["step"] or 0) != first] or of_source
    return kept


def _rank_times(scope: Scope) -> list[RankTimes]:
    steps = grouped(scope.rows("step", "s.rank, t.dur_ns", scope.counted(), ""), "rank")
    stages = grouped(_steady(scope, scope.rows("step_stage", "s.rank, t.*", "t.step IS NOT NULL")), "rank")
    stated = _steady(scope, scope.rows("communication", "s.rank, t.*", "NOT t.is_average AND t.op_name IS NULL"))
    traffic = grouped(stated or _estimated_traffic(scope), "rank")
    devices = {times.rank: times for times in device_times(scope)}
    peaks = {use.rank: use.peak_bytes for use in memory.per_rank(scope)}
    arithmetic = {count.rank: count.mflops for count in work.flops(scope).ranks}

    def average(table: dict[int, list[Row]], rank: int, column: str) -> float | None:
        return mean(row[column] for row in table.get(rank, ()))

    hosts = {row["rank"]: row["host"] for row in scope.sources() if row["rank"] is not None}
    return [
        RankTimes(
            rank,
            host,
            average(steps, rank, "dur_ns"),
            devices[rank].compute_ns if rank in devices else average(stages, rank, "computation_ns"),
            average(stages, rank, "communication_alone_ns")
            if rank in stages or rank not in devices
            else devices[rank].exposed_communication_ns,
            average(traffic, rank, "transfer_ns"),
            average(traffic, rank, "wait_ns"),
            peaks.get(rank),
            arithmetic.get(rank),
        )
        for rank, host in sorted(hosts.items())
    ]


def _estimated_traffic(scope: Scope) -> list[Row]:
    """A collective ends together on all ranks, so what one spends in it beyond the quickest is waiting."""
    rows = scope.rows(
        "op_step JOIN op o ON o.source_id = t.source_id AND o.id = t.op_id",
        "s.rank, s.id, t.step, coalesce(o.op_key, o.name) AS name, sum(t.total_ns) AS ns",
        f"o.role = 'communication' AND {scope.counted('t.counted = 1')} GROUP BY 1, 2, 3, 4",
        "",
    )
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
    rows = _steady(scope, scope.rows("link", "s.rank, t.*", "NOT t.is_average AND t.op_name IS NULL"))
    links = []
    for key, found in grouped(
        rows, lambda row: (row["rank"], row["src_rank"], row["dst_rank"], row["link_type"])
    ).items():
        dur, size = (mean(row[column] for row in found) or 0 for column in ("dur_ns", "size_bytes"))
        links.append(Link(key[0], key[1], key[2], key[3], dur, size, size / dur * 1e9 if dur else None))
    return sorted(links, key=lambda link: (link.rank, link.src_rank or 0, link.dst_rank or 0, link.link_type))


def _straggler(ranks: list[RankTimes]) -> Straggler | None:
    timed = [times for times in ranks if times.step_ns]
    if len(timed) < 2:
        return None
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
