"""Turns a batch of packets into columns of events. Their times are still on their own clocks."""

from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from profdb.db.columns import NULL, Columns, Ints, Mask, numbered, take
from profdb.ingest.files.limits import TIME_NS
from profdb.ingest.formats.perfetto import schema
from profdb.ingest.formats.perfetto.fields import Fields
from profdb.ingest.formats.perfetto.schema import ANNOTATION, EVENT, LEGACY, PACKET, TrackEvent, signed
from profdb.ingest.formats.perfetto.sequences import Sequences, State
from profdb.ingest.formats.perfetto.templates import COLUMNS, LIFTED, UNREADABLE, Templates
from profdb.ingest.formats.perfetto.tracks import made_up_uuid
from profdb.ingest.reader.chrome.numbers import ID_KEYS
from profdb.ingest.reader.groups import map_distinct
from profdb.ingest.reader.problems import Problems
from profdb.ingest.reader.wire import BYTES, FIXED64, VARINT

# Who wrote the packet, and the tracing service's notes on itself.
_ABOUT_THE_TRACE = (3, 33, 36, 45, 69, 79, 87, 89, 98)
_PHASES = np.array([0, *b"BEiC", 0])
_LEGACY_PHASES = b"BEXiInTpbeSFstf"
_NAMING = [EVENT[name] for name in ("name", "name_iid", "categories", "category_iids")]
_COUNTING = [EVENT[name] for name in ("extra_counter_values", "extra_double_counter_values")]
_FLOWS = {
    "flow_ids": FIXED64,
    "flow_ids_old": VARINT,
    "terminating_flow_ids": FIXED64,
    "terminating_flow_ids_old": VARINT,
}
_LIFTED_NAMES = {name: LIFTED.index(column) for name, column in ID_KEYS.items() if column in LIFTED}
_LIFTED_NAMES[schema.STEP_ANNOTATION] = LIFTED.index("step")


def has_phase(phases: Ints, letters: bytes) -> Mask:
    wanted = np.zeros(128, bool)
    wanted[list(letters)] = True
    return wanted.take(phases)


class Batch:
    """`events` has a row for each track event. `flows` and `counters` repeat the rows that they belong to."""

    def __init__(
        self, packets: Fields, sequences: Sequences, templates: Templates, problems: Problems, place: str
    ) -> None:
        self._sequences, self._templates, self._problems, self._place = sequences, templates, problems, place
        self._states, states = sequences.follow(packets)
        owners, rows = packets.last_rows(PACKET["track_event"])
        self._fields = fields = Fields(packets.data, *packets.spans(rows))
        self._state = states[owners]
        self._lost = packets.broken[owners] | fields.broken
        other = np.unique(packets.owner[packets.rows_of([*PACKET.values(), *_ABOUT_THE_TRACE], invert=True)])
        problems.add("unknown_event", "packets other than track events are not stored.", count=len(other))
        other = fields.rows_of(EVENT.values(), invert=True)
        problems.add("unknown_event", "of an event's arguments, only debug annotations are stored.", count=len(other))

        default_tracks = np.array([state.track for state in self._states])[self._state]
        types = np.clip(fields.column(EVENT["type"], 0), 0, len(_PHASES) - 1)
        events = {"phase": _PHASES[types], "track": fields.column(EVENT["track_uuid"], default_tracks)}
        events |= self._times(packets, states, owners)
        scopes = self._add_legacy(events)
        lifted, in_templates = self._lifted(events["phase"])
        broken = int(packets.broken.sum() + (self._lost & ~packets.broken[owners]).sum())
        problems.add("bad_record", "a packet is damaged.", place=place, count=broken)

        has_state = np.array([state.generation.is_valid for state in self._states])[self._state]
        needs_state = packets.column(PACKET["sequence_flags"], 0)[owners] & schema.NEEDS_STATE > 0
        self._lose(needs_state & ~has_state, "lost_records", "an event needs packets that the trace has lost.")
        self._lose(events["phase"] == 0, "unknown_event", "an event is of a type that is not stored.")
        self._lose(events["ts"] == NULL, "bad_event", "an event has no time, or one that is out of range.")
        events |= self._named(events["phase"], in_templates, lifted)
        self._lose(events["key"] == UNREADABLE, "bad_event", f"an event cannot be read: {templates.fault}.")
        self._add_lanes(events, scopes)

        self.flows, self.counters = self._flows(events), self._counters(events)
        self.events = take(events, np.flatnonzero(~self._lost & (events["phase"] != ord("C"))))
        sequences.clocks.note_use(events["clock"][~self._lost])

    def _lose(self, events: Mask, code: str, cause: str) -> None:
        self._problems.add(code, cause, place=self._place, count=int((events & ~self._lost).sum()))
        self._lost |= events

    def _times(self, packets: Fields, states: Ints, owners: Ints) -> Columns:
        sequences, stamps = self._sequences, packets.column(PACKET["timestamp"])
        stamps[packets.having([PACKET["clock_snapshot"]])] = NULL
        clock_ids = packets.column(PACKET["timestamp_clock_id"], 0)
        clocks = map_distinct(lambda state, given: sequences.clock(self._states[state], given), states, clock_ids)
        rows = np.flatnonzero(stamps != NULL)
        stamps[rows] = sequences.clocks.nanoseconds(clocks[rows], stamps[rows])
        times, clocks = stamps[owners], clocks[owners]
        for name in ("timestamp_delta_us", "timestamp_absolute_us"):
            if len(rows := self._fields.rows(EVENT[name])):
                if name == "timestamp_delta_us":
                    own = np.array([-1 if s.thread_clock is None else s.thread_clock for s in self._states])
                else:
                    own = np.full(len(self._states), sequences.clocks.in_microseconds(None))
                rows = rows[np.argsort(self._fields.owner[rows])]
                rows = rows[own[self._state[self._fields.owner[rows]]] >= 0]
                events = self._fields.owner[rows]
                clocks[events] = own[self._state[events]]
                times[events] = sequences.clocks.nanoseconds(clocks[events], self._fields.value[rows])
        return {"ts": times, "clock": clocks}

    def _add_legacy(self, events: Columns) -> dict[int, tuple[Any, ...]]:
        """The phases of Chrome's JSON. Returns the scope of each async event's id."""
        owners, rows = self._fields.last_rows(EVENT["legacy_event"])
        if not len(rows):
            return {}
        legacy = Fields(self._fields.data, *self._fields.spans(rows))
        phases, durations = legacy.column(LEGACY["phase"], 0), legacy.column(LEGACY["duration_us"])
        phases = np.where(np.isin(phases, list(_LEGACY_PHASES)), phases, 0)
        events["phase"][owners] = np.where(events["phase"][owners] > 0, events["phase"][owners], phases)
        events["dur"], events["id"] = np.full((2, len(self._state)), NULL)
        in_range = (durations >= -TIME_NS // 1000) & (durations <= TIME_NS // 1000)
        events["dur"][owners] = np.where(in_range, durations * 1000, NULL)
        ids = legacy.column(LEGACY["unscoped_id"], legacy.column(LEGACY["global_id"], 0))
        events["id"][owners] = legacy.column(LEGACY["local_id"], ids)
        self._lost[owners[legacy.broken]] = True
        scopes, tracks = {}, self._sequences.tracks
        special = legacy.having(LEGACY[name] for name in ("pid_override", "tid_override", "id_scope", "local_id"))
        for row in special[~legacy.broken[special]].tolist():
            try:
                event, owner = schema.LegacyEvent.FromString(legacy.message(row)), int(owners[row])
            except DecodeError:
                self._lost[owners[row]] = True
                continue
            thread = tracks.descriptor(int(events["track"][owner])).thread
            pid = event.pid_override or thread.pid
            if event.pid_override or event.tid_override:
                events["track"][owner] = tracks.of_thread(pid, event.tid_override or thread.tid)
            scopes[owner] = event.id_scope, event.HasField("local_id") and pid
        return scopes

    def _add_lanes(self, events: Columns, scopes: dict[int, tuple[Any, ...]]) -> None:
        """An async begin goes with the end of the same name and id, on whichever track."""
        rows = np.flatnonzero(has_phase(events["phase"], b"beSF") & ~self._lost)
        if len(rows):
            events["lane"] = np.full(len(self._state), NULL)
        for row in rows.tolist():
            key = self._templates.keys[events["key"][row]]
            events["lane"][row] = made_up_uuid(key.category, key.name, int(events["id"][row]), scopes.get(row))

    def _lifted(self, phases: Ints) -> tuple[Columns, Ints]:
        """The annotations that are ids, as columns, and the rows of the others."""
        rows = self._fields.rows(EVENT["debug_annotations"], BYTES)
        annotations, owners = Fields(self._fields.data, *self._fields.spans(rows)), self._fields.owner[rows]
        self._lost[owners[annotations.broken]] = True
        which, iids = np.full(len(rows), -1), annotations.column(ANNOTATION["name_iid"])

        def interned(state: int, iid: int) -> int:
            names = self._states[state].generation.interned["debug_annotation_names"]
            return _LIFTED_NAMES.get(names.get(iid, ""), -1)

        which[iids != NULL] = map_distinct(interned, self._state[owners[iids != NULL]], iids[iids != NULL])
        named, name_rows = annotations.last_rows(ANNOTATION["name"])
        spans = annotations.spans(name_rows)
        for name, number in _LIFTED_NAMES.items():
            which[named[annotations.data.equals(*spans, name.encode())]] = number
        unsigned = annotations.column(ANNOTATION["uint_value"])
        values = annotations.column(ANNOTATION["int_value"], np.where(unsigned < 0, NULL, unsigned))
        has_column = has_phase(phases[owners], b"BX")
        has_column |= has_phase(phases[owners], b"iIn") & (which == LIFTED.index("event_index"))
        which[~has_column | (values == NULL)] = -1
        lifted = {}
        for number in np.flatnonzero(np.bincount(which + 1)[1:]).tolist():
            column, chosen = np.full(len(phases), NULL), np.flatnonzero(which == number)
            column[owners[chosen]] = values[chosen]
            # Of two values for one id, the other stays an argument.
            which[chosen[column[owners[chosen]] != values[chosen]]] = -1
            lifted[LIFTED[number]] = column
        return lifted, rows[which < 0]

    def _named(self, phases: Ints, annotations: Ints, lifted: Columns) -> Columns:
        owners, texts = self._fields.joined(np.r_[self._fields.rows_of(_NAMING), annotations])
        distinct, numbers = numbered([b"", *texts])
        shapes = np.zeros(len(phases), np.int64)
        shapes[owners] = numbers[1:]
        found: list[tuple[int, ...]] = [(0, *[NULL] * (len(COLUMNS) - 1))]

        def learn(state: int, phase: int, shape: int) -> int:
            if not phase:
                return 0
            found.append(self._templates.of(self._states[state].generation, chr(phase), distinct[shape]))
            return len(found) - 1

        places = map_distinct(learn, self._state, np.where(self._lost, 0, phases), shapes)
        for name, values in zip(COLUMNS, np.array(found).T, strict=True):
            if name in COLUMNS[:2] or values.max() != NULL:
                lifted[name] = np.where(lifted.get(name, NULL) == NULL, values[places], lifted.get(name, NULL))
        return lifted

    def _parsed(self, row: int) -> Any:
        try:
            return TrackEvent.FromString(self._fields.message(row))
        except DecodeError:
            self._problems.add("bad_record", "a packet is damaged.", place=self._place)
            return TrackEvent()

    def _flows(self, events: Columns) -> Columns:
        fields, found = self._fields, []
        for name, wire_type in _FLOWS.items():
            packed = np.unique(fields.owner[fields.rows(EVENT[name], BYTES)])
            rows = fields.rows(EVENT[name], wire_type)
            rows = rows[~np.isin(fields.owner[rows], packed)]
            listed = [(row, signed(n)) for row in packed.tolist() for n in getattr(self._parsed(row), name)]
            pairs = np.c_[[fields.owner[rows], fields.value[rows]], np.array(listed, np.int64).reshape(-1, 2).T]
            found.append(np.r_[pairs, np.full((1, pairs.shape[1]), name.startswith("terminating"))])
        owners, ids, ends = np.hstack(found)
        order = np.argsort(owners, kind="stable")
        order = order[~self._lost[owners[order]]]
        return _at(events, owners[order]) | {"id": ids[order], "ends": ends[order]}

    def _counters(self, events: Columns) -> Columns:
        rows = np.union1d(np.flatnonzero(events["phase"] == ord("C")), self._fields.having(_COUNTING))
        samples = []
        for row in rows[~self._lost[rows]].tolist():
            state: State = self._states[self._state[row]]
            event, defaults = self._parsed(row), state.defaults.track_event_defaults
            values = []
            if event.type == schema.COUNTER:
                own = event.double_counter_value if event.HasField("double_counter_value") else event.counter_value
                values.append((int(events["track"][row]), own))
            for extra in ("extra_counter", "extra_double_counter"):
                uuids = getattr(event, f"{extra}_track_uuids") or getattr(defaults, f"{extra}_track_uuids")
                values += zip(map(signed, uuids), getattr(event, f"{extra}_values"), strict=False)
            for uuid, value in values:
                counter, totals = self._sequences.tracks.descriptor(uuid).counter, state.generation.counter_totals
                value *= counter.unit_multiplier or 1
                if counter.is_incremental:
                    value = totals[uuid] = totals.get(uuid, 0) + value
                samples.append((row, uuid, value))
        owners, tracks = np.array([sample[:2] for sample in samples], np.int64).reshape(-1, 2).T
        return _at(events, owners) | {"track": tracks, "value": np.array([s[2] for s in samples], np.float64)}


def _at(events: Columns, rows: Ints) -> Columns:
    return {name: events[name][rows] for name in ("ts", "clock", "track", "key")}
