"""One run, and one of its operators. A page shows only what the run has."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

import profdb
from profdb.web.pages import rendering
from profdb.web.pages.rendering import chart, table
from profdb.web.replies import Db

router = APIRouter()

_OPERATORS_PER_PAGE = 20
_OPERATOR_COLUMNS = ["name", "kind", "rank", "calls", "total_ns", "avg_ns", "p95_ns", "max_ns", "self_ns"]
_DEVICE_PARTS = {
    "compute": "compute_ns",
    "communication": "exposed_communication_ns",
    "memory": "memory_ns",
    "idle": "idle_ns",
}


def _lines(points: Iterable[tuple[str, float, float | None]]) -> dict[str, dict[float, float | None]]:
    """Where a rank's captures repeat an x, the later one gets a line of its own."""
    lines: dict[str, dict[float, float | None]] = {}
    for name, x, y in points:
        while x in lines.get(name, ()):
            name += "′"
        lines.setdefault(name, {})[x] = y
    return lines


@router.get("/run")
def run_page(
    request: Request,
    db: Db,
    run: str,
    q: str = "",
    kind: str | None = None,
    sort: str = "total_ns",
    ascending: bool = False,
    page: Annotated[int, Query(ge=0)] = 0,
    csv: str = "",
) -> Response:
    summary = db.show(run)
    run = summary.run.run
    kinds = sorted({found.kind for found in db.timeline(run).kinds} | {op.kind for op in summary.operators})
    kind = next((op.kind for op in summary.operators), "") if kind is None else kind
    filters = ({"kind": {"in": [kind]}} if kind else {}) | ({"name": {"partial_match_str_in": [q]}} if q else {})
    limit, number = (None, None) if csv else (_OPERATORS_PER_PAGE, page)
    if sort == "total_ns" and summary.operators and summary.operators[0].total_ns is None:
        sort = "avg_ns"
    operators = db.search(
        run, condition={"filter_condition": filters}, sort=sort, ascending=ascending, limit=limit, page=number
    )
    steps, breakdown, cluster = db.steps(run), db.breakdown(run, top=8), db.cluster(run)
    queues, memory, tensors = db.queues(run), db.memory(run), db.tensors(run, limit=10**6 if csv else 20)
    ipu_events = db.search(run, "ipu_event", limit=None if csv else 100)
    tables = {
        "operators": operators,
        "steps": table(steps.steps),
        "breakdown": table(breakdown.ranks),
        "launchers": table(breakdown.launchers or breakdown.kernels, ["name", "calls", "time_ns"]),
        "host": table(breakdown.host, ["name", "calls", "time_ns"]),
        "queues": table(queues.queues),
        "pipeline": table(queues.pipeline),
        "ranks": table(cluster.ranks),
        "links": table(cluster.links),
        "memory": table(memory.ranks),
        "modules": table(db.ipu(run).modules),
        "ipu_events": ipu_events,
        "tensors": table(
            tensors.tensors,
            ["rank", "op_name", "output_slot", "finite", "nan_count", "inf_count", "element_count", "graph"],
        ),
        "sources": table(
            list(db.search(run, "source")), ["path", "format", "status", "rank", "slices", "size_bytes", "reason"]
        ),
        "problems": table(summary.problems),
    }
    return rendering.page(
        request,
        "run.html",
        tables,
        summary=summary,
        findings=summary.findings if len(summary.findings) < 3 else db.diagnose(run),
        step_chart=chart(
            "step",
            "step time (ms)",
            _lines(
                (f"rank {s.rank} {s.phase or ''}".strip(), s.step or 0, s.total)
                for s in steps.steps
                if s.status != "partial"
            ),
        ),
        averages=steps.averages,
        bars=_bars(breakdown),
        by_launcher=bool(breakdown.launchers),
        asked={"q": q, "kind": kind, "sort": sort, "ascending": ascending, "page": page, "size": _OPERATORS_PER_PAGE},
        kinds=kinds,
        operator_columns=[name for name in _OPERATOR_COLUMNS if any(row[name] is not None for row in operators)],
        queues=queues,
        cluster=cluster,
        heat=_heat(tables["ranks"]),
        memory_chart=_memory_chart(memory),
        tensors=tensors,
    )


def _bars(breakdown: profdb.Breakdown) -> list[dict[str, Any]]:
    """Each rank's step as stacked parts, in percent of the longest."""
    longest = max((times.span_ns for times in breakdown.ranks), default=0) or 1
    bars = []
    for times in breakdown.ranks[:16]:
        at, parts = 0.0, []
        for name, column in _DEVICE_PARTS.items():
            ns = getattr(times, column)
            parts.append({"name": name, "ns": ns, "x": 100 * at / longest, "width": 100 * ns / longest})
            at += ns
        bars.append({"rank": times.rank, "ns": times.span_ns, "parts": parts})
    return bars


def _heat(ranks: profdb.Rows) -> dict[tuple[int, str], int]:
    """A shade from 0 to 4 for each cell, by how far it lies above its column's lowest."""
    shades: dict[tuple[int, str], int] = {}
    for name in ranks.columns[2:]:
        values = {row["rank"]: row[name] for row in ranks if row[name] is not None}
        low, high = min(values.values(), default=0), max(values.values(), default=0)
        # Small differences stay pale, however they rank.
        shades |= {
            (rank, name): round(4 * (value - low) / max(high - low, high / 4))
            for rank, value in values.items()
            if high > 0
        }
    return shades


def _memory_chart(memory: profdb.Memory) -> dict[str, Any] | None:
    nodes = [(f"rank {p.rank}, graph {p.graph_id}", p.node, p.used_bytes) for p in memory.curve if p.node is not None]
    first = min((point.ts_ns for point in memory.curve if point.ts_ns is not None), default=0)
    timed = [(f"rank {p.rank}", (p.ts_ns - first) / 1e6, p.used_bytes) for p in memory.curve if p.ts_ns is not None]
    lines = _lines((name, x, (used or 0) / 2**30) for name, x, used in nodes or timed)
    return chart("node" if nodes else "time (ms)", "memory in use (GiB)", lines, stepped=True)


@router.get("/operator")
def operator_page(request: Request, db: Db, run: str, kind: str, name: str) -> Response:
    found = db.get(run)

    def rows(view: str, column: str, value: str) -> list[dict[str, Any]]:
        return list(
            db.search(
                found.run, view, condition={"filter_condition": {"kind": {"in": [kind]}, column: {"in": [value]}}}
            )
        )

    stats = rows("op_stat", "name", name)
    if not stats:
        raise profdb.NotFoundError(f"{found.run} has no such operator.")
    per_step: dict[tuple[int, int, int], float] = {}
    for row in rows("op_step", "op_key", stats[0]["op_key"]):
        if row["step"] is not None:
            place = (row["rank"], row["source_id"], row["step"])
            per_step[place] = per_step.get(place, 0) + row["total_ns"] / 1e6
    history = None
    with suppress(profdb.UsageError):
        history = db.history(found.workload, operator=stats[0]["op_key"]) if found.workload else None
    points = history.points if history else []
    tables = {
        "distribution": table(stats, ["rank", "calls", "min_ns", "p50_ns", "avg_ns", "p95_ns", "max_ns", "total_ns"]),
        "shapes": table(rows("op_shape", "name", name), ["rank", "shapes", "calls", "total_ns"]),
    }
    return rendering.page(
        request,
        "operator.html",
        tables,
        run=found,
        name=name,
        kind=kind,
        key=stats[0]["op_key"],
        step_chart=chart(
            "step",
            "time in the step (ms)",
            _lines((f"rank {rank}", step, ms) for (rank, _, step), ms in per_step.items()),
        ),
        history_chart=chart(
            "run",
            "time per step (ms)",
            {"per step": {n: p.value / 1e6 for n, p in enumerate(points, 1)}},
            names=[p.run for p in points],
        ),
    )
