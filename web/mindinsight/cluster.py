"""The ranks of a cluster side by side. Step 0 is the average."""

from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import APIRouter
from starlette.responses import Response

import profdb
from profdb.web.mindinsight.asking import Ask, Asked, Row, ms, part, whole_number
from profdb.web.mindinsight.devices import flops_figures, gibibytes
from profdb.web.mindinsight.steps import PHASES, average_step
from profdb.web.replies import JSON_BODY, Body, json_reply

T = TypeVar("T")
router = APIRouter()

_LINK_COLUMNS = ("src_dst", "link_type", "communication_cost", "communication_size", "band_width")


def _places(asked: Asked) -> dict[int, Row]:
    return {
        row["rank"]: {"host_ip": row["host"] or "", "device_id": row["device"], "rank_id": str(row["rank"])}
        for row in asked.rows("rank")
    }


def _by_rank(rows: list[Row]) -> dict[int, list[Row]]:
    groups: dict[int, list[Row]] = {}
    for row in rows:
        groups.setdefault(row["rank"], []).append(row)
    return groups


def _step_id(condition: Any) -> int:
    return whole_number(
        part(condition, "filter_condition", profdb.FilterConditionError), "step_id", 0, profdb.FilterConditionError
    )


def _of_step(asked: Asked, table: str, step_id: int) -> list[Row]:
    return asked.rows(table, f"step={step_id}") if step_id else asked.rows(f"{table}_average")


def _arranged(items: list[T], condition: Any, columns: tuple[str, ...], values: Callable[[T], list[Any]]) -> list[T]:
    order, paging = (
        part(condition, "sort_condition", profdb.SortConditionError),
        part(condition, "group_condition", profdb.GroupConditionError),
    )
    if order:
        if order.get("name") not in columns or order.get("type", "descending") not in ("ascending", "descending"):
            raise profdb.SortConditionError(f"Sort by one of {', '.join(columns)}, ascending or descending.")
        place = columns.index(order["name"])
        items = sorted(items, key=lambda item: values(item)[place], reverse=order.get("type") != "ascending")
    if not paging:
        return items
    limit = whole_number(paging, "limit", 10, profdb.GroupConditionError, 1, 100)
    page = whole_number(paging, "offset", 0, profdb.GroupConditionError, 0, 1_000_000)
    return items[limit * page : limit * (page + 1)]


@router.get("/cluster-peak-memory")
def peak_memory(asked: Ask) -> Response:
    places = _places(asked)
    uses = asked.db.memory(asked.run).ranks
    return json_reply(
        [places[u.rank] | {"capacity": gibibytes(u.capacity_bytes), "peak_mem": gibibytes(u.peak_bytes)} for u in uses]
    )


@router.get("/cluster-flops")
def cluster_flops(asked: Ask) -> Response:
    places, rows = _places(asked), asked.rows("flops_summary")
    most = max((row["mflops"] or 0 for row in rows), default=0) or 1
    return json_reply(
        [places[row["rank"]] | flops_figures(row) | {"FLOPs_norm": (row["mflops"] or 0) / most} for row in rows]
    )


@router.post("/cluster-step-trace-summary", openapi_extra=JSON_BODY)
def step_trace_summary(asked: Ask, condition: Body) -> Response:
    step_id, places = _step_id(condition), _places(asked)
    steps, averages = _by_rank(asked.rows("step")), _by_rank(asked.rows("step_average"))
    items: list[Row] = [
        places[rank] | {"profiler_dir": "profiler", "step_trace_info": [ms(step[f"{phase}_ns"]) for phase in PHASES]}
        for rank, rows in steps.items()
        for step in (
            [row for row in rows if row["step"] == step_id][-1:]
            if step_id
            else [average_step(rows, averages.get(rank, []))]
        )
    ]
    shown = _arranged(items, condition, PHASES, lambda item: item["step_trace_info"])
    last = str(next(iter(steps.values()))[-1]["step"]) if steps else 0
    return json_reply({"total_step_num": last, "step_trace": shown, "size": len(items)})


def _link(row: Row) -> list[Any]:
    """Milliseconds, KB, and KB per second."""
    figures = [ms(row["dur_ns"]), (row["size_bytes"] or 0) / 1000, (row["bytes_per_s"] or 0) / 1000]
    return [f"{row['src_rank']}-{row['dst_rank']}", row["link_type"], *figures]


@router.post("/search-cluster-communication", openapi_extra=JSON_BODY)
def communication(asked: Ask, condition: Body) -> Response:
    step_id, places = _step_id(condition), _places(asked)
    links, items = _by_rank(_of_step(asked, "link", step_id)), []
    for row in _of_step(asked, "communication", step_id):
        nested: dict[str, Row] = {}
        for pair, link_type, *figures in map(_link, links.get(row["rank"], ())):
            nested.setdefault(pair, {})[link_type] = figures
        items.append(places[row["rank"]] | {"communication_info": [ms(row["transfer_ns"]), ms(row["wait_ns"]), nested]})
    shown = _arranged(items, condition, ("communication_cost", "wait_cost"), lambda item: item["communication_info"])
    steps = next(iter(_by_rank(asked.rows("communication")).values()), [])
    return json_reply({"total_step_num": len(steps), "communication": shown, "size": len(items)})


@router.post("/search-cluster-link", openapi_extra=JSON_BODY)
def cluster_links(asked: Ask, condition: Body) -> Response:
    rows, wanted = _of_step(asked, "link", _step_id(condition)), condition.get("filter_condition", {})
    names = [name for name in ("src_rank", "dst_rank", "link_type") if name in wanted]
    links = [_link(row) for row in rows if all(str(row[name]) == str(wanted[name]) for name in names)]
    return json_reply({"cluster_link_info": _arranged(links, condition, _LINK_COLUMNS, list), "size": len(links)})
