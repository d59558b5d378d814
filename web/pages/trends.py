"""A comparison, and a workload's history."""

from itertools import accumulate
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

import profdb
from profdb import reports
from profdb.web.pages import rendering
from profdb.web.pages.rendering import chart, link, table
from profdb.web.replies import Db, labels, period

router = APIRouter()

_WATERFALL_PARTS = 8
_COLUMNS = ["name", "kind", "base_ns", "new_ns", "change_ns", "low_ns", "high_ns", "verdict", "base_calls", "new_calls"]
_METRICS = ("step_ns", "compute_ns", "exposed_communication_ns", "input_wait_ns", "peak_memory_bytes")


@router.get("/compare")
def compare_page(request: Request, db: Db, base: str, new: str) -> Response:
    found = db.compare(base, new)
    tables = {"changes": table(found.parts, _COLUMNS), "others": table(found.others, _COLUMNS)}
    details = reports.comparison_details(found, 10)
    return rendering.page(request, "compare.html", tables, found=found, details=details, **_waterfall(found))


def _waterfall(found: profdb.Comparison) -> dict[str, Any]:
    """Bars in percent of the width. The axis starts near the lowest level, or small changes could not be seen."""
    if found.step is None:
        return {"waterfall": [], "axis": []}
    parts = found.leading_parts(_WATERFALL_PARTS)
    levels = list(accumulate((part.change_ns for part in parts), initial=found.step.base_ns))
    margin = max(max(levels) - min(levels), 0.02 * max(levels), 1) / 4
    low, high = max(0, min(levels) - margin), max(levels) + margin / 4

    def bar(name: str, first: float, last: float, style: str, text: float) -> dict[str, Any]:
        x, width = 100 * (min(first, last) - low) / (high - low), 100 * abs(last - first) / (high - low)
        return {"name": name, "x": x, "width": max(width, 0.2), "style": style, "ns": text}

    steps = [
        bar(part.name, level, level + part.change_ns, "slower" if part.change_ns > 0 else "faster", part.change_ns)
        for part, level in zip(parts, levels, strict=False)
    ]
    ends = [
        bar(name, low, ns, "level", ns)
        for name, ns in ((found.base, found.step.base_ns), (found.new, found.step.new_ns))
    ]
    return {"waterfall": [ends[0], *steps, ends[1]], "axis": [low, (low + high) / 2, high]}


@router.get("/history")
def history_page(
    request: Request,
    db: Db,
    workload: str,
    metric: str = "",
    operator: str = "",
    label: str = "",
    since: str = "",
    until: str = "",
) -> Response:
    first, last = period(since, until)
    asked = {
        "workload": workload,
        "metric": metric,
        "operator": operator,
        "label": label,
        "since": since,
        "until": until,
    }
    found = db.history(
        workload,
        metric=None if operator else metric,
        operator=operator,
        labels=labels([label]),
        since=first,
        until=last,
    )
    scale, unit = next(
        ((n, f" ({u})") for end, n, u in (("_ns", 1e6, "ms"), ("_bytes", 2**30, "GiB")) if found.metric.endswith(end)),
        (1, ""),
    )
    names = [point.run for point in found.points]
    trend = chart(
        "run, oldest first",
        ("time per step" if operator else found.metric.removesuffix("_ns").removesuffix("_bytes").replace("_", " "))
        + unit,
        {"value": {number: point.value / scale for number, point in enumerate(found.points, 1)}},
        names=names,
        marks=[names.index(change.first_run) + 1 for change in found.change_points],
        links=[
            link("/compare", base=before, new=name) for before, name in zip([*names[:1], *names], names, strict=False)
        ],
    )
    rows = [
        {"run": p.run, "started_at": p.started_at, "commit": p.commit_sha, found.metric.rpartition(" ")[2]: p.value}
        for p in reversed(found.points)
    ]
    metrics = [*_METRICS, *sorted({name for run in db.runs(workload=workload, limit=20) for name in run.metrics})]
    return rendering.page(
        request, "history.html", {"points": table(rows)}, found=found, trend=trend, asked=asked, metrics=metrics
    )
