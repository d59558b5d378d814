"""MindSpore's operator totals on GPUs (µs) and CPUs (ms), and its FLOPs counts."""

from collections.abc import Iterable
from typing import Any

from profdb.ingest.formats.ascend.framework import ALIASES
from profdb.ingest.reader.recording import Recording, Site
from profdb.ingest.reader.source import Source
from profdb.ingest.reader.text import Row, Table, read_json

_ALIASES = ALIASES | {
    "total_proportion": "share",
    "total_time_proportion": "share",
    "proportion": "share",
    "percent": "share",
    "total_compute_time": "total_time",
}


def _kind_and_unit(source: Source) -> tuple[str, str]:
    return ("gpu_op", "us") if source.file.name.lower().startswith("gpu") else ("cpu_op", "ms")


def _summed(rows: Iterable[dict[str, Any]], key: str) -> dict[str, dict[str, Any]]:
    """A name stands once for each stream or process that ran it."""
    sums: dict[str, dict[str, Any]] = {}
    for row in rows:
        known = sums.setdefault(row[key], {**row, "calls": 0, "total_ns": 0.0, "share": 0.0})
        for name in ("calls", "total_ns", "share"):
            known[name] += row.get(name) or 0
        for name, pick in (("min_ns", min), ("max_ns", max)):
            known[name] = pick((v for v in (known.get(name), row.get(name)) if v is not None), default=None)
        known["avg_ns"] = known["total_ns"] / known["calls"] if known["calls"] else None
    return sums


def _store_totals(rows: list[dict[str, Any]], kind: str, recording: Recording) -> None:
    track = recording.track(kind, "?")
    for name, row in _summed(rows, "name").items():
        whole = {key: None if row[key] is None else round(row[key]) for key in ("total_ns", "min_ns", "max_ns")}
        site = recording.site(Site(track, kind, name, op_type=row.get("op_type")))
        recording.totals[site] = {"calls": row["calls"], "avg_ns": row["avg_ns"], **whole}


def read_details(source: Source, recording: Recording) -> None:
    kind, unit = _kind_and_unit(source)

    def parse(row: Row) -> dict[str, Any]:
        return {
            "side": row.text("op_side"),
            "name": row.name("full_op_name"),
            "short_name": row.text("op_name"),
            "op_type": row.name("op_type"),
            "subgraph": row.text("subgraph"),
            "calls": row.needed("op_occurrences", row.integer("op_occurrences")),
            "total_ns": row.needed("op_total_time", row.mean_ns("op_total_time", unit)),
            "avg_ns": row.mean_ns("op_avg_time", unit),
            "share": row.real("share"),
            "activity_ns": row.mean_ns("cuda_activity_cost_time", unit),
            "activity_calls": row.integer("cuda_activity_call_count"),
        }

    columns = ["full_op_name", "op_type", "op_occurrences", "op_total_time"]
    rows = list(Table(source.file, recording.problems, columns, _ALIASES).parse(parse))
    for row in rows:
        recording.add("op_detail", kind=kind, **row)
    _store_totals(rows, kind, recording)
    if not source.details["has_types"]:
        for op_type, row in _summed(rows, "op_type").items():
            figures = {name: row[name] for name in ("calls", "total_ns", "avg_ns", "share")}
            recording.add("op_type_stat", kind=kind, op_type=op_type, **figures)


def read_types(source: Source, recording: Recording) -> None:
    kind, unit = _kind_and_unit(source)

    def parse(row: Row) -> dict[str, Any]:
        return {
            "op_type": row.name("op_type"),
            "calls": row.integer("type_occurrences"),
            "calls_per_step": row.integer("execution_frequency"),
            "total_ns": row.needed("total_time", row.mean_ns("total_time", unit)),
            "avg_ns": row.mean_ns("avg_time", unit),
            "share": row.real("share"),
        }

    for row in Table(source.file, recording.problems, ["op_type", "total_time"], _ALIASES).parse(parse):
        recording.add("op_type_stat", kind=kind, **row)


def read_activities(source: Source, recording: Recording) -> None:
    def parse(row: Row) -> dict[str, Any]:
        return {
            "name": row.name("name"),
            "op_name": row.text("full_op_name"),
            **{name: row.text(name) for name in ("type", "stream_id", "block_dim", "grid_dim")},
            "calls": row.needed("occurrences", row.integer("occurrences")),
            "total_ns": row.needed("total_duration", row.mean_ns("total_duration", "us")),
            **{f"{name}_ns": row.mean_ns(f"{name}_duration", "us") for name in ("avg", "max", "min")},
        }

    by_kind: dict[str, list[dict[str, Any]]] = {}
    for row in Table(source.file, recording.problems, ["name", "occurrences", "total_duration"], _ALIASES).parse(parse):
        recording.add("gpu_activity", **row)
        call = (row["type"] or "").lower()
        by_kind.setdefault(
            "gpu_memcpy" if "memcpy" in call else "gpu_memset" if "memset" in call else "kernel", []
        ).append(row)
    for kind, rows in by_kind.items():
        _store_totals(rows, kind, recording)


def read_flops(source: Source, recording: Recording) -> None:
    # Only the letter case tells the count from the rate, and later versions spell out the units.
    aliases = ALIASES | {"FLOPs": "FLOPs", "FLOPS": "FLOPS", "mflops": "FLOPs", "gflops": "FLOPS"}
    aliases |= {"flops_utilization": "utilization"}

    def parse(row: Row) -> dict[str, Any]:
        figures = {"mflops": "FLOPs", "gflops_per_s": "FLOPS", "utilization_percent": "utilization"}
        return {"name": row.name("full_op_name"), **{name: row.real(column) for name, column in figures.items()}}

    table = Table(
        source.file, recording.problems, ["full_op_name", "FLOPs", "FLOPS"], aliases, free_text="full_op_name"
    )
    for row in table.parse(parse):
        recording.add("flops", **row)


def read_flops_summary(source: Source, recording: Recording) -> None:
    summary = read_json(source.file, recording.problems, dict[str, float | None])
    figures = {"mflops": "FLOPs", "gflops_per_s": "FLOPS", "utilization_percent": "FLOPS_Utilization"}
    if summary.keys() & figures.values():
        recording.add("flops", **{name: summary.get(key) for name, key in figures.items()})
