"""The chain of work that a step waits for, and the step's time if some work were faster or slower."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean

from profdb.db.errors import NotFoundError, UsageError
from profdb.db.words import counted
from profdb.queries.analyses.critical import events
from profdb.queries.analyses.critical.events import Slice
from profdb.queries.analyses.critical.graph import Edge, Graph, Window
from profdb.queries.causes.matching import common_module, pattern
from profdb.queries.results import Tabular
from profdb.queries.scope import Scope, grouped, percent

MOST_SLICES = 60_000
_Key = tuple[str, str | None, str | None]
"""What, a name and a module."""
_MOST_FACTOR = 1e6
_ASSUMED = {
    "threads": "The {count} threads that work are taken to take turns, as a forward and a backward pass do.",
    "synchronisations": "A wait for a stream or an event is taken to await all work that had ended by its return.",
    "stream waits": "Where the trace does not say what a stream waited for, that was inferred from the timing.",
    "full queue": "Launches that blocked on a full queue ({count}) count as waiting, and not as host work.",
    "late starts": "Device work that started late for no recorded reason ({count}) keeps that delay.",
}


@dataclass(frozen=True)
class OnPath:
    """Means for one step."""

    what: str
    """`host` or `device` work; or the delay of a `launch`, the `queue`, a `stream wait` or a `synchronisation`."""
    name: str | None
    """An operator, or else a kernel or a function; or a module without its children."""
    time_ns: float
    step_percent: float | None


@dataclass(frozen=True)
class Segment:
    what: str
    name: str | None
    start_ns: int
    end_ns: int
    source_id: int
    track_id: int | None
    """As in a window's tracks."""


@dataclass(frozen=True)
class CriticalPath(Tabular):
    operators: list[OnPath]
    modules: list[OnPath]
    parts: list[OnPath]
    """By `what`. They add up to `step_ns`."""
    step_ns: float
    """The mean of the steps that were replayed; without steps, from the first work to the last."""
    predicted_step_ns: float
    """With the scaled work. Without any, it is `step_ns`."""
    rank: int
    steps: list[int]
    segments: list[Segment]
    """The recorded path through the first of those steps, in order."""
    assumptions: list[str]


class Replay:
    def __init__(self, scope: Scope, most_slices: int = MOST_SLICES, *, refuses_more: bool = False) -> None:
        """One step is replayed however large it is, unless that is refused."""
        self.stretch = events.load(scope, most_slices, refuses_more=refuses_more)
        if not self.stretch.slices:
            raise NotFoundError(f"{scope.run.name} has no calls or device work in those steps.")
        self.graph = Graph(self.stretch)
        self.times = self.graph.recorded()
        self._end = (windows := self.graph.windows(self.times))[-1]
        self.windows = self._counted(windows)
        self.step_ns = _mean(self.windows)

    def predict(self, own_factor: Callable[[Slice], float | None]) -> float:
        """Work without a factor of its own has that of the nearest call that it works for."""
        known: dict[Slice | None, float] = {None: 1}
        # Device work goes last, since it may be stamped before its launch.
        for work in sorted(self.stretch.slices, key=lambda each: each.on_device):
            own = own_factor(work)
            known[work] = known.get(work.owner, 1) if own is None else own
        return _mean(self._counted(self.graph.windows(self.graph.replayed(known.__getitem__))))

    def _counted(self, windows: list[Window]) -> list[Window]:
        return [window for window in windows if window.step is None or window.step in self.stretch.counted]

    def path(self) -> Iterator[tuple[Window, Edge, float, float]]:
        """Backwards from the end of the last step, and cut to the steps that were asked about."""
        moment, now, windows = self._end.last, self._end.end, list(self.windows)
        while windows and moment:
            edge = max(self.graph.edges[moment], key=lambda e: (self.times[e.after] + e.delay, self.times[e.after]))
            moment, start = edge.after, min(now, self.times[edge.after])
            for window in reversed(windows):
                if max(start, window.start) < min(now, window.end):
                    yield window, edge, max(start, window.start), min(now, window.end)
            now, windows = start, [window for window in windows if window.start < start]


def critical_path(scope: Scope, scale: Mapping[str, float], top: int | None = None) -> CriticalPath:
    for text, factor in scale.items():
        if not text or not 0 <= factor <= _MOST_FACTOR:
            raise UsageError(f"To scale, give a part of a name and a factor from 0 up, not {text[:60]!r} and {factor}.")
    replay = Replay(scope)
    spent: Counter[_Key] = Counter()
    segments: list[Segment] = []
    for window, edge, start, end in replay.path():
        name, module = (_name(edge.of), edge.of.module) if edge.of else (None, None)
        spent[edge.what, name, module] += round(end - start)
        if window is replay.windows[0]:
            track, origin = edge.of.track if edge.of else None, replay.graph.origin
            is_more = segments and (segments[-1].what, segments[-1].name, segments[-1].track_id) == (
                edge.what,
                name,
                track,
            )
            times = origin + round(start), segments.pop().end_ns if is_more else origin + round(end)
            segments.append(Segment(edge.what, name, *times, replay.stretch.source["id"], track))

    def summed(key: Callable[[_Key], object], name: Callable[[list[_Key]], str | None]) -> list[OnPath]:
        times = [(of, sum(map(spent.__getitem__, of)) / len(replay.windows)) for of in grouped(spent, key).values()]
        found = [OnPath(of[0][0], name(of), ns, percent(ns, replay.step_ns)) for of, ns in times]
        return sorted(found, key=lambda each: (-each.time_ns, each.what, each.name or ""))

    modules = summed(lambda key: (key[0], pattern(key[2])), lambda of: common_module([key[2] for key in of]))
    return CriticalPath(
        summed(lambda key: key[:2], lambda of: of[0][1])[:top],
        [each for each in modules if each.name][:top],
        summed(lambda key: key[0], lambda _: None),
        replay.step_ns,
        replay.predict(_by_name(replay, scale)) if scale else replay.step_ns,
        replay.stretch.source["rank"],
        replay.stretch.counted,
        segments[::-1],
        list(_assumptions(replay)),
    )


def _name(work: Slice) -> str | None:
    """A collective says more than the operator in which it happened to begin."""
    return None if work.is_mark else work.key if work.role == "communication" else work.operator or work.key


def _by_name(replay: Replay, scale: Mapping[str, float]) -> Callable[[Slice], float | None]:
    names = {each.name for each in replay.stretch.slices}
    factors: dict[str, float] = {}
    for text, factor in scale.items():
        if not (matching := [name for name in names if text.lower() in name.lower()]):
            raise NotFoundError(
                f"Nothing in those steps has {text[:80]!r} in its name. `profdb search RUN op_stat` lists the names."
            )
        factors |= dict.fromkeys(matching, factor)
    return lambda work: factors.get(work.name)


def _assumptions(replay: Replay) -> Iterator[str]:
    stretch, work = replay.stretch, [each for each in replay.stretch.slices if each.on_device]
    if stretch.is_cut:
        yield f"The capture has no steps, and only its first {counted(MOST_SLICES, 'slice')} were replayed."
    if work and stretch.steps and stretch.counted[-1] == stretch.steps[-1]["step"]:
        yield "No whole step follows, so the step is taken to wait for its last device work."
    if work and not any(each.parent for each in work):
        yield "The trace has no launches, so every gap between device work is taken to be fixed."
    elif not work:
        yield "No device work was recorded, so all of the host's time is taken as work, also where it waits."
    yield from (text.format(count=count) for key, text in _ASSUMED.items() if (count := replay.graph.assumed[key]))
    if any(each.role == "communication" for each in work):
        yield "Only this rank is replayed. Its collectives keep their time, waiting for other ranks included."


def _mean(windows: list[Window]) -> float:
    return fmean(window.end - window.start for window in windows)
