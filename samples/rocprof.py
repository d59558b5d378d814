"""One made-up process as rocprofv3 writes it, in each of its forms. With `host`: HIP calls, a copy and ROCTx steps."""

import csv
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from profdb.samples.kernels import NAMES, START_NS, kernels, steps

PID, MODEL = 908, "AMD Instinct MI300X"
_LAUNCH, _MARKER, _COPY = "hipLaunchKernel", "MARKER_CORE_API", "MEMORY_COPY_HOST_TO_DEVICE"
_COPIED = (START_NS + 2000, START_NS + 8000)

_ROCPD = """
CREATE TABLE rocpd_metadata (tag TEXT, value TEXT);
CREATE TABLE processes (guid TEXT, pid INTEGER, init INTEGER, hostname TEXT, command TEXT);
CREATE TABLE rocpd_info_agent (id INTEGER PRIMARY KEY, guid TEXT, type TEXT, type_index INTEGER, product_name TEXT);
CREATE TABLE rocpd_info_kernel_symbol (id INTEGER PRIMARY KEY, guid TEXT, display_name TEXT);
CREATE TABLE rocpd_event (id INTEGER PRIMARY KEY, guid TEXT, category TEXT, stack_id INTEGER, extdata TEXT);
CREATE TABLE rocpd_kernel_dispatch (id INTEGER PRIMARY KEY, guid TEXT, agent_id INTEGER, kernel_id INTEGER,
  event_id INTEGER, start INTEGER, end INTEGER, grid_x INTEGER);
CREATE TABLE rocpd_region (id INTEGER PRIMARY KEY, guid TEXT, name TEXT, event_id INTEGER, start INTEGER, end INTEGER);
CREATE TABLE rocpd_memory_copy (id INTEGER PRIMARY KEY, guid TEXT, name TEXT, start INTEGER, end INTEGER, size INTEGER);
CREATE TABLE rocpd_sample (id INTEGER PRIMARY KEY, guid TEXT);
CREATE VIEW kernels AS SELECT k.*, a.type_index AS agent_type_index, 1 AS queue_id, 1 AS stream_id, 1 AS grid_y,
  1 AS grid_z, 256 AS workgroup_x, 1 AS workgroup_y, 1 AS workgroup_z, e.stack_id FROM rocpd_kernel_dispatch k
  JOIN rocpd_info_agent a ON a.id = k.agent_id AND a.guid = k.guid
  JOIN rocpd_info_kernel_symbol s ON s.id = k.kernel_id AND s.guid = k.guid
  JOIN rocpd_event e ON e.id = k.event_id AND e.guid = k.guid;
CREATE VIEW regions AS SELECT r.*, p.pid, p.pid AS tid, e.category, e.stack_id, e.extdata FROM rocpd_region r
  JOIN rocpd_event e ON e.id = r.event_id AND e.guid = r.guid JOIN processes p ON p.guid = r.guid;
CREATE VIEW memory_copies AS SELECT *, 'CPU' AS src_agent_type, 0 AS src_agent_type_index, 'GPU' AS dst_agent_type,
  0 AS dst_agent_type_index, 1 AS stream_id, 0 AS stack_id FROM rocpd_memory_copy;
"""


def _calls(count: int) -> Iterator[tuple[str, str, int, int, int]]:
    """The domain, name, correlation, start and end of each."""
    yield from (("HIP_RUNTIME_API", _LAUNCH, k.id, k.launch_ns, k.launch_ns + 5000) for k in kernels(count))
    yield from ((_MARKER, f"ProfilerStep#{n}", count + 1 + n, start, end) for n, start, end in steps(count))


def write_json(folder: Path, count: int, *, host: bool = True) -> None:
    def record(kind: int, correlation: int, start: int, end: int, **more: Any) -> dict[str, Any]:
        ids = {"size": 184, "kind": kind, "operation": 0, "thread_id": PID}
        correlated = {"correlation_id": {"internal": correlation, "external": 0}}
        return ids | correlated | {"start_timestamp": start, "end_timestamp": end} | more

    def dispatches() -> Iterator[dict[str, Any]]:
        for k in kernels(count):
            info = {"agent_id": {"handle": 2}, "queue_id": {"handle": 1}, "kernel_id": k.name, "dispatch_id": k.id}
            info |= {"workgroup_size": {"x": 256, "y": 1, "z": 1}, "grid_size": {"x": k.grid, "y": 1, "z": 1}}
            yield record(0, k.id, k.start_ns, k.end_ns, dispatch_info=info, stream_id={"handle": 1})

    calls = list(_calls(count)) if host else []
    kinds = [("KERNEL_DISPATCH", ""), ("HIP_RUNTIME_API", _LAUNCH), (_MARKER, "roctxRangePop"), ("MEMORY_COPY", _COPY)]
    gpu = {"id": {"handle": 2}, "type": 2, "logical_node_id": 1, "gpu_index": 0, "product_name": MODEL}
    head = {
        "metadata": {"pid": PID, "init_time": START_NS, "node": {"hostname": "node-1"}, "command": ["--key=secret"]},
        "agents": [{"id": {"handle": 1}, "type": 1, "logical_node_id": 0}, gpu],
        "strings": {
            "buffer_records": [{"kind": kind, "operations": [operation]} for kind, operation in kinds],
            "marker_api": [{"key": call[2], "value": call[1]} for call in calls if call[0] == _MARKER],
        },
        "kernel_symbols": [{"kernel_id": n, "formatted_kernel_name": name} for n, name in enumerate(NAMES)],
    }
    ends: dict[str, Any] = {"src_agent_id": {"handle": 1}, "dst_agent_id": {"handle": 2}, "stream_id": {"handle": 1}}
    records: dict[str, Iterator[dict[str, Any]]] = {
        "kernel_dispatch": dispatches(),
        "hip_api": (record(1, *call[2:]) for call in calls if call[0] != _MARKER),
        "marker_api": (record(2, *call[2:]) for call in calls if call[0] == _MARKER),
        "memory_copy": iter([record(3, 0, *_COPIED, bytes=4096, **ends)] * host),
    }
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{PID}_results.json").open("w") as file:
        file.write(f'{{"rocprofiler-sdk-tool":[{json.dumps(head)[:-1]},"buffer_records":')
        for place, (name, rows) in enumerate(records.items()):
            file.write(f'{"," if place else "{"}"{name}":[')
            separator = ""
            while part := list(islice(rows, 10_000)):
                file.write(separator + json.dumps(part, separators=(",", ":"))[1:-1])
                separator = ","
            file.write("]")
        file.write("}}]}")


def write_csv(folder: Path, count: int, *, host: bool = True) -> None:
    def table(name: str, headings: str, rows: Iterable[Iterable[object]]) -> None:
        with (folder / f"{PID}_{name}.csv").open("w", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
            writer.writerow(headings.split())
            writer.writerows(rows)

    folder.mkdir(parents=True, exist_ok=True)
    timed = "Correlation_Id Start_Timestamp End_Timestamp"
    sizes = " ".join(f"{what}_Size_{axis}" for what in ("Workgroup", "Grid") for axis in "XYZ")
    table("agent_info", "Node_Id Logical_Node_Id Agent_Type Product_Name", [(0, 0, "CPU", ""), (1, 1, "GPU", MODEL)])
    where = ("KERNEL_DISPATCH", "Agent 1", 1, 1, PID)
    table(
        "kernel_trace",
        f"Kind Agent_Id Queue_Id Stream_Id Thread_Id Dispatch_Id Kernel_Id Kernel_Name {timed} {sizes}",
        (
            (*where, k.id, k.name, NAMES[k.name], k.id, k.start_ns, k.end_ns, 256, 1, 1, k.grid, 1, 1)
            for k in kernels(count)
        ),
    )
    if host:
        for name, is_marker in (("hip_api_trace", False), ("marker_api_trace", True)):
            rows = ((*call[:2], PID, PID, *call[2:]) for call in _calls(count) if (call[0] == _MARKER) == is_marker)
            table(name, f"Domain Function Process_Id Thread_Id {timed}", rows)
        headings = f"Kind Direction Stream_Id Source_Agent_Id Destination_Agent_Id {timed}"
        table("memory_copy_trace", headings, [("MEMORY_COPY", _COPY, 1, "Agent 0", "Agent 1", 0, *_COPIED)])


def write_rocpd(folder: Path, count: int, *, host: bool = True) -> None:
    """The views and tables that profdb reads. Real ones have more columns, and join more tables."""
    folder.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(folder / f"{PID}_results.db")) as database, database:
        database.executescript(_ROCPD)

        def add(table: str, values: str, rows: Iterable[tuple[Any, ...]]) -> None:
            database.executemany(f"INSERT INTO {table} VALUES ({values})", rows)

        add("rocpd_metadata", "'schema_version', ?", [("3",)])
        add("processes", "'g', ?, ?, 'node-1', '--key=secret'", [(PID, START_NS)])
        add("rocpd_info_agent", "?, 'g', ?, 0, ?", [(0, "CPU", ""), (1, "GPU", MODEL)])
        add("rocpd_info_kernel_symbol", "?, 'g', ?", enumerate(NAMES))
        add("rocpd_event", "?, 'g', 'KERNEL_DISPATCH', ?, '{}'", ((k.id, k.id) for k in kernels(count)))
        rows = ((k.id, k.name, k.id, k.start_ns, k.end_ns, k.grid) for k in kernels(count))
        add("rocpd_kernel_dispatch", "?, 'g', 1, ?, ?, ?, ?, ?", rows)
        for event, (domain, name, correlation, start, end) in enumerate(_calls(count) if host else (), count + 1):
            add("rocpd_event", "?, 'g', ?, ?, ?", [(event, domain, correlation, json.dumps({"message": name}))])
            function = "roctxThreadRangeA" if domain == _MARKER else name
            add("rocpd_region", "NULL, 'g', ?, ?, ?, ?", [(function, event, start, end)])
        add("rocpd_memory_copy", "1, 'g', ?, ?, ?, 4096", [(_COPY, *_COPIED)] * host)
