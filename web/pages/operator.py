"""One operator of a run: its calls, steps, shapes and history."""

from collections import Counter
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

import profdb
from profdb.web.pages import pictures, rendering
from profdb.web.pages.history import trend
from profdb.web.pages.links import Links
from profdb.web.pages.tables import table
from profdb.web.replies import Db

router = APIRouter()


@router.get("/operator")
def operator_page(request: Request, db: Db, run: str, name: str, kind: str | None = None, rank: str = "") -> Response:
    """`name` may also be a key."""
    found, of_rank = db.get(run), rendering.rank_in(rank)
    links = Links(db, found, of_rank)
    if not (known := links.resolve(name, kind)):
        raise profdb.NotFoundError(f"{found.run} has no such operator.")
    kind, key = known

    def rows(view: str, column: str, value: str) -> list[dict[str, Any]]:
        filters = {"kind": {"in": [kind]}, column: {"in": [value]}}
        return list(db.search(found.run, view, condition={"filter_condition": filters}))

    column = "op_key" if name == key else "name"
    stats = rows("op_stat", column, name)
    per_step: Counter[tuple[int, int, int]] = Counter()
    for row in rows("op_step", "op_key", key):
        if row["step"] is not None and of_rank in (None, row["rank"]):
            per_step[row["rank"], row["source_id"], row["step"]] += row["total_ns"]
    history = None
    with suppress(profdb.UsageError):
        history = db.history(found.workload, operator=key, kind=kind) if found.workload and key else None
    names = "name" * (len({row["name"] for row in stats}) > 1)
    shapes = sorted(rows("op_shape", column, name), key=lambda row: -row["total_ns"])
    tables = {
        "distribution": table(stats, f"rank {names} calls min_ns p50_ns avg_ns p95_ns max_ns total_ns"),
        "shapes": table(shapes, "rank shapes calls host_ns device_ns"),
        "steps": table([{"rank": place[0], "step": place[2], "total_ns": ns} for place, ns in per_step.items()]),
        "points": table(history.points if history else []),
    }
    # Only some lines are drawn, so the ranks keep the table's order: the slowest first.
    ranks = {number: place for place, number in enumerate(dict.fromkeys(row["rank"] for row in stats))}
    points = sorted(per_step.items(), key=lambda point: ranks.get(point[0][0], len(ranks)))
    lines = pictures.lines((f"rank {number}", step, ns) for (number, _, step), ns in points)
    return rendering.page(
        request,
        "operator.html",
        tables,
        run=found,
        name=name,
        kind=kind,
        key=key,
        rank=of_rank,
        all_ranks=sorted({row["rank"] for row in stats}),
        ways=links.operator(name, kind),
        step_chart=pictures.line_chart("step", "time in the step", "time_ns", lines),
        history_chart=history and trend(history),
    )
