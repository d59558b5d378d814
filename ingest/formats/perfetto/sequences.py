"""What a writer's earlier packets say for its later ones: interned names, defaults and clocks."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from profdb.db.columns import Ints
from profdb.ingest.formats.perfetto.clocks import UNSTATED, Clocks
from profdb.ingest.formats.perfetto.fields import Fields
from profdb.ingest.formats.perfetto.schema import PACKET, STATE_CLEARED, TracePacket, signed, text
from profdb.ingest.formats.perfetto.tracks import Tracks
from profdb.ingest.reader.groups import group_starts, order_by
from profdb.ingest.reader.problems import Problems

STATEFUL = (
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

    @property
    def track(self) -> int:
        return signed(self.defaults.track_event_defaults.track_uuid) or self.thread_track


class Sequences:
    def __init__(self, problems: Problems) -> None:
        self.clocks, self.tracks = Clocks(), Tracks(problems)
        self._problems = problems
        self._states: dict[int, State] = {}

    def follow(self, packets: Fields) -> tuple[list[State], Ints]:
        """The states of a batch, and which of them each packet is in. Marks the packets that cannot be parsed."""
        sequences = packets.column(PACKET["trusted_packet_sequence_id"], 0)
        order = order_by(sequences)
        firsts = order[group_starts(sequences[order])]
        begun = {row for row in firsts.tolist() if sequences[row] not in self._states}
        states = [self._states.setdefault(sequence, State(Generation())) for sequence in sequences[firsts].tolist()]
        numbers = np.full(len(order), -1)
        numbers[firsts] = np.arange(len(firsts))
        clearing = np.flatnonzero(packets.column(PACKET["sequence_flags"], 0) & STATE_CLEARED)
        for row in np.union1d(clearing, packets.having(PACKET[name] for name in STATEFUL)).tolist():
            try:
                packet = TracePacket.FromString(packets.message(row))
            except DecodeError:
                packets.broken[row] = True
                continue
            before = self._states[sequence := int(sequences[row])]
            if (after := self._after(packet, before, is_first=row in begun)) is not before:
                self._states[sequence], numbers[row] = after, len(states)
                states.append(after)
        latest = np.maximum.accumulate(np.where(numbers[order] >= 0, np.arange(len(order)), 0))
        numbers[order] = numbers[order][latest]
        return states, numbers

    def clock(self, state: State, clock_id: int) -> int:
        clock_id = clock_id or state.defaults.timestamp_clock_id or UNSTATED
        return state.clocks[clock_id] if clock_id in state.clocks else self.clocks.by_id(clock_id)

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
