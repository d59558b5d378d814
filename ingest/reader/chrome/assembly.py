"""Puts decoded pieces together in file order: shared ids, begins with their ends, and metadata."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from profdb.db.columns import NULL, Ints
from profdb.ingest.reader.chrome import events as ev
from profdb.ingest.reader.chrome.decoder import Decoded
from profdb.ingest.reader.chrome.events import SiteKey, Template
from profdb.ingest.reader.chrome.pairing import Pairing
from profdb.ingest.reader.recording import Recording, Site
from profdb.ingest.reader.spool import Spool

_SITES_WITH_SHAPES = 100_000
_KINDS = {"C": "counter"} | dict.fromkeys("iInTp", "instant") | dict.fromkeys("stf", "flow")


@dataclass
class _Numbering:
    """Our ids for one decoder's."""

    sites: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    args: Ints = field(default_factory=lambda: np.zeros(0, np.int64))


class Assembly:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._numberings: dict[int, _Numbering] = {}
        self._pairing = Pairing(recording)
        self._events = 0
        self.sites: dict[SiteKey, int] = {}
        self.process_names: dict[str, str] = {}
        self.thread_names: dict[tuple[str, str], str] = {}
        self.memory: Spool[list[tuple[int, str, int, int | None]]] = Spool(recording.folder / "memory")
        """PyTorch's memory events. They wait for the trace's base time, which may come last."""

    def learn(self, decoded: Decoded) -> None:
        """Note a piece's new sites and arguments. Later pieces use them even if this one is thrown away."""
        if decoded.fresh:
            self._numberings[decoded.decoder] = _Numbering()
        ours = self._numberings[decoded.decoder]
        ours.sites = np.r_[ours.sites, np.array([self.site(key) for key in decoded.new_sites], np.int64)]
        ours.args = np.r_[ours.args, np.array([self._recording.arg_set(args) for args in decoded.new_args], np.int64)]

    def add(self, decoded: Decoded) -> None:
        ours = self._numberings[decoded.decoder]
        for table, batch in decoded.batches.items():
            batch["site_id"] = ours.sites[batch["site_id"]]
            if "arg_set" in batch:
                batch["arg_set"] = np.where(batch["arg_set"] == NULL, NULL, ours.args[np.maximum(batch["arg_set"], 0)])
            self._recording.add_events(table, batch)
        for row, template, values in decoded.singles:
            if template.problem:
                self._recording.problems.add(*template.problem, place=f"event {self._events + row + 1}")
            if template.flow:
                site, flow_id = self.site(template.flow[0]), template.flow[1]
                self._recording.add_event("flow_point", site_id=site, ts_ns=values[ev.TS], flow_id=flow_id)
            if template.table == ev.PAIRED:
                self._pairing.add(template, values)
            elif template.table == ev.METADATA:
                self._name(template)
        if decoded.memory:
            self.memory.append(decoded.memory)
        self._events += decoded.events

    def finish(self) -> None:
        for (begin, values), end in self._pairing.pairs():
            self._add_slice(begin, values, end and end[1][ev.TS] - values[ev.TS], end[0].args if end else b"")
        for track in self._recording.tracks:
            track.process = self.process_names.get(track.pid, track.process)
            track.thread = self.thread_names.get((track.pid, track.tid), track.thread)

    def add_memory_samples(self) -> None:
        offset, names = self._recording.time_offset_ns, ("ts_ns", "device", "allocated_bytes", "reserved_bytes")
        for samples in self.memory:
            times, *others = zip(*samples, strict=True)
            columns = dict(zip(names, ([ts_ns + offset for ts_ns in times], *others), strict=True))
            self._recording.add_many("memory_sample", columns | {"component": ["PyTorch"] * len(samples)})

    def site(self, key: SiteKey) -> int:
        if key not in self.sites and key.shapes and len(self.sites) > _SITES_WITH_SHAPES:
            if "shapes_not_summed" not in self._recording.problems.found:
                self._recording.problems.add("shapes_not_summed")
            key = key._replace(shapes=None)
        if key not in self.sites:
            kind = _KINDS.get(key.phase, "")
            track = self._recording.track(key.pid, key.tid)
            phase = key.phase if kind == "flow" else None
            self.sites[key] = self._recording.site(Site(track, kind, key.name, key.category, None, key.shapes, phase))
        return self.sites[key]

    def _add_slice(self, begin: Template, values: list[int], dur_ns: int | None, end_args: bytes) -> None:
        assert begin.site
        args: Any = begin.args or end_args
        if begin.args and end_args:
            args = ev.merged(ev.parse_json(begin.args)[0], ev.parse_json(end_args)[0], "begin")
        columns = {name: value for name, value in zip(ev.FIELDS[3:], values[3:], strict=True) if value != NULL}
        self._recording.add_event(
            "slice",
            site_id=self.site(begin.site),
            start_ns=values[ev.TS],
            dur_ns=dur_ns,
            arg_set=self._recording.arg_set(args),
            **columns,
        )

    def _name(self, template: Template) -> None:
        site = template.site
        assert site
        value = template.detail.get("name")
        if value is None:
            return
        if site.name == "process_name":
            self.process_names[site.pid] = str(value)
        elif site.name == "thread_name":
            self.thread_names[site.pid, site.tid] = str(value).strip()
