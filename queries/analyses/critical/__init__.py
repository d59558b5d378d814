"""The chain of work that a step waits for, and the step's time if some work were faster or slower."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean

from profdb.db.errors import NotFoundError, UsageError
from profdb.db.units import duration
from profdb.db.words import counted
from profdb.queries.analyses.critical import events
from profdb.queries.analyses.critical.events import Path, Slice
from profdb.queries.analyses.critical.graph import Edge, Graph, Window
from profdb.queries.causes.matching import common_module, pattern
from profdb.queries.layout import Layout, Note, table
from profdb.queries.results import Tabular
from profdb.queries.scope import Scope, grouped, percent

MOST_SLICES = 60_000
_Key = tuple[str, str | None, str | None]
"""What, a name and a module."""
_MOST_FACTOR = 1e6
_ASSUMED = {
    "first_slices_only": f"The capture has no steps, and only its first {counted(MOST_SLICES, 'slice')} were replayed.",
    "no_following_step": "No whole step follows, so the step is taken to wait for its last device work.",
    "no_launches": "The trace has no launches, so every gap between device work is taken to be fixed.",
    "no_device": "No device work was recorded, so all of the host's time is taken as work, also where it waits.",
    "threads": "The {count} threads that work are taken to take turns, as a forward and a backward pass do.",
    "synchronisations": "A wait for a stream or an event is taken to await all work that had ended by its return.",
    "stream_waits": "Where the trace does not say what a stream waited for, that was inferred from the timing.",
    "full_queue": "Launches that blocked on a full queue ({count}) count as waiting, and not as host work.",
    "late_starts": "Device work that started late for no recorded reason ({count}) keeps that delay.",
    "one_rank": "Only this rank is replayed. Its collectives keep their time, waiting for other ranks included.",
    "no_code_paths": "An older profdb stored these slices without code paths. `profdb db rebuild` adds the modules.",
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
    coded_notes: list[Note] = field(default_factory=list)
    """The assumptions again."""
    scale: dict[str, float] = field(default_factory=dict)

    def layout(self) -> Layout:
        steps = f"the mean of {len(self.steps)} steps" if self.steps else "the whole capture"
        steps = f"step {self.steps[0]}" if len(self.steps) == 1 else steps
        opening = [f"Rank {self.rank}, {steps}: {duration(self.step_ns)}."]
        if self.scale and self.step_ns:
            scaled = ", ".join(f"{part} × {factor:g}" for part, factor in self.scale.items())
            change = 100 * (self.predicted_step_ns / self.step_ns - 1)
            opening.append(f"With {scaled}: {duration(self.predicted_step_ns)} ({change:+.1f}%).")
        unnamed = {"name": lambda row: row["name"] or "(between calls)"}
        tables = [
            table("path_parts", "What it waits for, as recorded", self.parts),
            table("path_operators", "By operator", self.operators, labels=unnamed),
            table("path_modules", "By module, without its children", self.modules),
        ]
        return Layout(opening, tables, self.assumptions)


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
        return _mean(self._counted(self.graph.windows(self.graph.replayed(lambda work: scaled.get(work, 1)))))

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
        name, module = (_name(edge.of), edge.of.path.module) if edge.of else (None, None)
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
    assumed = list(_assumptions(replay))
    return CriticalPath(
        summed(lambda key: key[:2], lambda of: of[0][1])[:top],
        [each for each in modules if each.name][:top],
        summed(lambda key: key[0], lambda _: None),
        replay.step_ns,
        replay.predict(_by_name(replay, scale)) if scale else replay.step_ns,
        replay.stretch.source["rank"],
        replay.stretch.counted,
        segments[::-1],
        [note.text for note in assumed],
        assumed,
        dict(scale),
    )


def _name(work: Slice) -> str | None:
    """A collective says more than the operator in which it happened to begin."""
    return None if work.is_mark else work.key if work.role == "communication" else work.path.operator or work.key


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


def _assumptions(replay: Replay) -> Iterator[Note]:
    stretch, work = replay.stretch, [each for each in replay.stretch.slices if each.on_device]
    applying = {
        "first_slices_only": stretch.is_cut,
        "no_following_step": bool(work and stretch.steps and stretch.counted[-1] == stretch.steps[-1]["step"]),
        "no_launches": bool(work) and not any(each.parent for each in work),
        "no_device": not work,
        **replay.graph.assumed,
        "one_rank": any(each.role == "communication" for each in work),
        "no_code_paths": stretch.lacks_paths,
    }
    for code, text in _ASSUMED.items():
        if count := applying.get(code):
            yield Note(code, text.format(count=count))


def _mean(windows: list[Window]) -> float:
    return fmean(window.end - window.start for window in windows)
