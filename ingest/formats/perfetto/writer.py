"""Writes stored events as a trace: each source on a sequence of its own, in compressed packets."""

import heapq
import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import IO, Any

import msgspec

from profdb.ingest.formats.perfetto import schema
from profdb.ingest.formats.perfetto.schema import TracePacket, TrackEvent
from profdb.ingest.formats.perfetto.tracks import Exported, Place
from profdb.ingest.reader.wire import varint

Row = Mapping[str, Any]

# Perfetto's limit on one packet is 512 KB.
_CHUNK_BYTES = 400 << 10
_REMEMBERED_EVENTS = 20_000
_OURS = ("kind", "role", "device", "op_type")


@dataclass
class _Lanes:
    """The slices of a Perfetto track have to nest. One that does not goes on another track of the same name."""

    main: int
    open_ends: list[int] = field(default_factory=list)
    latest_start: int = 0
    extra: list[tuple[int, int]] = field(default_factory=list)
    """A heap of when each is free again, and its uuid."""


class TraceWriter:
    def __init__(self, file: IO[bytes], sources: list[dict[str, Any]], base_ns: int, ids: Mapping[str, str]) -> None:
        """`ids` gives the argument's name for each column of ids. Perfetto takes no time before `base_ns`."""
        self.size_bytes = 0
        self._file, self._base_ns, self._ids = file, base_ns, {**ids, "step": schema.STEP_ANNOTATION}
        self._uuids, self._sequence, self._waiting = count(2), 0, bytearray()
        header = msgspec.json.encode({"profdb": {"sources": sources}, "baseTimeNanoseconds": base_ns})
        self._write(TracePacket(track_descriptor={"uuid": 1, "name": b"profdb", "description": header}))

    def start_source(self, rank: int | None) -> None:
        """In the order of the header's sources."""
        self.flush()
        self._sequence, self._rank = self._sequence + 1, rank
        self._processes: dict[str, int] = {}
        self._lanes: dict[tuple[str, str], _Lanes] = {}
        self._counters: dict[tuple[str, str, str], int] = {}
        self._clear_state()

    def add_slice(self, row: Row) -> None:
        """In the order of their starts."""
        start, dur = row["start_ns"], row["dur_ns"]
        lane = self._lane(row, start, None if dur is None else start + dur)
        self._event(row, start, {"type": schema.BEGIN, "track_uuid": lane}, tuple(row[name] for name in _OURS))
        if dur is not None:
            self._add(timestamp=start + dur - self._base_ns, track_event={"type": schema.END, "track_uuid": lane})

    def add_instant(self, row: Row) -> None:
        self._event(row, row["ts_ns"], {"type": schema.INSTANT, "track_uuid": self._thread(row).main})

    def add_flow_point(self, row: Row) -> None:
        """As the legacy events that keep their own time and name, which a slice's flow id would not."""
        legacy = {"phase": ord(row["phase"]), "unscoped_id": row["flow_id"] % 2**64, "bind_to_enclosing": True}
        self._event(row, row["ts_ns"], {"legacy_event": legacy, "track_uuid": self._thread(row).main})

    def add_counter_sample(self, row: Row) -> None:
        key = (row["pid"], row["tid"], row["name"])
        if key not in self._counters:
            self._counters[key] = self._track(row, row["name"], counter={})
        value = float("nan") if row["value"] is None else row["value"]
        event = {"type": schema.COUNTER, "track_uuid": self._counters[key], "double_counter_value": value}
        self._event(row, row["ts_ns"], event)

    def flush(self) -> None:
        if self._waiting:
            packed = zlib.compress(self._waiting, 3)
            self._write(TracePacket(trusted_packet_sequence_id=self._sequence, compressed_packets=packed))
            self._waiting.clear()

    def _write(self, packet: Any) -> None:
        self.size_bytes += self._file.write(_framed(packet))

    def _add(self, packet: Any = None, **fields: Any) -> None:
        packet = packet or TracePacket(**fields)
        packet.trusted_packet_sequence_id = self._sequence
        self._waiting += _framed(packet)
        if len(self._waiting) >= _CHUNK_BYTES:
            self.flush()

    def _clear_state(self) -> None:
        self._interned: dict[tuple[str, str], int] = {}
        self._named: dict[tuple[Any, ...], bytes] = {}
        self._add(sequence_flags=schema.STATE_CLEARED)

    def _iid(self, table: str, text: str, packet: Any) -> int:
        if (table, text) not in self._interned:
            iid = self._interned[table, text] = len(self._interned) + 1
            getattr(packet.interned_data, table).add(iid=iid, name=text.encode())
        return self._interned[table, text]

    def _event(self, row: Row, ts_ns: int, fields: dict[str, Any], ours: tuple[str | None, ...] = ()) -> None:
        if len(self._named) > _REMEMBERED_EVENTS:
            self._clear_state()
        packet = TracePacket(timestamp=ts_ns - self._base_ns, sequence_flags=schema.NEEDS_STATE, track_event=fields)
        args = row.get("args")
        args = args if args is None or isinstance(args, str) else json.dumps(args)
        key = (row["name"], row.get("category"), args, ours)
        if key not in self._named:
            named = TrackEvent(name_iid=self._iid("event_names", row["name"], packet))
            if row.get("category") is not None:
                named.category_iids.append(self._iid("event_categories", row["category"], packet))
            stated = {name: value for name, value in zip(_OURS, ours, strict=False) if value is not None}
            entries = json.loads(args or "{}") | ({"profdb": stated} if ours else {})
            self._annotate(named.debug_annotations, entries.items(), packet)
            self._named[key] = named.SerializeToString()
        packet.track_event.MergeFromString(self._named[key])
        ids = [(name, row[column]) for column, name in self._ids.items() if row.get(column) is not None]
        self._annotate(packet.track_event.debug_annotations, ids, packet)
        self._add(packet)

    def _annotate(self, annotations: Any, entries: Iterable[tuple[str, Any]], packet: Any) -> None:
        for name, value in entries:
            annotation = annotations.add(name_iid=self._iid("debug_annotation_names", name, packet))
            if isinstance(value, bool):
                annotation.bool_value = value
            elif isinstance(value, int) and abs(value) < 2**63:
                annotation.int_value = value
            elif isinstance(value, float):
                annotation.double_value = value
            elif isinstance(value, str):
                annotation.string_value = value.encode()
            elif name == "profdb" and isinstance(value, dict) and value:
                self._annotate(annotation.dict_entries, value.items(), packet)
            else:
                annotation.legacy_json_value = json.dumps(value).encode()

    def _track(self, row: Row, name: str, **more: Any) -> int:
        if row["pid"] not in self._processes:
            uuid = self._processes[row["pid"]] = next(self._uuids)
            title = row["process"] if self._rank is None else f"{row['process']} (rank {self._rank})"
            self._add(track_descriptor={"uuid": uuid, "process": {"pid": uuid, "process_name": title.encode()}})
        place = Exported(Place(*(row[column] for column in Place._fields)))
        descriptor = {"uuid": (uuid := next(self._uuids)), "parent_uuid": self._processes[row["pid"]], **more}
        self._add(track_descriptor=descriptor | {"name": name.encode(), "description": msgspec.json.encode(place)})
        return uuid

    def _thread(self, row: Row) -> _Lanes:
        key = (row["pid"], row["tid"])
        if key not in self._lanes:
            self._lanes[key] = _Lanes(self._track(row, row["thread"]), latest_start=self._base_ns)
        return self._lanes[key]

    def _lane(self, row: Row, start: int, end: int | None) -> int:
        lanes = self._thread(row)
        if end is None:
            return self._track(row, row["thread"])
        while lanes.open_ends and lanes.open_ends[-1] <= start:
            lanes.open_ends.pop()
        is_in_order, lanes.latest_start = start >= lanes.latest_start, max(start, lanes.latest_start)
        if is_in_order and (not lanes.open_ends or end <= lanes.open_ends[-1]):
            lanes.open_ends.append(end)
            return lanes.main
        is_free = lanes.extra and lanes.extra[0][0] <= start
        uuid = heapq.heappop(lanes.extra)[1] if is_free else self._track(row, row["thread"])
        heapq.heappush(lanes.extra, (end, uuid))
        return uuid


def _framed(packet: Any) -> bytes:
    content: bytes = packet.SerializeToString()
    return b"\n" + varint(len(content)) + content
