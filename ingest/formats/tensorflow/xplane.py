"""XPlane, which today's TensorFlow and JAX write: planes hold lines, and lines hold events."""

import re
from dataclasses import replace
from typing import Any

from google.protobuf.message import DecodeError

from profdb.db.errors import InputError
from profdb.ingest.files.limits import RECORD_BYTES, TIME_NS
from profdb.ingest.formats.tensorflow.schema import message
from profdb.ingest.reader import wire
from profdb.ingest.reader.chrome.dialects import mark_step
from profdb.ingest.reader.recording import Recording, Site
from profdb.ingest.reader.source import Source

# A device's lines tell the same time at several levels, so each level is a kind of its own.
_DEVICE_LINES = {"XLA Ops": "xla_op", "XLA Modules": "xla_module", "TensorFlow Ops": "tf_op", "Framework Ops": "tf_op"}
_COLLECTIVE = re.compile(r"%?(all-(reduce|gather|to-all)|reduce-scatter|collective-permute|send|recv)\b")
_EPOCH_FROM_NS = 10**18


def read(source: Source, recording: Recording) -> None:
    data = source.file.content(recording.problems, 2 * RECORD_BYTES)
    try:
        whole = wire.whole_part(data, 0)
        space = message("XSpace").FromString(whole)
    except (ValueError, DecodeError) as error:
        raise InputError(f"{source.path}: not an XSpace message ({error}).") from None
    if len(whole) < len(data):
        recording.problems.add(
            "truncated", "it ends inside a plane. Those before were kept.", place=f"byte {len(whole)}"
        )
    for fault in space.errors:
        recording.problems.add("lost_records", f"the profiler reports: {fault[:300]}")
    recording.facts.host = next(iter(space.hostnames), None)
    planes = [_Plane(plane, recording) for plane in space.planes]
    # Newer profiles count from their own start, which one plane states.
    begin = next((value for plane in planes if (value := plane.stats.get("profile_start_time"))), 0)
    for plane in planes:
        plane.record(begin if isinstance(begin, int) and 0 < begin < TIME_NS else 0)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


class _Plane:
    def __init__(self, plane: Any, recording: Recording) -> None:
        self._plane = plane
        self._recording = recording
        self._stat_names = {entry.key: _text(entry.value.name) for entry in plane.stat_metadata}
        self._metadata = {
            entry.key: (_text(entry.value.name), _text(entry.value.display_name), self._values(entry.value.stats))
            for entry in plane.event_metadata
        }
        self.stats = self._values(plane.stats)
        self._device = plane.name.removeprefix("/device:") if plane.name.startswith("/device:") else None
        self._has_streams = any(line.name.startswith("Stream") for line in plane.lines)
        self._sites: dict[tuple[Any, ...], int] = {}

    def _values(self, stats: Any) -> dict[str, Any]:
        values = {}
        for stat in stats:
            for field, value in stat.ListFields():
                if field.name == "ref_value":
                    value = self._stat_names.get(value, "")
                elif isinstance(value, bytes):
                    value = _text(value) if field.name == "str_value" else value.hex()
                if field.name != "metadata_id":
                    values[self._stat_names.get(stat.metadata_id, str(stat.metadata_id))] = value
        return values

    def record(self, begin_ns: int) -> None:
        recording = self._recording
        model = self.stats.get("gpu_device_name") or self.stats.get("device_type_string")
        recording.facts.device_model = recording.facts.device_model or (str(model) if model else None)
        for line in self._plane.lines:
            track = recording.track(
                self._plane.name, line.id, thread=line.display_name or line.name, device=self._device
            )
            origin = line.timestamp_ns + (begin_ns if line.timestamp_ns < _EPOCH_FROM_NS else 0)
            for event in line.events:
                if event.HasField("num_occurrences"):
                    recording.problems.add("unknown_event", "a count of events, without their times, is not stored.")
                else:
                    self._event(event, line.name, track, origin + (event.offset_ps + 500) // 1000)

    def _event(self, event: Any, line: str, track: int, start: int) -> None:
        recording = self._recording
        name, shown, shared = self._metadata.get(event.metadata_id, (str(event.metadata_id), "", {}))
        args = shared | self._values(event.stats)
        correlation = args.pop("correlation_id") if event.duration_ps and _is_id(args.get("correlation_id")) else None
        step = args["step_num"] if _is_id(args.get("step_num")) and not self._device else None
        key = (track, event.metadata_id, bool(event.duration_ps), correlation is None, step)
        if key not in self._sites:
            site = Site(track, "instant", name, line)
            if event.duration_ps:
                site = self._classified(site, shown, launches=correlation is not None)
                mark_step(site, recording.options.step_marker)
                if step is not None and recording.options.step_marker is None:
                    site = replace(site, kind="user_annotation", marks_step=True, step=step)
            self._sites[key] = recording.site(site)
        common = {"site_id": self._sites[key], "arg_set": recording.arg_set(args)}
        if event.duration_ps:
            dur = (event.duration_ps + 500) // 1000
            recording.add_event("slice", **common, start_ns=start, dur_ns=dur, correlation=correlation)
        else:
            recording.add_event("instant", **common, ts_ns=start)

    def _classified(self, site: Site, shown: str, *, launches: bool) -> Site:
        line, name = site.category or "", site.name
        if self._device is None:
            is_op = bool(shown) and name.endswith(f":{shown}")
            kind = (
                "cuda_runtime" if launches else "cpu_op" if is_op else "python_function" if name[:1] == "$" else "host"
            )
            return replace(site, kind=kind, category=None, op_type=shown if is_op else None)
        if line.startswith("Stream"):
            copies = {"memcpy": "gpu_memcpy", "memset": "gpu_memset"}
            return replace(site, kind=copies.get(name[:6].lower(), "kernel"))
        kind = _DEVICE_LINES.get(line, "summary")
        # On a TPU the XLA operators are the finest account of the device's work.
        works = kind == "xla_op" and not self._has_streams
        role = ("communication" if _COLLECTIVE.match(name) else "compute") if works else None
        return replace(site, kind=kind, name=shown or name if kind == "xla_op" else name, role=role)


def _is_id(value: Any) -> bool:
    return isinstance(value, int) and 0 <= value < 2**62
