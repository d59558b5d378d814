"""Memory and communication, as the rows that the text export gives."""

from collections.abc import Iterator
from typing import Any

from profdb.ingest.formats.ascend import transfers
from profdb.ingest.formats.ascend.database.export import Export, opened
from profdb.ingest.reader import Recording, Source
from profdb.ingest.reader.values import scaled


def _whole(value: Any) -> int | None:
    return None if value is None else scaled(value, 0)


def _add_samples(recording: Recording, rows: Iterator[tuple[Any, ...]]) -> None:
    for component, device, time, allocated, reserved in rows:
        sizes = {"allocated_bytes": _whole(allocated), "reserved_bytes": _whole(reserved)}
        recording.add("memory_sample", component=component, device=f"NPU:{device}", ts_ns=scaled(time, 0), **sizes)


def read_memory(source: Source, recording: Recording) -> None:
    with opened(source, recording) as export:
        names = ("deviceId|device_id", "timestamp|time_stamp", "totalAllocated|total_allocated")
        columns = export.optional("MEMORY_RECORD", *names, "totalReserved|total_reserved")
        rows = export.rows("MEMORY_RECORD", "component", *columns)
        _add_samples(recording, ((export.text(component) or "(unnamed)", *rest) for component, *rest in rows))
        rows = export.rows("NPU_MEM", "type", "deviceId", "timestampNs", "NULL", "hbm + ddr")
        _add_samples(recording, (("APP", *rest) for whose, *rest in rows if export.text(whose) == "app"))


def read_module_memory(source: Source, recording: Recording) -> None:
    with opened(source, recording) as export:
        names = dict(export.rows("ENUM_MODULE", "id", "name"))
        rows = export.rows("NPU_MODULE_MEM", "moduleId", "deviceId", "timestampNs", "NULL", "totalReserved")
        _add_samples(recording, ((f"module {names.get(module, module)}", *rest) for module, *rest in rows))


def read_allocations(source: Source, recording: Recording) -> None:
    with opened(source, recording) as export:
        times = export.optional("OP_MEMORY", "allocationTime|allocation_time", "releaseTime|release_time")
        for name, size, allocated, released in export.rows("OP_MEMORY", "name", "size", *times):
            moments = {"allocated_ns": _whole(allocated), "released_ns": _whole(released)}
            recording.add("memory_allocation", op_name=export.text(name), size_bytes=_whole(size), **moments)


def _by_step(export: Export, table: str, *columns: str) -> dict[str, list[tuple[Any, ...]]]:
    if table not in export.tables:
        raise ValueError(f"it has no table {table}")
    steps: dict[str, list[tuple[Any, ...]]] = {}
    for step, name, *rest in export.rows(table, "step", "hccl_op_name", *columns):
        steps.setdefault(str(step), []).append((str(name), *rest))
    return steps


def read_communication(source: Source, recording: Recording) -> None:
    with opened(source, recording) as export:
        for step, rows in _by_step(export, "CommAnalyzerTime", "transit_time", "elapse_time").items():
            transfers.add_times(recording, step, rows)


def read_links(source: Source, recording: Recording) -> None:
    with opened(source, recording) as export:
        columns = ("src_rank || '-' || dst_rank", "transport_type", "transit_time", "transit_size")
        for step, rows in _by_step(export, "CommAnalyzerMatrix", *columns).items():
            transfers.add_links(recording, step, rows)
