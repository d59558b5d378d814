"""A pipeline's stages, their work and their bubbles.

The first stage sends before it receives, and each other follows the one that it first receives from. With `p` stages
and `m` micro-batches, even stages leave each idle for `(p - 1) / m` of its work, under GPipe and 1F1B alike.
"""

from dataclasses import dataclass
from statistics import fmean, median

from profdb.db.units import duration
from profdb.queries.analyses.breakdown import DeviceTime, device_times
from profdb.queries.analyses.ranks.waiting import Account, account, covered
from profdb.queries.scope import Row, Scope, grouped, once

_SLOWER_STAGE = 1.1


@dataclass(frozen=True)
class Stage:
    """Times are means for one step of its ranks."""

    stage: int
    ranks: list[int]
    work_ns: float
    bubble_ns: float
    """It does no work, and is in a send or a receive, or waits in a collective."""


@dataclass(frozen=True)
class Pipeline:
    stages: list[Stage]
    micro_batches: int
    bubble_ns: float
    """The stages' mean, which the next two add up to."""
    schedule_ns: float
    """What even stages would have too. Twice the micro-batches halve it."""
    uneven_ns: float
    """What uneven stages and the transfers add."""
    slowest_stage: int | None
    """The one that sets the pace, if it has clearly more work than the others."""

    @property
    def in_words(self) -> str:
        pace = (
            "" if self.slowest_stage is None else f" Stage {self.slowest_stage} has the most work, and sets the pace."
        )
        return (
            f"A stage of this pipeline waits for {duration(self.bubble_ns)} a step: {duration(self.schedule_ns)} by "
            f"its schedule, with {self.micro_batches} micro-batches, and {duration(self.uneven_ns)} for uneven stages "
            f"and transfers.{pace}"
        )

    def bubble_of(self, rank: int) -> float:
        return next((stage.bubble_ns for stage in self.stages if rank in stage.ranks), 0)


@once
def pipeline(scope: Scope) -> Pipeline | None:
    """For a scope of all ranks."""
    calls, times = account(scope), {each.rank: each for each in device_times(scope)}
    messages = grouped((call for call in calls.calls if call["peer"] is not None and call["rank"] in times), "rank")
    numbers = _stage_numbers(messages)
    if len(set(numbers.values())) < 2:
        return None
    stages = [
        Stage(
            number,
            ranks,
            *(fmean(of) for of in zip(*(_work_and_bubble(calls, times[rank]) for rank in ranks), strict=True)),
        )
        for number, ranks in sorted(grouped(sorted(numbers), numbers.__getitem__).items())
    ]
    second = stages[1].ranks[0]
    received = sum(call["peer"] == messages[second][0]["peer"] and not call["sends"] for call in messages[second])
    micro_batches = max(1, round(received / calls.steps[second]))
    bubble_ns = fmean(stage.bubble_ns for stage in stages)
    schedule_ns = min(bubble_ns, fmean(stage.work_ns for stage in stages) * stages[-1].stage / micro_batches)
    *others, slowest = sorted(stages, key=lambda stage: stage.work_ns)
    sets_pace = slowest.work_ns > _SLOWER_STAGE * median(stage.work_ns for stage in others)
    return Pipeline(
        stages, micro_batches, bubble_ns, schedule_ns, bubble_ns - schedule_ns, slowest.stage if sets_pace else None
    )


def _stage_numbers(messages: dict[int, list[Row]]) -> dict[int, int]:
    """A rank that was not profiled counts as a first stage. Empty for ranks that pass messages round in a ring."""
    before = {rank: None if own[0]["sends"] else own[0]["peer"] for rank, own in messages.items()}
    numbers = {}
    for rank in before:
        number, earlier = 0, before[rank]
        while earlier is not None and number <= len(before):
            number, earlier = number + 1, before.get(earlier)
        numbers[rank] = number
    return {} if max(numbers.values(), default=0) > len(before) else numbers


def _work_and_bubble(calls: Account, times: DeviceTime) -> tuple[float, float]:
    own = calls.by_rank[times.rank]
    spans = ({**call, "ns": call["wait_ns"] if call["peer"] is None else call["dur_ns"]} for call in own)
    work_ns = times.compute_ns + times.memory_ns
    return work_ns, min(times.span_ns - work_ns, covered(spans, "ns") / calls.steps[times.rank])
