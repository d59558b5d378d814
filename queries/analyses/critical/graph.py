"""What waits for what, among host work, launches, streams and synchronisations. Its replay gives the trace."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise, takewhile
from math import inf
from statistics import median
from typing import NamedTuple

from profdb.db.meanings.kinds import kind_of
from profdb.queries.analyses.critical.events import Slice, Stretch, Wait
from profdb.queries.scope import grouped

# The host's and the device's clocks agree to about this.
_SKEW_NS = 10_000
# Work that starts this soon after another stream's ended, and had nothing else to wait for, waited for that.
_HANDOVER_NS = 50_000
_LATE_NS = 1_000_000
_FULL_QUEUE, _BUSY = 128, 0.8
_LATENCY_NS, _GAP_NS = 5000, 1000


class Edge(NamedTuple):
    """A moment comes no sooner than `delay` after another."""

    after: int
    delay: int
    what: str
    """`host` and `device` are work. `launch`, `queue`, `stream wait` and `synchronisation` are fixed delays."""
    of: Slice | None


class Window(NamedTuple):
    step: int | None
    start: float
    end: float
    last: int
    """The moment that ends it."""


class Graph:
    """Its moments are numbered so that each comes after those that it depends on. Times count from the first."""

    def __init__(self, stretch: Stretch) -> None:
        self._stretch = stretch
        self.assumed: Counter[str] = Counter()
        work = [each for each in stretch.slices if each.on_device]
        self._streams: dict[int, list[Slice]] = grouped(work, lambda each: each.track)
        self._host = self._host_slices(work)
        self.origin = min(
            [each.start for each in (*work[:1], *self._host[:1])] + [s["start_ns"] for s in stretch.steps]
        )
        self.edges: list[list[Edge]] = [[]]
        self._times = [self.origin]
        self._starts: dict[Slice, int] = {}
        self._ends: dict[Slice, int] = {}
        self._marks: dict[int, int] = {self.origin: 0}
        self._run: dict[int, list[Slice]] = {track: [] for track in self._streams}
        """The work that has its moments, by stream."""
        self._places = {track: place for place, track in enumerate(self._run)}
        self._stream_ends: list[tuple[int, int]] = []
        """The end and the stream of that work, sorted. A job may have hundreds of streams."""
        self._undrained: set[int] = set()
        self._latency, self._gap = self._usual_delays()
        self._stated = self._stated_waits()
        self._event_waits = {wait.correlation: wait for wait in stretch.waits if wait.track is None}
        self._launched = sorted(each.parent.start for each in work if each.parent)
        self._finished = sorted(each.end for each in work if each.parent)
        self._copies = {each.parent: each for each in work if each.parent and each.role == "memory"}
        launches = sorted(each.parent.end - each.parent.start for each in work if each.parent)
        self._quick_launch = launches[len(launches) // 10] if launches else 0
        self._blind = bool(work) and not launches
        self._unrecorded_wait_ns = self._shortest_unrecorded_wait()
        self._build(work)

    def _shortest_unrecorded_wait(self) -> float:
        """A trace may lack its synchronisations. Beside a device that is busy throughout, a long pause is then one."""
        steps = self._stretch.steps
        if (
            not steps
            or any(each.synchronises for each in self._host)
            or not (whole := sum(s["time_ns"] or 0 for s in steps))
        ):
            return inf
        busiest = max((sum(each.end - each.start for each in stream) for stream in self._streams.values()), default=0)
        return whole / len(steps) / 2 if busiest > _BUSY * whole else inf

    def _host_slices(self, work: list[Slice]) -> list[Slice]:
        """Of the threads that launch, or without a device that compute, and of the one that marks the steps."""
        calls = [each for each in self._stretch.slices if not each.on_device]
        threads = (
            {each.parent.thread for each in work if each.parent} if work else {c.thread for c in calls if c.computes}
        )
        self.assumed["threads"] = len(threads) if len(threads) > 1 else 0
        threads |= {each.thread for each in calls if each.is_mark and threads}
        return [each for each in calls if each.thread in threads]

    def _usual_delays(self) -> tuple[int, int]:
        latencies, gaps = [], []
        for stream in self._streams.values():
            for before, each in pairwise(stream):
                if each.parent and before.end < each.parent.start > each.start - _HANDOVER_NS:
                    latencies.append(each.start - each.parent.start)
                elif each.start - before.end < _HANDOVER_NS and (not each.parent or each.parent.end < before.end):
                    gaps.append(each.start - before.end)
        return int(median(latencies or [_LATENCY_NS])), max(0, int(median(gaps or [_GAP_NS])))

    def _stated_waits(self) -> dict[Slice, list[Slice]]:
        found: dict[Slice, list[Slice]] = {}
        for wait in self._stretch.waits:
            stream = self._streams.get(-1 if wait.track is None else wait.track, [])
            place = bisect_right(stream, wait.correlation, key=_correlation)
            if place < len(stream) and (awaited := self._before_event(wait)):
                found.setdefault(stream[place], []).append(awaited)
        return found

    def _before_event(self, wait: Wait) -> Slice | None:
        stream = self._streams.get(wait.awaited_track, [])
        place = bisect_left(stream, wait.awaited_correlation, key=_correlation)
        return stream[place - 1] if place else None

    def _build(self, work: list[Slice]) -> None:
        # Work that is stamped before its launch gets its moments after it, and so does the rest of its stream.
        ready: dict[int, int] = {}
        order = []
        for each in work:
            ready[each.track] = max(each.start, each.parent.start if each.parent else 0, ready.get(each.track, 0))
            order.append((ready[each.track], each))
        order.sort(key=lambda pair: pair[0])
        order.reverse()
        now = 0
        for start, end, owner, beginning in self._pieces():
            self._starts.update(dict.fromkeys(beginning, now))
            while order and order[-1][0] < end:
                self._add_work(order.pop()[1])
            now = self._marks[end] = self._add(end, self._host_edges(now, start, end, owner))
        for _, each in reversed(order):
            self._add_work(each)

    def _pieces(self) -> Iterator[tuple[int, int, Slice | None, list[Slice]]]:
        """The host's time, each piece with the open call that began last, and with the calls that begin with it."""
        steps = self._stretch.steps
        cuts = {time for step in steps for time in (step["start_ns"], step["start_ns"] + step["dur_ns"])}
        last = max(cuts or [each.end for each in self._host], default=self.origin)
        beginning = grouped(self._host, lambda each: each.start)
        now, running = self.origin, list[Slice]()
        for cut in sorted({time for time in (*cuts, *beginning, last) if self.origin < time <= last}):
            begun = beginning.get(now, [])
            running += begun
            while now < cut:
                while running and running[-1].end <= now:
                    running.pop()
                end = min(cut, running[-1].end) if running else cut
                yield now, end, running[-1] if running else None, begun
                now, begun = end, []

    def _host_edges(self, before: int, start: int, end: int, owner: Slice | None) -> list[Edge]:
        awaited = self._awaited(start, end, owner)
        if not awaited:
            return [Edge(before, end - start, "host", owner)]
        tail = end - max(each.end for each in awaited)
        # Had the device been done, the call would have taken about as long as it took to return after that.
        own = 0 if self._blind else max(0, min(tail, end - start))
        edges = [
            Edge(self._ends[each], min(end - each.end, tail if self._blind else own), "synchronisation", owner)
            for each in awaited
        ]
        return [Edge(before, own, "host", owner), *edges]

    def _awaited(self, start: int, end: int, call: Slice | None) -> list[Slice]:
        if self._blind:
            return self._last_done(end, lambda _: True)
        if end - start > self._unrecorded_wait_ns and not (call and (call.role or kind_of(call.kind).call == "launch")):
            ended = [each for each in self._last_done(end, lambda _: True, since=start) if each.end > start]
            is_drained = bisect_right(self._launched, start) == bisect_right(self._finished, end)
            self.assumed["unrecorded_waits"] += bool(ended) and is_drained
            return ended if is_drained else []
        if call is None or call.end != end or not (kind_of(call.kind).call == "launch" or call.kind == "npu_runtime"):
            return []
        if (copy := self._copies.get(call)) in self._ends and copy and copy.end <= end:
            return [copy]
        if wait := self._event_waits.get(-1 if call.correlation is None else call.correlation):
            return [each for each in [self._before_event(wait)] if each and each in self._ends]
        if call.synchronises:
            self.assumed["synchronisations"] += call.synchronises == "some"
            return self._newly_awaited(start, end)
        queued = bisect_right(self._launched, start) - bisect_right(self._finished, start)
        if queued >= _FULL_QUEUE and end - start > 3 * self._quick_launch:
            freed = [each for each in self._last_done(end, lambda _: True, since=start) if each.end > start]
            self.assumed["full_queue"] += bool(freed)
            return freed
        return []

    def _newly_awaited(self, start: int, end: int) -> list[Slice]:
        """The host goes on in order, so a stream that an earlier synchronisation drained need not be awaited again."""
        tracks = sorted(self._undrained, key=self._places.__getitem__)
        found = self._last_on(tracks, end + _SKEW_NS, lambda each: not each.parent or each.parent.start < start)
        self._undrained -= {each.track for each in found if each is self._run[each.track][-1]}
        return found

    def _last_done(self, time: int, wanted: Callable[[Slice], bool], since: int | None = None) -> list[Slice]:
        """On each stream; with `since`, only on those where something ended from then on."""
        tracks: Iterable[int] = self._run
        if since is not None:
            first, last = (bisect_left(self._stream_ends, (bound,)) for bound in (since, time + 1))
            if last - first < len(self._run):
                tracks = sorted({track for _, track in self._stream_ends[first:last]}, key=self._places.__getitem__)
        return self._last_on(tracks, time, wanted)

    def _last_on(self, tracks: Iterable[int], time: int, wanted: Callable[[Slice], bool]) -> list[Slice]:
        found = (next((e for e in reversed(self._run[t][-8:]) if e.end <= time and wanted(e)), None) for t in tracks)
        return [each for each in found if each]

    def _add_work(self, work: Slice) -> None:
        run, launch = self._run[work.track], self._starts.get(work.parent) if work.parent else None
        # Each is a moment, the usual delay after it, and what that delay is.
        needs = [] if launch is None else [(launch, self._latency, "launch")]
        needs += [(self._ends[each], self._gap, "queue") for each in run[-1:]]
        needs += [
            (self._ends[each], self._gap, "stream wait") for each in self._stated.get(work, ()) if each in self._ends
        ]
        ready = max((self._times[moment] + usual for moment, usual, _ in needs), default=self.origin)
        if (
            len(self._run) > 1
            and work not in self._stated
            and (work.role == "communication" or work.start > ready + self._gap)
        ):
            launched = work.parent.start if work.parent else work.start
            since: int | None = ready if self._blind else work.start - _HANDOVER_NS
            if work.role == "communication":
                # What had ended when the collective before it was launched, that one has waited for.
                before = run[-1].parent if run and run[-1].role == "communication" else None
                since = before.start if before else None
            for other in self._last_done(work.start, lambda e: not e.parent or e.parent.start <= launched, since):
                is_handover = other.end > ready and (self._blind or work.start - other.end < _HANDOVER_NS)
                if other.track != work.track and (
                    is_handover or (work.role, other.role) == ("communication", "compute")
                ):
                    needs.append((self._ends[other], self._gap, "stream wait"))
                    self.assumed["stream_waits"] += 1
        needs = needs or [(0, 0, "queue")]
        last = max(needs, key=lambda need: self._times[need[0]] + need[1])
        self.assumed["late_starts"] += bool(work.parent) and work.start - self._times[last[0]] > _LATE_NS + (
            work.parent.end - work.parent.start if work.parent else 0
        )
        edges = []
        for need in needs:
            slack = work.start - self._times[need[0]]
            edges.append(Edge(need[0], slack if need is last else min(slack, need[1]), need[2], work))
        started = self._add(work.start, edges)
        self._ends[work] = self._add(work.end, [Edge(started, work.end - work.start, "device", work)])
        run.append(work)
        self._undrained.add(work.track)
        insort(self._stream_ends, (work.end, work.track))

    def _add(self, time: int, edges: list[Edge]) -> int:
        self.edges.append(edges)
        self._times.append(time)
        return len(self._times) - 1

    def recorded(self) -> list[float]:
        return [time - self.origin for time in self._times]

    def end_of(self, work: Slice) -> int:
        """The moment at which device work ends. The one before is its start."""
        return self._ends[work]

    def replay_moment(self, times: list[float], factor: Callable[[Slice | None], float]) -> float:
        """The time of the next moment, given those of all before it."""
        return max(
            times[after] + (delay * factor(of) if what in ("host", "device") else delay)
            for after, delay, what, of in self.edges[len(times)]
        )

    def windows(self, times: list[float]) -> list[Window]:
        """The steps, by the time model. Without steps: from the first work to the last."""
        work = grouped(self._ends, lambda each: each.step)
        if not self._stretch.steps:
            computing = [each for each in self._host if each.computes and each.end in self._marks]
            ends = list(self._ends.values()) or [self._marks[each.end] for each in computing]
            starts = [end - 1 for end in self._ends.values()] or [self._starts.get(each, 0) for each in computing]
            last = max(ends, key=times.__getitem__, default=0)
            return [Window(None, min((times[start] for start in starts), default=0), times[last], last)]
        first = self._stretch.steps[0]
        # What a stream runs before its first work of these steps was queued before them.
        earlier = [
            each
            for stream in self._streams.values()
            for each in takewhile(lambda each: each.step is None or each.step < first["step"], stream)
            if not each.parent and (each.step is not None or stream[-1].step is not None)
        ]
        reached = max((times[self._ends[each]] for each in earlier), default=0)
        if self._stretch.begins_with_work:
            reached = max(reached, min((times[end - 1] for end in self._ends.values()), default=0))
        found = []
        for step in self._stretch.steps:
            ends = [
                self._marks[step["start_ns"] + step["dur_ns"]],
                *(self._ends[each] for each in work.get(step["step"], ())),
            ]
            start, last = max(times[self._marks[step["start_ns"]]], reached), max(ends, key=times.__getitem__)
            reached = max(start, times[last])
            found.append(Window(step["step"], start, reached, last))
        return found


def _correlation(work: Slice) -> int:
    return work.correlation or 0
