"""The export's tables. Each exists only if what it holds was traced."""

import sqlite3
from collections import Counter
from dataclasses import dataclass

from profdb.ingest.reader.databases import tables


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


def began_ns(connection: sqlite3.Connection) -> int | None:
    if "TARGET_INFO_SESSION_START_TIME" not in tables(connection):
        return None
    began = connection.execute("SELECT min(utcEpochNs) FROM TARGET_INFO_SESSION_START_TIME").fetchone()[0]
    return began if isinstance(began, int) else None
