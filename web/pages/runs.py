"""The list of runs."""

import shlex
from typing import Any

from fastapi import APIRouter
from starlette.responses import Response

import profdb
from profdb.web.pages import rendering
from profdb.web.pages.address import Here
from profdb.web.pages.forms import Fields
from profdb.web.pages.tables import table
from profdb.web.replies import Db

router = APIRouter()

_PAGE = 50


@router.get("/")
def runs(
    here: Here, db: Db, fields: Fields, workload: str = "", base: str = "", new: str = "", csv: str = ""
) -> Response:
    found: list[profdb.Run] = []
    page, total, workloads = here.page("runs"), 0, {}
    if db.exists():
        workloads = dict(db.sql("SELECT workload, count(*) FROM v_run GROUP BY workload").rows)
        if not fields.errors:
            chosen: dict[str, Any] = fields.filters | {"workload": workload or None}
            total = fields.attempt("label", lambda: db.count_runs(**chosen)) or 0
            page = min(page, max(0, total - 1) // _PAGE)
            found = db.runs(**chosen, limit=None if csv else _PAGE, offset=0 if csv else page * _PAGE) if total else []
    return rendering.page(
        here,
        "runs.html",
        {"runs": table(found)},
        fields.status,
        runs=found,
        fields=fields,
        workload=workload,
        workloads=dict(sorted(item for item in workloads.items() if item[0] is not None)),
        stored=sum(workloads.values()),
        paging={"page": page, "first": page * _PAGE, "total": total},
        chosen={"base": base, "new": new},
        database=shlex.quote(db.address),
    )


@router.get("/favicon.ico")
def no_icon() -> Response:
    return Response(status_code=204)
