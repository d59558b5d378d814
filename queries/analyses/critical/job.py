"""Ranks replayed together, joined by their collectives and sends.

A call ends on each rank when the last one has come and the data has moved. No clocks are compared: a rank that waited
5 ms in the recording, and now begins 7 ms later, is 2 ms later than the rank that came last then.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from profdb.db.errors import NotFoundError
from profdb.queries.analyses.critical.events import Slice
from profdb.queries.analyses.critical.graph import Edge, Window
from profdb.queries.analyses.critical.rank import Factor, RankReplay
from profdb.queries.analyses.ranks.pipelines import pipeline
from profdb.queries.analyses.ranks.waiting import CALL, account, calls_of
from profdb.queries.scope import Scope

MOST_RANKS = 8


@dataclass(frozen=True, eq=False)
class _Part:
    """One rank's part in a call."""

    replay: RankReplay
    work: Slice
    end: int
    """The moment of its end. The one before is its start."""
    wait_ns: int
    call_id: int


class Piece(NamedTuple):
    """Of the critical path. Its times are those of the rank that is shown, and `offset` before its own rank's."""

    window: Window
    replay: RankReplay
    edge: Edge
    start: float
    end: float
    offset: float


class JobReplay:
    def __init__(self, scope: Scope, most_slices: int, *, refuses_more: bool = False) -> None:
        self._scope, self._limits = scope, (most_slices, refuses_more)
        self.shown = RankReplay(scope, most_slices, refuses_more=refuses_more)
        communicates = any(each.on_device and each.role == "communication" for each in self.shown.stretch.slices)
        has_others = any(source["rank"] != self.shown.rank for source in replace(scope, rank=None).sources())
        self.waits = account(scope).waits if communicates and has_others else {}

    @cached_property
    def ranks(self) -> list[RankReplay]:
        """The one that is shown, and then those that it may wait for: all, or a sample with the latest ones."""
        if not self.waits:
            return [self.shown]
        by_lateness, stages = sorted(self.waits, key=self.waits.__getitem__), pipeline(replace(self._scope, rank=None))
        of_stages = [min(of.ranks, key=lambda rank: self.waits.get(rank, 0)) for of in stages.stages] if stages else []
        typical = by_lateness[len(by_lateness) // 2 :][:1]
        wanted = list(dict.fromkeys([self.shown.rank, *of_stages, *typical, *by_lateness]))
        found = [self.shown]
        for rank in wanted[1 : max(MOST_RANKS, len(of_stages) + 1)]:
            with suppress(NotFoundError):
                found.append(RankReplay(replace(self._scope, rank=rank), self._limits[0], refuses_more=self._limits[1]))
        return found

    @cached_property
    def _parts(self) -> dict[RankReplay, dict[int, _Part]]:
        """By the moment of their end."""
        parts: dict[RankReplay, dict[int, _Part]] = {replay: {} for replay in self.ranks}
        if len(self.ranks) < 2:
            return parts
        steps = {step["step"] for replay in self.ranks for step in replay.stretch.steps}
        query = calls_of(self._scope, steps).with_only_columns(
            *CALL["source_id", "start_ns", "dur_ns", "wait_ns", "call_id"]
        )
        query = query.where(
            CALL.source_id.in_([replay.stretch.source["id"] for replay in self.ranks]), CALL.call_id.is_not(None)
        )
        matched = {tuple(row[:3]): row[3:] for row in self._scope.connection.execute(query)}
        for replay in self.ranks:
            for work in (each for each in replay.stretch.slices if each.on_device and each.role == "communication"):
                if found := matched.get((replay.stretch.source["id"], work.start, work.end - work.start)):
                    part = _Part(replay, work, replay.graph.end_of(work), *found)
                    parts[replay][part.end] = part
        return parts

    @cached_property
    def _calls(self) -> dict[int, list[_Part]]:
        calls: dict[int, list[_Part]] = {}
        for part in (part for of_rank in self._parts.values() for part in of_rank.values()):
            calls.setdefault(part.call_id, []).append(part)
        return calls

    def predict(self, factor_of_rank: Callable[[int], Factor]) -> float:
        """The mean step of the rank that is shown."""
        factors = {replay: replay.factors(factor_of_rank(replay.rank)) for replay in self.ranks}
        times: dict[RankReplay, list[float]] = {replay: [0.0] for replay in self.ranks}
        going, stalled = deque(self.ranks), 0
        while going:
            replay = going.popleft()
            # Calls that were matched wrongly may wait for each other in a circle.
            has_moved = self._advance(replay, times, factors[replay], forces=stalled > len(going))
            stalled = 0 if has_moved else stalled + 1
            if len(times[replay]) < len(replay.times):
                going.append(replay)
        return self.shown.mean_step(times[self.shown])

    def _advance(
        self,
        replay: RankReplay,
        times: dict[RankReplay, list[float]],
        factor: Callable[[Slice | None], float],
        *,
        forces: bool,
    ) -> bool:
        """Replays a rank up to a call that another has not reached yet."""
        own, parts, before = times[replay], self._parts[replay], len(times[replay])
        while len(own) < len(replay.times):
            if not (part := parts.get(len(own))):
                own.append(replay.graph.replay_moment(own, factor))
                continue
            members = self._calls[part.call_id]
            arrived = [other for other in members if len(times[other.replay]) >= other.end]
            if len(arrived) < len(members) and not (forces and len(own) == before):
                break
            # Where the last rank is not among those replayed, it moves with the latest that is.
            spare = min(other.wait_ns for other in arrived)
            later = max(
                times[of.replay][of.end - 1] - of.replay.times[of.end - 1] - of.wait_ns + spare for of in arrived
            )
            transfer = part.work.end - part.work.start - part.wait_ns
            own.append(max(own[-1], replay.times[part.end] + later + (factor(part.work) - 1) * transfer))
        return len(own) > before

    def path(self) -> Iterator[Piece]:
        """Backwards from the end of the last step, and cut to the steps that were asked about."""
        replay, offset, windows = self.shown, 0.0, list(self.shown.windows)
        moment, now, seen = replay.last_window.last, replay.last_window.end, set[int]()
        while windows and moment:
            times, part = replay.times, self._parts[replay].get(moment)
            if part and part.call_id not in seen:
                seen.add(part.call_id)
                late = min(self._calls[part.call_id], key=lambda other: (other.wait_ns, other is not part))
                offset += late.replay.times[late.end] - times[moment]
                replay, moment, times = late.replay, late.end, late.replay.times
            edge = max(replay.graph.edges[moment], key=lambda e: (times[e.after] + e.delay, times[e.after]))
            # Another rank's recording may begin later, and then its first work stands for what went before.
            moment, start = edge.after, min(now, times[edge.after] - offset)
            start = start if moment else min(start, windows[0].start)
            for window in reversed(windows):
                if max(start, window.start) < min(now, window.end):
                    yield Piece(window, replay, edge, max(start, window.start), min(now, window.end), offset)
            now, windows = start, [window for window in windows if window.start < start]
