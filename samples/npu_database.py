"""torch_npu's database export of a made-up job, at profiler level 0. With `host`: operators, and memory."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from profdb.samples.kernels import PER_STEP, START_NS, kernels, steps

_THREAD = 500 << 32 | 500
_TEXTS = ["KERNEL_AICORE", "AI_CORE", "MatMulV2", "aten::mm", '"32,512;512,64"', "FLOAT;FLOAT", "PTA"]
_KERNEL, _CORE, _TYPE, _OPERATOR, _SHAPES, _TYPES, _ALLOCATOR = range(PER_STEP, PER_STEP + len(_TEXTS))
_SCHEMA = """
CREATE TABLE META_DATA (name TEXT, value TEXT);
CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
CREATE TABLE HOST_INFO (hostUid TEXT, hostName TEXT);
CREATE TABLE NPU_INFO (id INTEGER, name TEXT);
CREATE TABLE RANK_DEVICE_MAP (rankId INTEGER, deviceId INTEGER);
CREATE TABLE STEP_TIME (id INTEGER, startNs INTEGER, endNs INTEGER);
CREATE TABLE TASK (startNs INTEGER, endNs INTEGER, deviceId INTEGER, connectionId INTEGER, globalTaskId INTEGER,
  taskType INTEGER, streamId INTEGER);
CREATE TABLE COMPUTE_TASK_INFO (name INTEGER, globalTaskId INTEGER PRIMARY KEY, blockDim INTEGER, taskType INTEGER,
  opType INTEGER, inputDataTypes INTEGER, inputShapes INTEGER);
CREATE TABLE PYTORCH_API (startNs TEXT, endNs TEXT, globalTid INTEGER, connectionId INTEGER, name INTEGER,
  sequenceNumber INTEGER, type INTEGER);
CREATE TABLE CONNECTION_IDS (id INTEGER, connectionId INTEGER);
CREATE TABLE MEMORY_RECORD (component INTEGER, timestamp INTEGER, totalAllocated INTEGER, totalReserved INTEGER,
  deviceId INTEGER);
"""


def write_export(folder: Path, count: int, *, rank: int = 0, host: bool = True) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(folder / f"ascend_pytorch_profiler_{rank}.db")) as export, export:
        export.executescript(_SCHEMA)

        def add(table: str, values: str, rows: Iterable[tuple[Any, ...]]) -> None:
            export.executemany(f"INSERT INTO {table} VALUES ({values})", rows)

        add("META_DATA", "'SCHEMA_VERSION_MAJOR', ?", [("1",)])
        add("STRING_IDS", "?, ?", enumerate([*(f"aclnnMm_MatMulV2_{n}" for n in range(PER_STEP)), *_TEXTS]))
        add("HOST_INFO", "'1', ?", [("node-1",)])
        add("NPU_INFO", "?, 'Ascend910B'", [(rank,)])
        add("RANK_DEVICE_MAP", "?, ?", [(rank, rank)])
        add("TASK", f"?, ?, {rank}, ?, ?, {_KERNEL}, 2", ((k.start_ns, k.end_ns, k.id, k.id) for k in kernels(count)))
        described = f"?, ?, 24, {_CORE}, {_TYPE}, {_TYPES}, {_SHAPES}"
        add("COMPUTE_TASK_INFO", described, ((k.name, k.id) for k in kernels(count)))
        if host:
            add("STEP_TIME", "?, ?, ?", steps(count))
            operators = ((k.launch_ns, k.launch_ns + 5000, k.id + 7) for k in kernels(count))
            add("PYTORCH_API", f"?, ?, {_THREAD}, ?, {_OPERATOR}, -1, 50001", operators)
            add("CONNECTION_IDS", "?, ?", ((k.id + 7, k.id) for k in kernels(count)))
            add("MEMORY_RECORD", f"{_ALLOCATOR}, ?, ?, 8192, {rank}", [(START_NS, 1024), (START_NS + 50, 4096)])
