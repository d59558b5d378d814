"""MindSpore's memory profile, which counts GiB."""

from typing import Annotated, Any

import msgspec

from profdb.ingest.reader.recording import Recording, storable_json
from profdb.ingest.reader.source import Source
from profdb.ingest.reader.text import read_json

GiB = Annotated[float, msgspec.Meta(gt=-1e9, lt=1e9)]


class _Summary(msgspec.Struct):
    peak_mem: GiB
    capacity: GiB | None = None
    static_mem: GiB | None = None
    allocations: int | None = None
    deallocations: int | None = None


class _Node(msgspec.Struct):
    node_id: int | None = None
    name: str | None = None
    fullname: str | None = None
    allocations: int | None = None
    size: GiB | None = None
    allocated: GiB | None = None
    inputs: list[Any] = []
    outputs: list[Any] = []


class _Tensor(msgspec.Struct):
    tensor_id: int | None = None
    tensor_name: str | None = None
    size: GiB | None = None
    type: str | None = None
    shape: Any = None
    format: str | None = None
    data_type: str | None = None
    life_long: str | None = None
    life_start: int | None = None
    life_end: int | None = None


class _Graph(msgspec.Struct):
    nodes: list[_Node]
    lines: list[GiB] = []
    breakdowns: list[list[msgspec.Raw]] = []
    static_mem: GiB | None = None
    fp_start: int | None = None
    bp_end: int | None = None


def _bytes(gibibytes: float | None) -> int | None:
    return None if gibibytes is None else round(gibibytes * 2**30)


def read_summary(source: Source, recording: Recording) -> None:
    summary = read_json(source.file, recording.problems, _Summary)
    recording.add(
        "memory_summary",
        capacity_bytes=_bytes(summary.capacity),
        peak_bytes=_bytes(summary.peak_mem),
        static_bytes=_bytes(summary.static_mem),
        allocations=summary.allocations,
        deallocations=summary.deallocations,
    )


def read_details(source: Source, recording: Recording) -> None:
    for graph_id, graph in read_json(source.file, recording.problems, dict[int, _Graph]).items():
        marks = {"fp_start": graph.fp_start, "bp_end": graph.bp_end}
        recording.add("memory_graph", graph_id=graph_id, static_bytes=_bytes(graph.static_mem), **marks)
        for position, node in enumerate(graph.nodes):
            recording.add(
                "memory_node",
                graph_id=graph_id,
                position=position,
                node_id=node.node_id,
                name=node.name,
                full_name=node.fullname,
                allocations=node.allocations,
                size_bytes=_bytes(node.size),
                change_bytes=_bytes(node.allocated),
                used_bytes=_bytes(graph.lines[position]) if position < len(graph.lines) else None,
                inputs=storable_json(node.inputs).decode(),
                outputs=storable_json(node.outputs).decode(),
            )
        _store_tensors(graph_id, graph, recording)


def _store_tensors(graph_id: int, graph: _Graph, recording: Recording) -> None:
    """The file lists a tensor again at every node that it outlives. One row holds each such stretch."""
    stretches: list[tuple[bytes, list[int]]] = []
    latest: dict[bytes, list[int]] = {}
    for position, alive in enumerate(graph.breakdowns):
        for text in map(bytes, alive):
            if text in latest and latest[text][1] == position - 1:
                latest[text][1] = position
            else:
                latest[text] = [position, position]
                stretches.append((text, latest[text]))
    for text, (first, last) in stretches:
        try:
            tensor = msgspec.structs.asdict(msgspec.json.decode(text, type=_Tensor, strict=False))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            recording.problems.add("bad_row", f"{error}.", place=f"graph {graph_id}, node {first}")
            continue
        shape = tensor.pop("shape")
        recording.add(
            "memory_tensor",
            graph_id=graph_id,
            first_position=first,
            last_position=last,
            name=tensor.pop("tensor_name"),
            size_bytes=_bytes(tensor.pop("size")),
            shape=shape if shape is None or isinstance(shape, str) else storable_json(shape).decode(),
            **tensor,
        )
