"""A comparison of two runs."""

from itertools import accumulate
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

import profdb
from profdb.web.pages import pictures, rendering
from profdb.web.pages.links import Links, Row, Ways
from profdb.web.pages.tables import shortened, table
from profdb.web.replies import Db

router = APIRouter()

_WATERFALL_PARTS = 8
_COLUMNS = "name verdict base_ns new_ns change_ns low_ns high_ns"
_HEADINGS = {"low_ns": "95% from", "high_ns": "to"}


@router.get("/compare")
def compare_page(
    request: Request, db: Db, base: str, new: str, phase: str = "", side: str = "", frame: int = 0, csv: str = ""
) -> Response:
    found = db.compare(base, new, phase=phase or None)
    links, older = (Links(db, db.get(run)) for run in (found.new, found.base))
    flame = db.flame(found.new, base=found.base, phase=phase or None, side=side or None)

    def ways(row: Row) -> Ways:
        return links.operator(row["name"], row["kind"]) or older.operator(row["name"], row["kind"])

    options: dict[str, Any] = {"named": "name", "ways": ways, "headings": _HEADINGS}
    tables = {
        "causes": table(found.causes, size=5),
        "changes": table(found.parts, _COLUMNS, **options),
        "others": table(found.others, _COLUMNS.replace("name", "name kind"), **options),
        "frames": table(flame.frames if csv else []),
    }
    phases = [{row["phase"] for row in db.search(run, "step", where=["phase=prefill,decode"])} for run in (base, new)]
    return rendering.page(
        request,
        "compare.html",
        tables,
        found=found,
        links=links,
        older=older,
        phases=sorted(phases[0] & phases[1]),
        phase=phase,
        flame=flame,
        flame_graph=pictures.flame_graph(flame, frame, compared=True),
        ways=ways,
        **_waterfall(found),
    )


def _waterfall(found: "profdb.Comparison") -> dict[str, Any]:
    """Bars in percent of the width. The axis starts near the lowest level, or small changes could not be seen."""
    if found.step is None:
        return {"waterfall": [], "axis": []}
    parts = found.leading_parts(_WATERFALL_PARTS)
    levels = list(accumulate((part.change_ns for part in parts), initial=found.step.base_ns))
    margin = max(max(levels) - min(levels), 0.02 * max(levels), 1) / 4
    low, high = max(0, min(levels) - margin), max(levels) + margin / 4
    names = shortened([found.base, found.new, *(part.name for part in parts)], 70)

    def bar(name: str, kind: str, first: float, last: float, style: str, ns: float) -> dict[str, Any]:
        x, width = 100 * (min(first, last) - low) / (high - low), 100 * abs(last - first) / (high - low)
        return {
            "name": name,
            "short": names[name],
            "kind": kind,
            "x": x,
            "width": max(width, 0.2),
            "style": style,
            "ns": ns,
        }

    steps = [
        bar(part.name, part.kind, level, level + part.change_ns, part.verdict.replace(" ", "-"), part.change_ns)
        for part, level in zip(parts, levels, strict=False)
    ]
    first, last = (
        bar(name, "", low, ns, "level", ns)
        for name, ns in ((found.base, found.step.base_ns), (found.new, found.step.new_ns))
    )
    return {"waterfall": [first, *steps, last], "axis": [low, (low + high) / 2, high]}
