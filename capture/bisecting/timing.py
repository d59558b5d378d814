"""Where only time differs: which figure tells the good commit from the bad one best.

The step's own time carries all of the machine's noise. An operator's time against that of all others carries little, so
those ratios are candidates too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import log

import numpy as np

_FEWEST_PAIRS, _MOST_PAIRS = 3, 16
_CHANCE = 0.002
_LEAST_CHANGE = 0.02


@dataclass(frozen=True)
class Times:
    """Of one run's mean step."""

    step_ns: float
    operators: dict[str, float]

    def figure(self, operator: str | None) -> float:
        if operator is None:
            return log(self.step_ns)
        own = self.operators.get(operator, 0)
        return log(max(own, 1) / max(sum(self.operators.values()) - own, 1))


@dataclass(frozen=True)
class Difference:
    operator: str | None
    """None for the whole step."""
    good: list[float]
    bad: list[float]


def find_difference(run_good: Callable[[], Times], run_bad: Callable[[], Times]) -> Difference | None:
    """Runs the two in turns, so that a drifting machine treats them alike. None if the noise was not beaten."""
    good, bad = list[Times](), list[Times]()
    while len(good) < _MOST_PAIRS:
        good.append(run_good())
        bad.append(run_bad())
        if len(good) >= _FEWEST_PAIRS and (found := _clearest(good, bad)):
            return found
    return None


def _clearest(good: list[Times], bad: list[Times]) -> Difference | None:
    from scipy.special import stdtr

    step_ns = float(np.mean([run.step_ns for run in good]))
    options: list[tuple[float, Difference]] = []
    for operator in [None, *(key for key, ns in bad[0].operators.items() if ns > _LEAST_CHANGE * bad[0].step_ns)]:
        before, after = ([run.figure(operator) for run in side] for side in (good, bad))
        shift = float(np.mean(after) - np.mean(before))
        own_ns = step_ns if operator is None else float(np.mean([run.operators.get(operator, 1) for run in good]))
        error = max(float(np.sqrt((np.var(before, ddof=1) + np.var(after, ddof=1)) / len(good))), 1e-6)
        matters = own_ns * np.expm1(shift) > _LEAST_CHANGE * step_ns
        options.append(
            (float(stdtr(2 * len(good) - 2, -shift / error)) if matters else 1, Difference(operator, before, after))
        )
    chance, found = min(options, key=lambda option: option[0])
    return found if chance * len(options) < _CHANCE else None
