"""Which commit to run next, and when to stop. Nothing here runs anything.

Each commit is a suspect, and would make itself and its descendants bad. A suspect has a weight: how well that explains
what was seen. The next commit to run is the one that is bad under half of the weight.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_CERTAIN = 0.997
_MOST_TIMED_RUNS = 80


class Suspects:
    def __init__(self, parents: Mapping[str, Sequence[str]]) -> None:
        """Each commit comes after its parents, and the last is bad."""
        self.commits = list(parents)
        places = {commit: place for place, commit in enumerate(self.commits)}
        self._has = np.eye(len(places), dtype=bool)
        """By commit and suspect: whether the commit contains the suspect."""
        for commit, place in places.items():
            for parent in filter(places.__contains__, parents[commit]):
                self._has[place] |= self._has[places[parent]]
        self._runs = np.ones(len(places), bool)
        self.weights: Floats = np.full(len(places), 1 / len(places))

    def likely(self) -> list[str]:
        """The fewest commits among which the first bad one nearly certainly is, the oldest first."""
        order = np.argsort(-self.weights, kind="stable")
        count = int(np.searchsorted(np.cumsum(self.weights[order]), _CERTAIN)) + 1
        return [self.commits[place] for place in sorted(order[:count])]

    def by_work(self, is_bad: Callable[[str], bool | None]) -> None:
        """One run decides each commit. None is for one that does not run."""
        while (place := self._next(1e-9)) is not None:
            if (answer := is_bad(self.commits[place])) is None:
                self._runs[place] = False
            else:
                kept = self.weights * (self._has[place] == answer)
                self.weights = kept / kept.sum()

    def by_time(self, measure: Callable[[str], float | None], good: list[float], bad: list[float]) -> None:
        """`good` and `bad` are the measures of the two ends, of which the bad ones are higher."""
        values = [*good, *bad]
        is_bad = [np.full(len(self.commits), place >= len(good)) for place in range(len(values))]
        for _ in range(_MOST_TIMED_RUNS):
            if self.weights.max() >= _CERTAIN or (place := self._next(1 - _CERTAIN)) is None:
                return
            if (value := measure(self.commits[place])) is None:
                self._runs[place] = False
                continue
            values.append(value)
            is_bad.append(self._has[place])
            self.weights = _weights(np.array(values), np.array(is_bad))

    def _next(self, least_doubt: float) -> int | None:
        chance = self._has @ self.weights
        doubt = np.minimum(chance, 1 - chance) * self._runs
        return int(doubt.argmax()) if doubt.max() > least_doubt / 2 else None


def _weights(values: Floats, is_bad: NDArray[np.bool_]) -> Floats:
    """How likely the values are if each suspect's two groups have a mean each, and one unknown deviation."""
    values, bad_count = values - values.mean(), is_bad.sum(axis=0)
    good_count, bad_sum = len(values) - bad_count, values @ is_bad
    unexplained = values @ values - bad_sum**2 / bad_count - bad_sum**2 / good_count
    logs = -(len(values) - 2) / 2 * np.log(np.maximum(unexplained, 1e-12)) - np.log(bad_count * good_count) / 2
    weights: Floats = np.exp(logs - logs.max()) * np.where(bad_sum > 0, 1, 1e-9)
    return weights / float(weights.sum())
