"""The one account of waiting. A call's wait is its time less that of the rank that came last to it."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import sqlalchemy as sa

from profdb.db.tables import efficiency
from profdb.db.views import VIEWS
from profdb.queries.layout import Note
from profdb.queries.scope import Query, Row, Scope, grouped, once

CALL = VIEWS["v_collective"].table.c
MOST_CALLS, _FEWEST_STEPS = 5000, 3


@dataclass(frozen=True)
class Account:
    calls: list[Row]
    """Rows of `v_collective`, of all ranks' counted steps. A matched one has its `late_rank` too."""
    steps: Counter[int]
    """By rank: how many steps those cover."""
    note: Note | None

    @cached_property
    def by_rank(self) -> dict[int, list[Row]]:
        return grouped(self.calls, "rank")

    @cached_property
    def waits(self) -> dict[int, float]:
        """In a step, for the ranks with a matched call. Calls may wait side by side, and that time counts once."""
        matched = grouped((call for call in self.calls if call["call_id"]), "rank")
        return {rank: covered(calls, "wait_ns") / self.steps[rank] for rank, calls in matched.items()}

    def transfer_ns(self, rank: int) -> float:
        return sum(call["dur_ns"] - (call["wait_ns"] or 0) for call in self.by_rank[rank]) / float(self.steps[rank])


def account(scope: Scope, *, all_steps: bool = False) -> Account:
    """Of all ranks, whichever was asked for: waiting is relative."""
    everyone = replace(scope, rank=None)
    return _read(everyone, None) if all_steps else _sampled(everyone)


@once
def _sampled(scope: Scope) -> Account:
    return _read(scope, some_steps(scope))


def _read(scope: Scope, sampled: set[int] | None) -> Account:
    steps, note = scope.counted_step_keys(), None
    if sampled:
        text = f"These are {len(sampled):,} of its {len({step for _, step in steps}):,} steps, evenly spread. "
        note = Note("sampled_steps", text + "`profdb collectives --all-steps` reads all.")
        steps = {key for key in steps if key[1] in sampled}
    rows = scope.rows(calls_of(scope, sampled).order_by(CALL.source_id, CALL.seq))
    rows = [row for row in rows if (row["source_id"], row["step"]) in steps]
    rows = [row for row in rows if row["step"] is not None] or rows
    for calls in grouped((row for row in rows if row["call_id"]), "call_id").values():
        late = min(calls, key=lambda row: row["wait_ns"])["rank"]
        for row in calls:
            row["late_rank"] = late
    ranks = {row["source_id"]: row["rank"] for row in rows}
    return Account(rows, Counter(ranks[source_id] for source_id, _ in steps if source_id in ranks), note)


def calls_of(scope: Scope, steps: Collection[int] | None) -> Query:
    query = sa.select(VIEWS["v_collective"].table).where(CALL.run == scope.run.name)
    return query.where(CALL.step.in_(steps)) if steps else query


def some_steps(scope: Scope) -> set[int] | None:
    """Where the calls are too many to match them quickly."""
    calls = scope.values(scope.select(efficiency.collective, sa.func.count()))[0]
    if calls <= MOST_CALLS:
        return None
    steps = sorted({step for _, step in scope.counted_step_keys() if step is not None})
    count = max(_FEWEST_STEPS, len(steps) * MOST_CALLS // calls)
    return {steps[n * len(steps) // count] for n in range(count)} if count < len(steps) else None


def covered(calls: Iterable[Row], length: str) -> int:
    """The time under the first so many nanoseconds of each of a rank's calls."""
    total, reach = 0, -(2**63)
    for start, end in sorted((call["start_ns"], call["start_ns"] + (call[length] or 0)) for call in calls):
        total, reach = total + max(0, end - max(start, reach)), max(reach, end)
    return total
