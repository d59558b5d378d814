"""How a figure that is shown as the ranks' mean spreads over them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import median

from profdb.db.units import duration
from profdb.db.words import named_ranks
from profdb.queries.layout import Row

# An odd rank differs from the median by this part of it, by more than ranks usually do, and by this part of a step.
_OF_MEDIAN, _USUAL_DISTANCES, _OF_STEP = 0.2, 5, 0.01
_ALIKE = 0.02


@dataclass(frozen=True)
class RankSpread:
    least_ns: float
    most_ns: float
    odd_ranks: list[int]


def spread(by_rank: Mapping[int, float], ranks: Collection[int], step_ns: float) -> RankSpread | None:
    """None for one rank. A rank without a figure has zero."""
    if len(ranks) < 2:
        return None
    values = {rank: by_rank.get(rank, 0) for rank in sorted(ranks)}
    usual = median(values.values())
    distance = median(abs(value - usual) for value in values.values())
    limit = max(_OF_MEDIAN * usual, _USUAL_DISTANCES * distance, _OF_STEP * step_ns)
    odd = [rank for rank, value in values.items() if abs(value - usual) > limit]
    return RankSpread(min(values.values()), max(values.values()), odd)


def spread_label(row: Row) -> str | None:
    """None where the ranks agree."""
    found = row["over_ranks"]
    if not found or found.most_ns - found.least_ns <= _ALIKE * found.most_ns:
        return None
    odd = f"; odd: {named_ranks(found.odd_ranks)}" if found.odd_ranks else ""
    return f"{duration(found.least_ns)} to {duration(found.most_ns)}{odd}"
