"""What a writer's earlier packets say for its later ones: interned names, defaults and clocks."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from profdb.db.columns import NULL
from profdb.ingest.formats.perfetto.clocks import UNSTATED, Clocks
from profdb.ingest.formats.perfetto.schema import STATE_CLEARED, TracePacket, signed, text
from profdb.ingest.formats.perfetto.tracks import Tracks
from profdb.ingest.reader.problems import Problems

_STATEFUL = (
    *("clock_snapshot", "interned_data", "trace_stats", "incremental_state_cleared", "previous_packet_dropped"),
    *("process_descriptor", "thread_descriptor", "trace_packet_defaults", "track_descriptor"),
)


@dataclass(eq=False)
class Generation:
    """What lasts until the sequence clears its state."""

    interned: dict[str, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    counter_totals: dict[int, float] = field(default_factory=dict)
    is_valid: bool = False


@dataclass(frozen=True, eq=False)
class State:
    generation: Generation
    defaults: Any = field(default_factory=lambda: TracePacket().trace_packet_defaults)
    clocks: dict[int, int] = field(default_factory=dict)
    thread_track: int = 0
    thread_clock: int | None = None

    @cached_property
    def clock_id(self) -> int:
        return int(self.defaults.timestamp_clock_id or UNSTATED)

    @cached_property
    def track(self) -> int:
        return signed(self.defaults.track_event_defaults.track_uuid) or self.thread_track


class Sequences:
    def __init__(self, problems: Problems) -> None:
        self.clocks, self.tracks = Clocks(), Tracks(problems)
        self._problems = problems
        self._states: dict[int, State] = {}
        self._absolute_clock = self.clocks.in_microseconds(None)

    def follow(self, packet: Any) -> State:
        """The state that the next packet is in."""
        state = self._states.get(sequence := packet.trusted_packet_sequence_id)
        if state is None or packet.sequence_flags & STATE_CLEARED or any(map(packet.HasField, _STATEFUL)):
            state = self._after(packet, state or State(Generation()), is_first=state is None)
            self._states[sequence] = state
        return state

    def time_of(self, packet: Any, state: State) -> tuple[int, int]:
        """Its clock, and its time on that clock or NULL."""
        clock_id = packet.timestamp_clock_id or state.clock_id
        clock = state.clocks[clock_id] if clock_id in state.clocks else self.clocks.by_id(clock_id)
        if not packet.HasField("timestamp") or packet.HasField("clock_snapshot"):
            return clock, NULL
        return clock, self.clocks.nanoseconds(clock, signed(packet.timestamp))

    def old_time_of(self, event: Any, state: State) -> tuple[int, int] | None:
        """The same for an event that has its time in it, in microseconds."""
        if event.HasField("timestamp_absolute_us"):
            return self._absolute_clock, self.clocks.nanoseconds(self._absolute_clock, event.timestamp_absolute_us)
        if state.thread_clock is None:
            return None
        return state.thread_clock, self.clocks.nanoseconds(state.thread_clock, event.timestamp_delta_us)

    def _after(self, packet: Any, state: State, *, is_first: bool) -> State:
        has = packet.HasField
        # The tracing service sets this on each writer's first packet too.
        if packet.previous_packet_dropped and not is_first:
            self._problems.add("lost_records", "the tracer says that it dropped packets.")
            state = replace(state, generation=Generation())
        if packet.incremental_state_cleared or packet.sequence_flags & STATE_CLEARED:
            state = State(Generation(is_valid=True), clocks=state.clocks, thread_track=state.thread_track)
        for kind, entries in packet.interned_data.ListFields():
            known = state.generation.interned[kind.name]
            for entry in entries:
                if known.setdefault(signed(entry.iid), name := text(entry.name, self._problems)) != name:
                    self._problems.add("bad_record", f"the interned id {entry.iid} is given two names.")
        if has("trace_packet_defaults"):
            state = replace(state, defaults=packet.trace_packet_defaults)
        if has("clock_snapshot") and (own := self.clocks.snapshot(packet.clock_snapshot)):
            state = replace(state, clocks=state.clocks | own)
        if has("track_descriptor"):
            self.tracks.describe(packet.track_descriptor)
        if has("process_descriptor"):
            self.tracks.name_process(packet.process_descriptor)
        if has("thread_descriptor"):
            thread = packet.thread_descriptor
            track = self.tracks.of_thread(thread.pid, thread.tid, thread.thread_name)
            clock = self.clocks.in_microseconds(thread.reference_timestamp_us)
            state = replace(state, thread_track=track, thread_clock=clock)
        if any(buffer.chunks_overwritten or buffer.chunks_discarded for buffer in packet.trace_stats.buffer_stats):
            self._problems.add("lost_records", "the tracer says that its buffer ran full.")
        return state
