"""One rank's steps, as a graph that can be replayed."""

from collections.abc import Callable
from functools import cache
from statistics import fmean

from profdb.db.errors import NotFoundError
from profdb.queries.analyses.critical import events
from profdb.queries.analyses.critical.events import Path, Slice
from profdb.queries.analyses.critical.graph import Graph, Window
from profdb.queries.scope import Scope

Factor = Callable[[Slice], float | None]
"""By how much some work's time is multiplied; None if that is left to the call around it."""


class RankReplay:
    def __init__(self, scope: Scope, most_slices: int, *, refuses_more: bool) -> None:
        """One step is replayed however large it is, unless that is refused."""
        self.stretch = events.load(scope, most_slices, refuses_more=refuses_more)
        if not self.stretch.slices:
            raise NotFoundError(f"{scope.run.name} has no calls or device work in those steps.")
        self.rank: int = self.stretch.source["rank"]
        self.graph = Graph(self.stretch)
        self.times = self.graph.recorded()
        self.last_window = self.graph.windows(self.times)[-1]
        self.windows = self._counted(self.times)
        self.step_ns = self.mean_step(self.times)

    def mean_step(self, times: list[float]) -> float:
        return fmean(window.end - window.start for window in self._counted(times))

    def _counted(self, times: list[float]) -> list[Window]:
        return [each for each in self.graph.windows(times) if each.step is None or each.step in self.stretch.counted]

    def factors(self, own_factor: Factor) -> Callable[[Slice | None], float]:
        """Work without a factor of its own has that of the call around it; a backward operator, its forward one's."""
        slices = self.stretch.slices
        factors: dict[Slice | None, float | None] = {work: own_factor(work) for work in slices}
        of_paths = {
            work.path: factor for work in slices if (factor := factors[work]) is not None and work.is_on_own_path
        }

        @cache
        def inherited(path: Path | None) -> float | None:
            return None if path is None else of_paths[path] if path in of_paths else inherited(path.parent)

        # Device work goes last, since it may be stamped before its launch.
        for work in sorted(slices, key=lambda each: each.on_device):
            if factors[work] is None:
                of_path = inherited(work.path)
                factors[work] = factors.get(work.parent) if of_path is None else of_path
        scaled = {work: factor for work, factor in factors.items() if factor is not None}
        return lambda work: scaled.get(work, 1)
