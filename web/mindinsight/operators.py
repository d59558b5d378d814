"""Searches of operators and of the input pipeline."""

from typing import Any

from fastapi import APIRouter
from starlette.responses import Response

import profdb
from profdb.web.mindinsight.asking import NO_OPERATOR, Ask, Asked, VendorError, part
from profdb.web.replies import JSON_BODY, Body, json_reply

router = APIRouter()

_TABLES = (
    "aicore_type",
    "aicore_detail",
    "aicpu_type",
    "aicpu_detail",
    "gpu_op_type",
    "gpu_op_info",
    "gpu_cuda_activity",
    "cpu_op_type",
    "cpu_op_info",
)
_KEYS = ("filter_condition", "sort_condition", "group_condition")
_DETAIL = {"filter_condition": {"is_display_op_detail": True}}


def _search(asked: Asked, table: str, condition: dict[str, Any]) -> tuple[list[str], list[list[Any]], int]:
    if not isinstance(device_id := condition.get("device_id", "0"), str):
        raise profdb.DeviceIdError('device_id must be a string such as "0".')
    rank = asked.rank(device_id)
    ours = {key: condition[key] for key in _KEYS if key in condition}
    found = asked.db.search(asked.run, table, where=f"rank={-1 if rank is None else rank}", condition=ours)
    return found.columns[1:], [list(row[1:]) for row in found.rows], found.total


@router.post("/ops/search", openapi_extra=JSON_BODY)
def search_operators(asked: Ask, condition: Body) -> Response:
    if not isinstance(condition, dict):
        raise profdb.ConditionError("The condition must be an object.")
    if condition.get("op_type") not in _TABLES:
        raise profdb.TableError(f"op_type must be one of {', '.join(_TABLES)}.")
    columns, rows, total = _search(asked, condition["op_type"], condition)
    shown = [
        ["-" if value is None and name != "op_info" else value for name, value in zip(columns, row, strict=True)]
        for row in rows
    ]
    return json_reply({"col_name": columns, "object": shown, "size": total})


@router.post("/minddata-pipeline/op-queue", openapi_extra=JSON_BODY)
def search_pipeline(asked: Ask, condition: Body) -> Response:
    if set(part(condition, "filter_condition", profdb.FilterConditionError)) - {
        "op_id",
        "op_type",
        "is_display_op_detail",
    }:
        raise profdb.FilterConditionError("The pipeline is filtered by op_id and op_type only.")
    columns, rows, total = _search(asked, "minddata_pipeline", condition)
    return json_reply({"col_name": columns, "object": rows, "size": total})


@router.get("/minddata-pipeline/queue")
def pipeline_queue(asked: Ask, op_id: int) -> Response:
    columns, rows, _ = _search(asked, "minddata_pipeline", {"device_id": str(asked.device_id), **_DETAIL})
    operators = {row[0]: dict(zip(columns, row, strict=True)) for row in rows}
    if op_id not in operators:
        raise VendorError(NO_OPERATOR, f"The pipeline has no operator {op_id}.")
    current = operators[op_id]
    parent = operators.get(current["parent_id"])
    queue = {name: value for name, value in current.items() if name.startswith(("output_queue", "sample"))}
    named = [op and {name: op[name] for name in ("op_id", "op_type", "num_workers")} for op in (current, parent)]
    return json_reply({"current_op": named[0], "parent_op": named[1], "queue_info": queue if parent else None})
