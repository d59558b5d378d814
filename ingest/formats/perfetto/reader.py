"""Reads a trace in two passes: its packets to disk, then, with every track and clock known, its events."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, column, length, numbered, take
from profdb.ingest.files.limits import TIME_NS
from profdb.ingest.formats.perfetto.decoding import Decoder
from profdb.ingest.formats.perfetto.header import header_of
from profdb.ingest.formats.perfetto.packets import Packets
from profdb.ingest.formats.perfetto.pairing import ROWS_PER_PART, Parts, dense, has_phase, paired, with_flow_phases
from profdb.ingest.formats.perfetto.sequences import Sequences
from profdb.ingest.formats.perfetto.templates import LIFTED, Templates, open_templates
from profdb.ingest.reader import Recording, Source
from profdb.ingest.reader.chrome import events as ev
from profdb.ingest.reader.chrome.assembly import Assembly
from profdb.ingest.reader.chrome.reader import finish_trace, tie_launch_flows
from profdb.ingest.reader.groups import map_distinct
from profdb.ingest.reader.recording import storable_json
from profdb.ingest.reader.spool import Spool

_PACKETS_PER_BATCH, _SAMPLE_EVERY = 32_768, 256
_FLOW_CATEGORY = "flow_id"


def read(source: Source, recording: Recording) -> None:
    part = source.details.get("part")
    with open_templates(recording) as templates:
        trace = _Trace(recording, templates)
        trace.read(Packets(source.file, recording, source.details.get("sequence")))
        trace.record()
    recording.empty_reason = "it holds no track events"
    finish_trace(recording, trace.assembly, {} if part is None else header_of(source.file), part)
    tie_launch_flows(recording)


class _Trace:
    def __init__(self, recording: Recording, templates: Templates) -> None:
        self.assembly = Assembly(recording)
        self._recording, self._templates = recording, templates
        self._sequences = Sequences(recording.problems)
        self._spools = {
            name: Spool[Columns](recording.folder / f"packed-{name}") for name in ("events", "flows", "counters")
        }
        self._samples = [np.zeros((2, 0), np.int64)]
        self._flow_points = 0
        self._place = cache(self._sequences.tracks.place)

    def read(self, packets: Packets) -> None:
        decoder = Decoder(packets, self._sequences, self._templates, self._recording.problems)
        for count, packet in enumerate(packets, 1):
            decoder.add(packet)
            if count % _PACKETS_PER_BATCH == 0:
                self._keep(decoder.take())
        self._keep(decoder.take())

    def _keep(self, batch: dict[str, Columns]) -> None:
        for name, rows in batch.items():
            self._spools[name].append(rows)
        if events := batch.get("events"):
            self._samples.append(np.stack([events[name][::_SAMPLE_EVERY] for name in ("clock", "ts")]))
        self._flow_points += length(batch.get("flows", {}))

    def record(self) -> None:
        recording, offsets = self._recording, self._sequences.clocks.offsets()
        clocks, times = np.hstack(self._samples)
        times = np.sort((times + offsets[clocks])[offsets[clocks] != NULL])
        bounds, halves = times[:: ROWS_PER_PART // _SAMPLE_EVERY][1:], Parts(recording.folder / "halves")
        if len(times) and (epoch_ns := self._sequences.clocks.epoch_ns(offsets)):
            recording.facts.started_ns = int(times[0]) + epoch_ns

        for rows in self._timed("events", offsets):
            is_half = has_phase(rows["phase"], b"BEbeSF")
            some = rows if is_half.all() else take(rows, np.flatnonzero(is_half))
            halves.add(some, np.searchsorted(bounds, some["ts"], "right"))
            for phases, add in ((b"X", self._slices), (b"iInTp", self._instants), (b"stf", self._flows)):
                if len(chosen := np.flatnonzero(has_phase(rows["phase"], phases))):
                    add(take(rows, chosen))
        names = numbered(["", *(key.name for key in self._templates.keys)])[1][1:]
        for rows in paired(halves, names, recording.problems):
            self._slices(rows)
        flows = Parts(recording.folder / "flows")
        for rows in self._timed("flows", offsets):
            flows.add(rows, rows["id"] % 1_000_003 % (self._flow_points // ROWS_PER_PART + 1))
        for rows in flows:
            self._flows(with_flow_phases(rows), _FLOW_CATEGORY)
        for rows in self._timed("counters", offsets):
            self._counters(rows)
        self.assembly.finish()

    def _timed(self, name: str, offsets: Ints) -> Iterator[Columns]:
        for rows in self._spools[name]:
            shifts = offsets[rows.pop("clock")]
            rows["ts"] = rows["ts"] + shifts
            known = (shifts != NULL) & (np.abs(rows["ts"]) <= TIME_NS)
            cause = "an event is on a clock that no snapshot ties to the trace's."
            self._recording.problems.add("bad_event", cause, count=0 if name == "flows" else int((~known).sum()))
            yield rows if known.all() else take(rows, np.flatnonzero(known))
        self._spools[name].clear()

    def _site(self, key: ev.SiteKey, uuid: int) -> int:
        place = self._place(uuid)
        if place.process:
            self.assembly.process_names[place.pid] = place.process
        if place.thread:
            self.assembly.thread_names[place.pid, place.tid] = place.thread
        return self.assembly.site(key._replace(pid=place.pid, tid=place.tid))

    def _sites(self, rows: Columns) -> Ints:
        uuids, tracks = dense(rows["track"])
        return map_distinct(lambda key, at: self._site(self._templates.keys[key], int(uuids[at])), rows["key"], tracks)

    def _arguments(self, rows: Columns) -> Ints:
        def arg_set(*places: int) -> int:
            begin, end = (self._templates.arguments(place - 1 if place else NULL) for place in places)
            if begin and end:
                begin = storable_json(ev.merged(ev.parse_json(begin)[0], ev.parse_json(end)[0], "begin"))
            return self._recording.arg_set(begin or end)

        return map_distinct(arg_set, *(np.maximum(column(rows, name) + 1, 0) for name in ("args", "end_args")))

    def _described(self, rows: Columns, *ids: str) -> Columns:
        described = {"site_id": self._sites(rows), "arg_set": self._arguments(rows)}
        return described | {name: rows[name] for name in ids if name in rows}

    def _slices(self, rows: Columns) -> None:
        batch = self._described(rows, *LIFTED) | {"start_ns": rows["ts"], "dur_ns": column(rows, "dur")}
        self._recording.add_events("slice", batch)

    def _instants(self, rows: Columns) -> None:
        self._recording.add_events("instant", self._described(rows, "event_index") | {"ts_ns": rows["ts"]})
        keys, samples = self._templates.keys, []
        for row in np.flatnonzero(map_distinct(lambda key: keys[key].name == ev.MEMORY, rows["key"])).tolist():
            args = self._templates.arguments(int(rows["args"][row]))
            if sample := ev.memory_figures(ev.parse_json(args)[0] if args else {}):
                samples.append((int(rows["ts"][row]), *sample))
        if samples:
            self.assembly.memory.append(samples)

    def _flows(self, rows: Columns, category: str | None = None) -> None:
        uuids, tracks = dense(rows["track"])

        def site(number: int, at: int, phase: int) -> int:
            key = self._templates.keys[number]
            return self._site(ev.SiteKey(chr(phase), "", "", category or key.category, key.name), int(uuids[at]))

        sites = map_distinct(site, rows["key"], tracks, rows["phase"])
        batch = {"site_id": sites, "arg_set": self._arguments(rows), "ts_ns": rows["ts"], "flow_id": rows["id"]}
        self._recording.add_events("flow_point", batch)

    def _counters(self, rows: Columns) -> None:
        uuids, tracks = dense(rows["track"])

        def site(number: int, at: int) -> int:
            key, uuid = self._templates.keys[number], int(uuids[at])
            name = self._sequences.tracks.name(uuid) or key.name
            return self._site(ev.SiteKey("C", "", "", key.category if key.phase == "C" else None, name), uuid)

        sites = map_distinct(site, rows["key"], tracks)
        self._recording.add_events("counter_sample", {"site_id": sites, "ts_ns": rows["ts"], "value": rows["value"]})
