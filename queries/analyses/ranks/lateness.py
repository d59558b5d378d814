"""The rank that the others wait for. It is the one that waits least itself, also where waiting is handed on."""

from dataclasses import dataclass, replace
from statistics import median

from profdb.queries.analyses.ranks.pipelines import pipeline
from profdb.queries.analyses.ranks.waiting import account
from profdb.queries.scope import Scope


@dataclass(frozen=True)
class Lateness:
    rank: int
    delay_ns: float
    """How much longer the median of the other ranks waits in a step."""
    lead_ns: float
    """The same for the next latest rank, which sets the pace once this one has caught up."""
    others: list[int]
    """The ranks that it was compared with, by their waiting."""


def latest_rank(scope: Scope, *, all_steps: bool = False) -> Lateness | None:
    """A pipeline's stages wait for each other by its schedule, so there only the ranks of one stage are compared."""
    waits, stages = account(scope, all_steps=all_steps).waits, pipeline(replace(scope, rank=None))
    found = []
    for ranks in [stage.ranks for stage in stages.stages] if stages else [list(waits)]:
        late, *others = sorted((waits[rank], rank) for rank in ranks if rank in waits) or [(0, 0)]
        if others:
            delay_ns, lead_ns = median(ns for ns, _ in others) - late[0], others[0][0] - late[0]
            found.append(Lateness(late[1], delay_ns, lead_ns, [rank for _, rank in others]))
    return max((each for each in found if each.delay_ns > 0), key=lambda each: each.delay_ns, default=None)
