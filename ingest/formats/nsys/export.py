"""The export's tables. Each exists only if what it holds was traced."""

import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from profdb.db.columns import NULL, Columns, numbered


@dataclass(frozen=True)
class Activity:
    table: str
    kind: str
    owner: str
    """The column whose bits above the lowest 24 are the process."""
    shared: tuple[str, ...]
    """Columns that many rows have in common."""


_ON_DEVICE = ("deviceId", "streamId")
_LAUNCH = ("gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ", "registersPerThread")
GRAPHS = Activity("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", "kernel", "globalPid", (*_ON_DEVICE, "graphId"))
ACTIVITIES = [
    Activity(
        "CUPTI_ACTIVITY_KIND_KERNEL",
        "kernel",
        "globalPid",
        (*_ON_DEVICE, "demangledName", *_LAUNCH, "staticSharedMemory", "dynamicSharedMemory"),
    ),
    Activity("CUPTI_ACTIVITY_KIND_MEMCPY", "gpu_memcpy", "globalPid", (*_ON_DEVICE, "copyKind", "bytes")),
    Activity("CUPTI_ACTIVITY_KIND_MEMSET", "gpu_memset", "globalPid", (*_ON_DEVICE, "bytes")),
    GRAPHS,
    Activity("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "cuda_sync", "globalPid", (*_ON_DEVICE, "syncType")),
    Activity("CUPTI_ACTIVITY_KIND_RUNTIME", "cuda_runtime", "globalTid", ("globalTid", "nameId", "returnValue")),
]
NVTX = Activity("NVTX_EVENTS", "user_annotation", "globalTid", ())


def connect(path: Path) -> sqlite3.Connection:
    # Immutable, so that not even a journal or a lock file is made beside it.
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)
    connection.execute("PRAGMA trusted_schema = OFF")
    connection.text_factory = lambda text: text.decode(errors="replace")
    return connection


def tables(connection: sqlite3.Connection) -> set[str]:
    return {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def columns(connection: sqlite3.Connection, table: str) -> set[str]:
    return {row[1] for row in connection.execute(f"PRAGMA table_info({table})")}


def processes(connection: sqlite3.Connection) -> list[tuple[int, int | None]]:
    """The processes that use a GPU, with their busiest device and in its order; without any, those that were traced."""
    present = tables(connection)
    for group in (ACTIVITIES[:-2], [ACTIVITIES[-1], NVTX]):
        busy: dict[int, Counter[int | None]] = {}
        for activity in (activity for activity in group if activity.table in present):
            device = "deviceId" if "deviceId" in activity.shared else "NULL"
            query = (
                f"SELECT {activity.owner} >> 24, {device}, total(end - start) FROM {activity.table} "
                f"WHERE {activity.owner} NOTNULL GROUP BY 1, 2"
            )
            for process, device_id, spent in connection.execute(query):
                busy.setdefault(process, Counter())[device_id] += spent
        if busy:
            found = [(process, devices.most_common(1)[0][0]) for process, devices in busy.items()]
            return sorted(found, key=lambda item: (item[1] or 0, item[0]))
    return []


def read_rows(path: Path, process: int, part: tuple[Activity, list[str], int, int]) -> tuple[list[Any], Columns]:
    """A range of one process's rows: the distinct values of their shared columns, and the rest as columns."""
    activity, shared, first, last = part
    # SQLite writes a column as text faster than Python makes an object of each cell.
    numbers = ", ".join(f"json_group_array({column})" for column in ("start", "end", "coalesce(correlationId, -1)"))
    with closing(connect(path)) as connection:
        *texts, others = connection.execute(
            f"SELECT {numbers}, CAST(group_concat(json_array({', '.join(shared)}), char(10)) AS BLOB) "
            f"FROM {activity.table} WHERE rowid BETWEEN ? AND ? AND {activity.owner} >> 24 = ?",
            (first, last, process),
        ).fetchone()
    if others is None:
        return [], {}
    start, ends, correlation = (np.array(msgspec.json.decode(text, type=list[int]), np.int64) for text in texts)
    distinct, which = numbered(others.split(b"\n"))
    return [tuple(msgspec.json.decode(key)) for key in distinct], {
        "shared": which,
        "start_ns": start,
        "dur_ns": ends - start,
        "correlation": np.where(correlation < 0, NULL, correlation),
    }


def began_ns(connection: sqlite3.Connection) -> int | None:
    if "TARGET_INFO_SESSION_START_TIME" not in tables(connection):
        return None
    began = connection.execute("SELECT min(utcEpochNs) FROM TARGET_INFO_SESSION_START_TIME").fetchone()[0]
    return began if isinstance(began, int) else None
