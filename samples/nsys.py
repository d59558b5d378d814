"""An Nsight Systems SQLite export of a made-up job."""

import random
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

STARTED_NS = 1_790_000_000 * 10**9
_KERNELS = 60
_LAUNCH_NAME = 1000
_SCHEMA = """
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE TARGET_INFO_SESSION_START_TIME (utcEpochNs INTEGER);
CREATE TABLE TARGET_INFO_SYSTEM_ENV (name TEXT, value TEXT);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start INTEGER, end INTEGER, deviceId INTEGER, streamId INTEGER,
  correlationId INTEGER, globalPid INTEGER, demangledName INTEGER, registersPerThread INTEGER, gridX INTEGER,
  gridY INTEGER, gridZ INTEGER, blockX INTEGER, blockY INTEGER, blockZ INTEGER, staticSharedMemory INTEGER,
  dynamicSharedMemory INTEGER);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start INTEGER, end INTEGER, globalTid INTEGER, correlationId INTEGER,
  nameId INTEGER, returnValue INTEGER);
CREATE TABLE NVTX_EVENTS (start INTEGER, end INTEGER, eventType INTEGER, text TEXT, textId INTEGER, globalTid INTEGER);
"""


def write_export(path: Path, kernels: int, *, processes: int = 1, launches: bool = True, ranges: bool = False) -> None:
    """So many kernels for each process. The first process has the last device, so rank and pid order differ."""
    path.parent.mkdir(parents=True, exist_ok=True)
    chance = random.Random(0)

    def each() -> Iterator[tuple[int, int, int, int]]:
        for number in range(kernels):
            for process in range(processes):
                yield number, number * 100_000, processes - 1 - process, (1 << 24 | 500 + process) << 24

    with closing(sqlite3.connect(path)) as export, export:
        export.executescript(_SCHEMA)
        names = [(n, f"void at::native::elementwise_kernel<128, {n}, float>(int, float*)") for n in range(_KERNELS)]
        export.executemany("INSERT INTO StringIds VALUES (?, ?)", [*names, (_LAUNCH_NAME, "cudaLaunchKernel_v7000")])
        export.execute("INSERT INTO TARGET_INFO_SESSION_START_TIME VALUES (?)", (STARTED_NS,))
        export.execute(
            "INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('Hostname', 'node-1'), ('Environment', 'KEY=secret')"
        )
        export.executemany(
            "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, ?, 7, ?, ?, ?, 32, ?, 4, 1, 256, 1, 1, 0, 0)",
            (
                (at + 9000, at + chance.randrange(11_000, 99_000), gpu, n, pid, n % _KERNELS, 1 + n % 1200)
                for n, at, gpu, pid in each()
            ),
        )
        if launches:
            export.executemany(
                f"INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (?, ?, ?, ?, {_LAUNCH_NAME}, 0)",
                ((at + 1000, at + 6000, pid + 77, n) for n, at, _, pid in each()),
            )
        if ranges:
            export.executemany(
                "INSERT INTO NVTX_EVENTS VALUES (?, ?, 59, ?, NULL, ?)",
                ((at, at + 8000, f"aten::op{gpu}, op_id = {n + 1}", pid + 77) for n, at, gpu, pid in each()),
            )
