"""The timeline page, and the data that its script asks for. Times count from the window's origin."""

from fastapi import APIRouter, Request
from starlette.responses import Response

import profdb
from profdb.text import readable
from profdb.web.pages import rendering
from profdb.web.replies import Db, Number, json_reply

router = APIRouter()

_DETAILS = ("name", "kind", "rank", "process", "thread", "dur_ns", "step", "launched_by", "correlation")


@router.get("/timeline")
def timeline_page(request: Request, db: Db, run: str, rank: Number = None) -> Response:
    found = db.get(run)
    ranks = sorted({row["rank"] for row in db.search(found.run, "source", where=["slices>0", "has_events=true"])})
    kinds = rendering.table(db.timeline(found.run, rank=rank).kinds)
    return rendering.page(request, "timeline.html", {"kinds": kinds}, run=found, rank=rank, ranks=ranks)


@router.get("/timeline/window")
def window(
    db: Db, run: str, rank: Number = None, start: Number = None, end: Number = None, pixels: int = 1000
) -> Response:
    found = db.window(run, rank=rank, start_ns=start or 0, end_ns=end, pixels=pixels)
    # A script's numbers cannot hold epoch nanoseconds.
    return json_reply(vars(found) | {"origin_ns": str(found.origin_ns)})


@router.get("/timeline/slice")
def one_slice(db: Db, run: str, source: int, start_ns: int, seq: int) -> Response:
    for row in db.search(run, "slice_args", where=[f"source_id={source}", f"start_ns={start_ns}", f"seq={seq}"]):
        details = [
            (name.replace("dur_ns", "duration"), readable(name, row[name]))
            for name in _DETAILS
            if row[name] is not None
        ]
        counters = db.search(run, "kernel_counter", where=[f"source_id={source}", f"start_ns={start_ns}", f"seq={seq}"])
        more = (row["args"] or {}) | {c["counter"]: c["value"] for c in counters if c["value"] is not None}
        return json_reply([*details, *((key, readable("", value)) for key, value in more.items())])
    raise profdb.NotFoundError("There is no such slice.")
