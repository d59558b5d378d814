"""Collectives, matched across ranks by group and order. No two hosts' clocks are compared."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean

import sqlalchemy as sa

from profdb.db.tables import efficiency
from profdb.db.units import duration
from profdb.db.views import VIEWS
from profdb.queries.causes import Cause, Explainer
from profdb.queries.layout import Layout, Note, noted, table
from profdb.queries.results import Tabular
from profdb.queries.scope import Row, Scope, grouped, mean

_CALL = VIEWS["v_collective"].table.c
MOST_CALLS, _FEWEST_STEPS = 5000, 5
_SLOWER_BY = 0.05


@dataclass(frozen=True)
class Collective:
    """The calls of one collective, group and size. Figures are means for one step of one rank."""

    collective: str
    group_name: str | None
    group_size: int | None
    size_bytes: int | None
    calls: float
    time_ns: float
    """Hidden behind compute or not."""
    wait_ns: float | None
    """The part of that in which a rank waited for the last one. None if no call could be matched."""
    bus_bytes_per_s: float | None
    late_rank: int | None
    """The rank for which the others waited longest."""


@dataclass(frozen=True)
class LateRank:
    rank: int
    calls_percent: float
    """The part of the matched calls to which it came last."""
    wait_ns: float
    """How long another rank waits for it in a step."""
    doing: list[Cause]
    """Where it spends more time than the rank that waits longest."""


@dataclass(frozen=True)
class Collectives(Tabular):
    collectives: list[Collective]
    """The most time first."""
    late: LateRank | None
    notes: list[str]
    coded_notes: list[Note] = field(default_factory=list)

    def layout(self) -> Layout:
        opening = []
        if late := self.late:
            opening.append(
                f"Rank {late.rank} comes last to {late.calls_percent:.0f}% of the calls, "
                f"and another waits {duration(late.wait_ns)} a step for it."
            )
            opening += [f"  {' '.join(cause.lines(most=1))}" for cause in late.doing]
        return Layout(opening, [table("collectives", "Collectives, per step and rank", self.collectives)], self.notes)


def collectives(scope: Scope, top: int | None = None, *, all_steps: bool = False) -> Collectives:
    # The view matches calls among all ranks, so a rank is chosen only afterwards.
    everyone = Scope(scope.connection, scope.run, step=scope.step, phase=scope.phase)
    steps, sampled = everyone.counted_step_keys(), None if all_steps else some_steps(everyone)
    query = sa.select(VIEWS["v_collective"].table).where(_CALL.run == scope.run.name)
    notes = []
    if sampled:
        count, query = len({step for _, step in steps}), query.where(_CALL.step.in_(sampled))
        notes.append(
            Note(
                "sampled_steps",
                f"These are {len(sampled):,} of its {count:,} steps, evenly spread. "
                "`profdb collectives --all-steps` reads all.",
            )
        )
        steps = {key for key in steps if key[1] in sampled}
    rows = scope.rows(query.order_by(_CALL.source_id, _CALL.seq))
    rows = [row for row in rows if (row["source_id"], row["step"]) in steps]
    rows = [row for row in rows if row["step"] is not None] or rows
    _note_late_ranks(rows)
    shown = [row for row in rows if scope.rank in (None, row["rank"])]
    if not shown:
        none = "The run has no collectives on a timeline. `profdb cluster` shows Ascend's tables of them."
        return Collectives([], None, **noted(Note("no_collectives", none)))
    sources = {row["source_id"] for row in shown}
    count = sum(source_id in sources for source_id, _ in steps)
    found = []
    for key, calls in grouped(
        shown, lambda r: (r["collective"], r["group_name"], r["group_size"], r["size_bytes"])
    ).items():
        waits = [row["wait_ns"] for row in calls if row["wait_ns"] is not None]
        blamed = _blamed(calls)
        times = (len(calls) / count, sum(row["dur_ns"] for row in calls) / count, sum(waits) / count if waits else None)
        name, group, ranks, size = key
        found.append(Collective(name, group, ranks, size, *times, bus_bandwidth(calls), blamed[0] if blamed else None))
    found.sort(key=lambda each: (-round(each.time_ns), each.collective, each.size_bytes or 0))
    return Collectives(found[:top], _late(everyone, rows, len(steps)), **noted(*notes, *_notes(rows)))


def some_steps(scope: Scope) -> set[int] | None:
    """Where the calls are too many to match them quickly."""
    calls = scope.values(scope.select(efficiency.collective, sa.func.count()))[0]
    if calls <= MOST_CALLS:
        return None
    steps = sorted({step for _, step in scope.counted_step_keys() if step is not None})
    count = max(_FEWEST_STEPS, len(steps) * MOST_CALLS // calls)
    return {steps[n * len(steps) // count] for n in range(count)} if count < len(steps) else None


def bus_bandwidth(calls: list[Row]) -> float | None:
    """The calls' mean, weighted by their time without waiting."""
    known = [(row["bus_bytes_per_s"], row["dur_ns"] - (row["wait_ns"] or 0)) for row in calls if row["bus_bytes_per_s"]]
    return sum(rate * ns for rate, ns in known) / sum(ns for _, ns in known) if known else None


def _note_late_ranks(rows: list[Row]) -> None:
    matched = (row for row in rows if row["wait_ns"] is not None)
    for calls in grouped(matched, lambda r: (r["group_name"], r["collective"], r["step"], r["ordinal"])).values():
        late = min(calls, key=lambda row: row["wait_ns"])["rank"]
        for row in calls:
            row["late_rank"] = late


def _blamed(calls: list[Row]) -> tuple[int, int] | None:
    waited: Counter[int] = Counter()
    for row in calls:
        if row["wait_ns"]:
            waited[row["late_rank"]] += row["wait_ns"]
    return waited.most_common(1)[0] if waited else None


def _waited(calls: list[Row]) -> int:
    """Calls wait side by side, and that time counts once."""
    total, reach = 0, -(2**63)
    for start, end in sorted((row["start_ns"], row["start_ns"] + row["wait_ns"]) for row in calls):
        total, reach = total + max(0, end - max(start, reach)), max(reach, end)
    return total


def _late(scope: Scope, rows: list[Row], rank_steps: int) -> LateRank | None:
    if not (blamed := _blamed(rows)):
        return None
    rank = blamed[0]
    ranks = grouped(rows, "rank")
    own = [row for row in ranks[rank] if row["wait_ns"] is not None]
    waited = sum(_waited([row for row in calls if row.get("late_rank") == rank]) for calls in ranks.values())
    wait_ns = waited / (rank_steps / len(ranks) * (len(ranks) - 1))
    explainer = Explainer(scope.connection, [scope.run.id], scope.phase)
    works = {work.source_id: work for work in explainer.works.get(scope.run.id, ())}
    waiting = max(
        ranks, key=lambda other: mean(row["wait_ns"] for row in ranks[other] if row.get("late_rank") == rank) or 0
    )
    sides = [works.get(ranks[each][0]["source_id"]) for each in (waiting, rank)]
    doing: list[Cause] = []
    if sides[0] and sides[1]:
        causes = explainer.between(sides[0], sides[1]).causes
        doing = sorted((c for c in causes if c.change_ns > _SLOWER_BY * wait_ns), key=lambda cause: -cause.change_ns)[
            :3
        ]
    return LateRank(rank, 100 * fmean(row["late_rank"] == rank for row in own), wait_ns, doing)


def _notes(rows: list[Row]) -> list[Note]:
    notes = []
    if len({row["rank"] for row in rows}) < 2:
        notes.append(
            Note("one_rank", "With one rank, waiting cannot be told from moving data, so the bandwidth may be too low.")
        )
    elif unmatched := sum(row["wait_ns"] is None for row in rows):
        notes.append(
            Note(
                "unmatched_calls",
                f"{unmatched:,} of {len(rows):,} calls have no match on another rank, so their waiting is unknown.",
            )
        )
    if any(row["wait_ns"] is not None and row["group_name"] is None and row["group_size"] is None for row in rows):
        notes.append(Note("unnamed_groups", "The files do not name the groups, so all ranks are taken to be one."))
    if any(row["size_bytes"] is None or row["group_size"] is None for row in rows):
        notes.append(
            Note(
                "no_sizes",
                "Bandwidth needs a call's size and its group's. Recent PyTorch records both with `record_shapes=True`.",
            )
        )
    return notes
