"""The list of runs."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from profdb.web.pages import rendering
from profdb.web.replies import Db, labels, period

router = APIRouter()

_PAGE = 50


@router.get("/")
def runs(
    request: Request,
    db: Db,
    workload: str = "",
    label: str = "",
    since: str = "",
    until: str = "",
    page: Annotated[int, Query(ge=0, le=10**6)] = 0,
    csv: str = "",
) -> Response:
    found, workloads = [], []
    if db.exists():
        limit, offset = (None, 0) if csv else (_PAGE + 1, page * _PAGE)
        first, last = period(since, until)
        found = db.runs(
            workload=workload or None, labels=labels([label]), since=first, until=last, limit=limit, offset=offset
        )
        workloads = [name for (name,) in db.sql("SELECT DISTINCT workload FROM v_run WHERE workload IS NOT NULL").rows]
    asked = {"workload": workload, "label": label, "since": since, "until": until}
    values = {"runs": found[:_PAGE], "more": len(found) > _PAGE, "page": page, "workloads": sorted(workloads)}
    return rendering.page(
        request, "runs.html", {"runs": rendering.table(found)}, asked=asked, address=db.address, **values
    )


@router.get("/favicon.ico")
def no_icon() -> Response:
    return Response(status_code=204)
