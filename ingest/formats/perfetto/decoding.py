"""Turns packets into rows of events, flow points and counter samples. Their times are still on their own clocks."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from google.protobuf.unknown_fields import UnknownFieldSet

from profdb.db.columns import NULL, Columns
from profdb.ingest.files.limits import TIME_NS
from profdb.ingest.formats.perfetto import schema
from profdb.ingest.formats.perfetto.gpu_stages import as_track_event
from profdb.ingest.formats.perfetto.packets import Packets
from profdb.ingest.formats.perfetto.schema import signed
from profdb.ingest.formats.perfetto.sequences import Generation, Sequences, State
from profdb.ingest.formats.perfetto.templates import LIFTED, Templates
from profdb.ingest.formats.perfetto.tracks import made_up_uuid
from profdb.ingest.reader.problems import Problems

# Who wrote the packet, and the tracing service's notes on itself.
_ABOUT_THE_TRACE = {3, 33, 36, 45, 69, 79, 87, 89, 98}
_PHASES = {schema.BEGIN: "B", schema.END: "E", schema.INSTANT: "i", schema.COUNTER: "C"}
_LEGACY_PHASES = {ord(phase): phase for phase in "BEXiInTpbeSFstf"}
_FLOW_FIELDS = {
    "flow_ids": False,
    "flow_ids_old": False,
    "terminating_flow_ids": True,
    "terminating_flow_ids_old": True,
}
_MOMENT = ("ts", "clock", "track", "key")
_COLUMNS = {
    "events": (*_MOMENT, "phase", "dur", "id", "lane", "args", *LIFTED),
    "flows": (*_MOMENT, "id", "ends"),
    "counters": (*_MOMENT, "value"),
}


class Decoder:
    def __init__(self, packets: Packets, sequences: Sequences, templates: Templates, problems: Problems) -> None:
        self._packets, self._sequences, self._templates, self._problems = packets, sequences, templates, problems
        self._rows: dict[str, list[tuple[float, ...]]] = {name: [] for name in _COLUMNS}

    def add(self, packet: Any) -> None:
        state = self._sequences.follow(packet)
        # Each timestamp may move its clock on, whatever its packet holds.
        clock, ts = self._sequences.time_of(packet, state)
        if packet.HasField("track_event"):
            event = packet.track_event
            if event.type == schema.END and ts != NULL and state.generation.is_valid and _is_bare(event):
                self._rows["events"].append((ts, clock, signed(event.track_uuid) or state.track, *self._bare_end))
            else:
                self._add_event(event, packet, state, clock, ts)
        elif packet.HasField("gpu_render_stage_event"):
            stage = packet.gpu_render_stage_event
            event = as_track_event(stage, state.generation, self._sequences.tracks)
            self._add_event(event, packet, state, clock, ts, stage.duration if stage.duration <= TIME_NS else NULL)
        elif _unknown_numbers(packet) - _ABOUT_THE_TRACE:
            self._problems.add("unknown_event", "packets other than track events are not stored.")

    def take(self) -> dict[str, Columns]:
        """The rows so far, as the columns of `events`, `flows` and `counters`."""
        found = {}
        for name, rows in self._rows.items():
            if rows:
                values = zip(_COLUMNS[name], zip(*rows, strict=True), strict=True)
                columns: Columns = {
                    name: np.array(of, np.float64 if name == "value" else np.int64) for name, of in values
                }
                found[name] = {column: of for column, of in columns.items() if column == "args" or of.max() != NULL}
                self._sequences.clocks.note_use(columns["clock"])
                rows.clear()
        return found

    @cached_property
    def _bare_end(self) -> tuple[int, ...]:
        """The columns from `key` on of an end that says nothing of its own. Most traces are half made of those."""
        key, *described = self._templates.of(schema.TrackEvent(type=schema.END), Generation(), "E")
        return key, ord("E"), NULL, NULL, NULL, *described

    def _add_event(self, event: Any, packet: Any, state: State, clock: int, ts: int, dur: int | None = None) -> None:
        """A `dur` makes it a whole slice. It takes from the event all that differs among like ones."""
        track = signed(event.track_uuid) or state.track
        phase, own_id, scope, flows, samples = "X" if dur is not None else _PHASES.get(event.type), NULL, None, [], []
        if event.HasField("timestamp_delta_us") or event.HasField("timestamp_absolute_us"):
            clock, ts = self._sequences.old_time_of(event, state) or (clock, ts)
            event.ClearField("timestamp_delta_us")
            event.ClearField("timestamp_absolute_us")
        if event.HasField("legacy_event"):
            phase = phase or _LEGACY_PHASES.get(event.legacy_event.phase)
            track, dur, own_id, scope = self._legacy(event.legacy_event, track)
            event.ClearField("legacy_event")
        if len(UnknownFieldSet(event)):
            self._problems.add("unknown_event", "of an event's arguments, only debug annotations are stored.")
            event.DiscardUnknownFields()

        if not state.generation.is_valid and packet.sequence_flags & schema.NEEDS_STATE:
            return self._lose("lost_records", "an event needs packets that the trace has lost.")
        if phase is None:
            return self._lose("unknown_event", "an event is of a type that is not stored.")
        if ts == NULL:
            return self._lose("bad_event", "an event has no time, or one that is out of range.")
        fields = [field.name for field, _ in event.ListFields()]
        if phase == "C" or not schema.PLAIN_EVENT_FIELDS.issuperset(fields):
            flows = [(signed(n), ends) for name, ends in _FLOW_FIELDS.items() for n in getattr(event, name)]
            samples = self._samples(event, state, track)
            for name in set(fields) - schema.PLAIN_EVENT_FIELDS:
                event.ClearField(name)
        try:
            key, *described = self._templates.of(event, state.generation, phase)
        except ValueError as error:
            return self._lose("bad_event", f"an event cannot be read: {error}.")

        if phase != "C":
            lane = NULL
            if phase in "beSF":  # An async begin goes with the end of the same name and id, on whichever track.
                site = self._templates.keys[key]
                lane = made_up_uuid(site.category, site.name, own_id, scope)
            row = (ts, clock, track, key, ord(phase), NULL if dur is None else dur, own_id, lane, *described)
            self._rows["events"].append(row)
        if flows or samples:
            self._rows["flows"] += [(ts, clock, track, key, *point) for point in flows]
            self._rows["counters"] += [(ts, clock, uuid, key, value) for uuid, value in samples]
        return None

    def _lose(self, code: str, cause: str) -> None:
        self._problems.add(code, cause, place=self._packets.place)

    def _legacy(self, legacy: Any, track: int) -> tuple[int, int, int, tuple[object, ...] | None]:
        """The track, the duration, the id and that id's scope of an event with a phase of Chrome's JSON."""
        tracks, is_local = self._sequences.tracks, legacy.HasField("local_id")
        has_duration = legacy.HasField("duration_us") and abs(legacy.duration_us) <= TIME_NS // 1000
        thread = tracks.descriptor(track).thread
        pid = legacy.pid_override or thread.pid
        if legacy.pid_override or legacy.tid_override:
            track = tracks.of_thread(pid, legacy.tid_override or thread.tid)
        own_id = legacy.local_id if is_local else legacy.unscoped_id or legacy.global_id
        scope = (legacy.id_scope, is_local and pid)
        return track, legacy.duration_us * 1000 if has_duration else NULL, signed(own_id), scope

    def _samples(self, event: Any, state: State, track: int) -> list[tuple[int, float]]:
        """Each with its counter's track."""
        given = []
        if event.type == schema.COUNTER:
            own = event.double_counter_value if event.HasField("double_counter_value") else event.counter_value
            given.append((track, own))
        defaults = state.defaults.track_event_defaults
        for extra in ("extra_counter", "extra_double_counter"):
            uuids = getattr(event, f"{extra}_track_uuids") or getattr(defaults, f"{extra}_track_uuids")
            given += zip(map(signed, uuids), getattr(event, f"{extra}_values"), strict=False)
        samples = []
        for uuid, value in given:
            counter, totals = self._sequences.tracks.descriptor(uuid).counter, state.generation.counter_totals
            value *= counter.unit_multiplier or 1
            if counter.is_incremental:
                value = totals[uuid] = totals.get(uuid, 0) + value
            samples.append((uuid, value))
        return samples


def _unknown_numbers(message: Any) -> set[int]:
    fields = UnknownFieldSet(message)
    return {fields[place].field_number for place in range(len(fields))}


def _is_bare(end: Any) -> bool:
    return bool(end.SerializeToString() == _bare_end_on(end.track_uuid))


@lru_cache(1024)
def _bare_end_on(track_uuid: int) -> bytes:
    return bytes(schema.TrackEvent(type=schema.END, track_uuid=track_uuid or None).SerializeToString())
