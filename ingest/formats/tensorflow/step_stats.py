"""`StepStats` and `RunMetadata`, from TensorFlow and from hardware simulators."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from profdb.db.errors import InputError
from profdb.ingest.files import as_utf8
from profdb.ingest.files.limits import RECORD_BYTES
from profdb.ingest.formats.tensorflow import starts_with_device
from profdb.ingest.formats.tensorflow.schema import message
from profdb.ingest.reader import wire
from profdb.ingest.reader.recording import Recording, Site, storable_json
from profdb.ingest.reader.source import Source

CATEGORY = "step_stats"
_STREAM = re.compile(r"(.*)/(?:stream:(all|\d+)|(memcpy)).*")


def read(source: Source, recording: Recording) -> None:
    form, name = source.details["form"]
    data = source.file.content(recording.problems, RECORD_BYTES)
    parsed = (_parse_text if form == "text" else _parse_binary)(data, name, recording)
    Recorder(recording).add(parsed if name == "RunMetadata" else message("RunMetadata")(step_stats=parsed), None)


def _parse_binary(data: bytes, name: str, recording: Recording) -> Any:
    try:
        whole = wire.whole_part(data, 1 if name == "StepStats" else 2)
        parsed = message(name).FromString(whole)
    except (ValueError, DecodeError) as error:
        raise InputError(f"{recording.problems.path}: not a {name} message ({error}).") from None
    if whole != data:
        recording.problems.add("truncated", "it ends inside a node. Those before were kept.", place=f"byte {len(data)}")
    return parsed


def _parse_text(data: bytes, name: str, recording: Recording) -> Any:
    text = b"".join(as_utf8([data])).decode(errors="replace")
    try:
        return text_format.Parse(text, message(name)(), allow_unknown_field=True)
    except (text_format.ParseError, RecursionError, ValueError) as error:
        fault = str(error)[:200]
    # If the fault lies in the last node, as in a file cut short, the nodes before it can be closed off.
    last = max(text.rfind("node_stats"), 0)
    try:
        kept = text_format.Parse(text[:last] + "}" * (1 if name == "StepStats" else 2), message(name)(), True)
    except (text_format.ParseError, RecursionError, ValueError):
        raise InputError(f"{recording.problems.path}, line {fault}") from None
    line = text.count("\n", 0, last) + 1
    recording.problems.add("truncated", "it breaks off in this node. Those before were kept.", place=f"line {line}")
    return kept


class Recorder:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._unit_ns = 1000 if recording.options.time_unit == "us" else 1
        self._sites: dict[tuple[int, str, str, str | None], int] = {}
        self._graph_nodes: set[tuple[str, str]] = set()
        self._flows = 0

    def add(self, metadata: Any, step: int | None) -> None:
        devices = metadata.step_stats.dev_stats
        streams = {m[1] for d in devices if (m := _STREAM.fullmatch(d.device)) and m[2] != "all" and d.node_stats}
        simulated = any(device.device.startswith("INSTRUCTIONS") for device in devices)
        for device in devices:
            stream = _STREAM.fullmatch(device.device)
            if stream and stream[2] == "all" and stream[1] in streams:
                self._recording.problems.add("repeated_events", count=len(device.node_stats))
            elif stream:
                self._add_nodes(device, "gpu_memcpy" if stream[3] else "kernel", stream[1], step)
            else:
                # A simulator's other tracks show the same instructions on the units that they use.
                is_resource = simulated and not device.device.startswith("INSTRUCTIONS")
                self._add_nodes(device, "resource" if is_resource else "tf_op", None, step)
        for graph, nodes in _graphs(metadata):
            for node in nodes:
                if (graph, node.name) not in self._graph_nodes:
                    self._graph_nodes.add((graph, node.name))
                    info = storable_json({"inputs": list(node.input), "device": node.device}).decode()
                    self._recording.add("graph_op", graph=graph, name=node.name, op_type=node.op, op_info=info)

    def _add_nodes(self, device: Any, kind: str, gpu: str | None, step: int | None) -> None:
        recording = self._recording
        threads = {entry.key: entry.value for entry in device.thread_names}
        placed: dict[str, tuple[int, int]] = {}
        dependent: list[tuple[int, int, list[str]]] = []
        for node in device.node_stats:
            track = recording.track(device.device, node.thread_id, thread=threads.get(node.thread_id, ""), device=gpu)
            op_type, inputs = _label(node.node_name, node.timeline_label)
            start = node.all_start_nanos or node.all_start_micros * self._unit_ns
            dur = node.all_end_rel_nanos or node.all_end_rel_micros * self._unit_ns
            args = json_format.MessageToDict(node, preserving_proto_field_name=True)
            args.pop("node_name", None)
            is_copy = kind == "kernel" and node.node_name.rpartition(":")[2].startswith("MEMCPY")
            site = self._site(track, "gpu_memcpy" if is_copy else kind, node.node_name, op_type)
            recording.add_event(
                "slice", site_id=site, start_ns=start, dur_ns=dur, step=step, arg_set=recording.arg_set(args)
            )
            placed.setdefault(node.node_name, (track, start))
            dependent.append((track, start, inputs if kind == "tf_op" else []))
            for use in node.memory:
                if use.allocator_bytes_in_use:
                    figures = {"ts_ns": start + dur, "allocated_bytes": use.allocator_bytes_in_use}
                    recording.add("memory_sample", component=use.allocator_name, device=device.device, **figures)
        for track, start, inputs in dependent:
            for name in inputs:
                if producer := placed.get(name) or placed.get(re.sub(r"^\^|:\d+$", "", name)):
                    self._flows += 1
                    for phase, (on, at) in (("s", producer), ("f", (track, start))):
                        site = self._site(on, "flow", "dependency", None, phase)
                        recording.add_event("flow_point", site_id=site, ts_ns=at, flow_id=self._flows)

    def _site(self, track: int, kind: str, name: str, op_type: str | None, phase: str | None = None) -> int:
        key = (track, kind, name, op_type or phase)
        if key not in self._sites:
            self._sites[key] = self._recording.site(Site(track, kind, name, CATEGORY, op_type, phase=phase))
        return self._sites[key]


def _label(name: str, label: str) -> tuple[str | None, list[str]]:
    """The operator and the inputs in `name = Op(input, …)`, which may stand behind a note in brackets."""
    _, found, call = label.partition(f"{name} = ")
    op_type, bracket, inputs = (call if found else label.partition(" = ")[2]).partition("(")
    if not bracket:
        return (name.rpartition(":")[2] if re.fullmatch(r".+:[A-Z]\w*", name) else None), []
    return op_type.strip() or None, [part for part in inputs.rpartition(")")[0].split(", ") if part]


def _graphs(metadata: Any) -> Iterator[tuple[str, Any]]:
    for number, graph in enumerate(metadata.partition_graphs):
        yield f"partition {number}", graph.node
    for function, graphs in enumerate(metadata.function_graphs):
        yield f"function {function}, before optimization", graphs.pre_optimization_graph.node
        yield f"function {function}, after optimization", graphs.post_optimization_graph.node
        for number, graph in enumerate(graphs.partition_graphs):
            yield f"function {function}, partition {number}", graph.node


def rebuild(slices: Iterable[dict[str, Any]], *, text: bool) -> bytes:
    """`StepStats` again, from the rows of `v_slice_args` that this reader stored."""
    stats = message("StepStats")()
    devices: dict[str, Any] = {}
    named: set[tuple[str, str]] = set()
    for row in slices:
        if row["pid"] not in devices:
            devices[row["pid"]] = stats.dev_stats.add(device=row["pid"])
        device = devices[row["pid"]]
        node = json_format.ParseDict(row["args"] or {}, device.node_stats.add(node_name=row["name"]), True)
        if row["thread"] != row["tid"] and (row["pid"], row["tid"]) not in named:
            named.add((row["pid"], row["tid"]))
            device.thread_names.add(key=node.thread_id, value=row["thread"])
    serialized: bytes = text_format.MessageToString(stats).encode() if text else stats.SerializeToString()
    return serialized


def as_run_metadata(serialized: bytes) -> bytes:
    """`RunMetadata` from either message."""
    return (
        b"\x0a" + wire.varint(len(serialized)) + serialized if starts_with_device(serialized[:4096], 2) else serialized
    )
