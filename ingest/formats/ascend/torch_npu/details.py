"""The capture's settings, communication and memory."""

import re
from collections.abc import Iterator
from typing import Any

from profdb.ingest.files import InputFile
from profdb.ingest.formats.ascend import transfers
from profdb.ingest.reader.problems import Problems
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.source import Source
from profdb.ingest.reader.text import Row, Table, flatten, read_json
from profdb.ingest.reader.values import scaled

_Steps = dict[str, dict[str, dict[str, dict[str, dict[str, Any]]]]]
_BYTES = {"b": 1, "kb": 1 << 10, "mb": 1 << 20, "gb": 1 << 30}


def rank_in(file: InputFile, problems: Problems, otherwise: int | None) -> int | None:
    rank = read_json(file, problems, dict[str, Any]).get("rank_id")
    return rank if type(rank) is int and 0 <= rank < 2**31 else otherwise


def read_settings(source: Source, recording: Recording) -> None:
    info = read_json(source.file, recording.problems, dict[str, Any])
    config = info.get("config")
    for part in config.values() if isinstance(config, dict) else [info.get("profiler_parameters")]:
        if isinstance(part, dict):
            plain = {key.lstrip("_"): int(value) if isinstance(value, bool) else value for key, value in part.items()}
            recording.settings.update(flatten(plain, "profiler"))
    versions = {key.removesuffix("_version"): value for key, value in info.items() if key.endswith("_version")}
    recording.settings.update(flatten(versions, "version"))
    recording.settings_only = bool(recording.settings)


def _steps(source: Source, recording: Recording) -> Iterator[tuple[str, list[tuple[str, dict[str, Any]]]]]:
    """Each step's collectives and point-to-point transfers, without the group id in their names."""
    for step, groups in read_json(source.file, recording.problems, _Steps).items():
        yield step, [(op.partition("@")[0], value) for group in groups.values() for op, value in group.items()]


def read_communication(source: Source, recording: Recording) -> None:
    for step, operations in _steps(source, recording):
        times = [(name, parts.get("Communication Time Info", {})) for name, parts in operations]
        rows = ((name, time.get("Transit Time(ms)"), time.get("Elapse Time(ms)")) for name, time in times)
        transfers.add_times(recording, step, rows)


def read_links(source: Source, recording: Recording) -> None:
    keys = ("Transport Type", "Transit Time(ms)", "Transit Size(MB)")
    for step, operations in _steps(source, recording):
        rows = ((name, pair, *map(link.get, keys)) for name, links in operations for pair, link in links.items())
        transfers.add_links(recording, step, rows)


def _size(row: Row, name: str) -> int | None:
    value, unit = row.scaled(name, 9), row.header.units.get(name, "")
    if value is not None and unit not in _BYTES:
        raise ValueError(f"{name} has no unit, such as (MB)")
    return None if value is None else scaled(round(value * _BYTES[unit] / 10**9), 0)


def _time(row: Row, name: str) -> int | None:
    """An epoch time needs more than a spreadsheet's 15 digits, so any exponent form of one has lost some."""
    if re.search(r"E\+1\d", (row.text(name) or "").upper()):
        raise ValueError(f"a spreadsheet has cut {name} to {row.text(name)}")
    return row.ns(name, "us")


def read_memory(source: Source, recording: Recording) -> None:
    prefix = "module " if "module" in source.file.name.lower() else ""

    def parse(row: Row) -> dict[str, Any]:
        return {
            "component": prefix + row.name("component"),
            "device": row.text("device"),
            "ts_ns": row.needed("timestamp", _time(row, "timestamp")),
            "allocated_bytes": _size(row, "total_allocated"),
            "reserved_bytes": _size(row, "total_reserved"),
        }

    columns = ["component", "timestamp", "total_reserved"]
    for row in Table(source.file, recording.problems, columns, {"device_type": "device"}).parse(parse):
        recording.add("memory_sample", **row)


def read_allocations(source: Source, recording: Recording) -> None:
    def parse(row: Row) -> dict[str, Any]:
        times = {"allocated_ns": _time(row, "allocation_time"), "released_ns": _time(row, "release_time")}
        size = _size(row, "size")
        if size is None and all(time is None for time in times.values()):
            raise ValueError("the row holds no size and no time")
        return {"op_name": row.text("name"), "size_bytes": size, **times}

    for row in Table(source.file, recording.problems, ["name", "size", "allocation_time"]).parse(parse):
        recording.add("memory_allocation", **row)
