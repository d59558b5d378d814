"""tfdbg v2 dumps, from TensorFlow's own dumper and from callbacks that wrap outputs in `DebugIdentityV2`."""

import heapq
import re
from collections.abc import Iterator
from typing import Any

from profdb.ingest.formats.tensorflow import tensors
from profdb.ingest.formats.tensorflow.records import messages
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.source import Source

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def read(source: Source, recording: Recording) -> None:
    def events(part: str) -> Iterator[tuple[str, str, Any]]:
        for file in source.files:
            if file.name.lower().endswith(f".{part}"):
                yield from (
                    (file.path, place, event) for place, event in messages(file, recording.problems, "DebugEvent")
                )

    graphs: dict[str, str] = {}
    op_types: dict[tuple[str, str], str] = {}
    for *_, event in events("graphs"):
        if event.HasField("debugged_graph"):
            graphs[event.debugged_graph.graph_id] = event.debugged_graph.graph_name
        creation = event.graph_op_creation
        op_types[creation.graph_id, creation.op_name] = creation.op_type

    dumped = heapq.merge(events("graph_execution_traces"), events("execution"), key=lambda found: found[2].wall_time)
    for path, place, event in dumped:
        ts_ns = round(event.wall_time * 1e6) * 1000 if 0 < event.wall_time < 4e9 else None
        recording.facts.started_ns = recording.facts.started_ns or ts_ns
        for row, code, tensor, is_whole in _outputs(event, graphs, op_types):
            mode = tensors.MODES[code] if 0 <= code < len(tensors.MODES) else str(code)
            try:
                whole = is_whole or mode == "FULL_TENSOR"
                figures = tensors.of_tensor(tensor) if whole else tensors.of_summary(tensor, mode)
            except ValueError as error:
                recording.problems.add("bad_record", f"{row['op_name'][:80]}: {error}.", place=place, path=path)
                continue
            recording.add("tensor_stat", ts_ns=ts_ns, mode=mode, **row, **figures)


def _outputs(
    event: Any, graphs: dict[str, str], op_types: dict[tuple[str, str], str]
) -> Iterator[tuple[dict[str, Any], int, Any, bool]]:
    if event.HasField("graph_execution_trace"):
        trace = event.graph_execution_trace
        context = trace.tfdbg_context_id
        row = {"graph": graphs.get(context) or context, "op_name": trace.op_name, "output_slot": trace.output_slot}
        # A callback names the graph where TensorFlow's dumper has an id, and dumps whole tensors in any mode.
        from_callback = context not in graphs and not _UUID.fullmatch(context)
        op_type = op_types.get((context, trace.op_name))
        yield row | {"op_type": op_type}, trace.tensor_debug_mode, trace.tensor_proto, from_callback
    # An execution that calls a graph repeats that graph's outputs.
    elif not event.execution.graph_id:
        execution = event.execution
        for slot, tensor in enumerate(execution.tensor_protos):
            row = {"op_name": execution.op_type, "op_type": execution.op_type, "output_slot": slot}
            yield row, execution.tensor_debug_mode, tensor, False
