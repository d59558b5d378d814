"""The input queues and CPU use."""

from statistics import fmean

from fastapi import APIRouter
from starlette.responses import Response

import profdb
from profdb.web.mindinsight.asking import NO_FILE, Ask, Asked, Row, VendorError, ms, one_of, part, whole_number
from profdb.web.replies import JSON_BODY, Body, json_reply

router = APIRouter()

_QUEUES = ("get_next", "device_queue")


def _in_step_order(asked: Asked, table: str, queue: str) -> list[Row]:
    rows = asked.of_device(table, f"queue={queue}")
    if not rows and queue == "device_queue":
        rows = asked.of_device(table, "queue=dataset_iterator")
    return sorted(rows, key=lambda row: row["step"])


def _counts(samples: list[Row]) -> tuple[int, int]:
    return sum(row["size"] == 0 for row in samples), sum(row["size"] == row["capacity"] for row in samples)


@router.get("/queue_info")
def queue_info(asked: Ask, type: str = "") -> Response:
    samples = _in_step_order(asked, "queue_sample", one_of("type", type, _QUEUES))
    empty, full = _counts(samples)
    summary = {"empty_queue": empty} | ({"full_queue": full} if type == "device_queue" else {})
    answer = {
        "size": len(samples),
        "info": {"queue": [row["size"] for row in samples]},
        "summary": {"queue_summary": summary},
    }
    return json_reply(answer if samples else {})


@router.get("/minddata_op")
def minddata_op(asked: Ask, type: str = "") -> Response:
    rows = _in_step_order(asked, "queue_time", one_of("type", type, _QUEUES))
    times = {phase: [ms(row["dur_ns"]) for row in rows if row["phase"] == phase] for phase in ("total", "push", "get")}
    if not rows:
        return json_reply({})
    if type == "get_next":
        # Clients get this one as a string, so it is summed term by term as the vendor does, rounding and all.
        total = 0.0
        for time in times["get"]:
            total += time
        summary: Row = {"avg_cost": str(total / len(rows))}
        return json_reply({"size": len(rows), "info": {"get_next": times["get"]}, "summary": {"time_summary": summary}})
    summary = {f"{phase.replace('total', 'avg')}_cost": fmean(values or [0]) for phase, values in times.items()}
    info = {f"{phase}_cost": values for phase, values in times.items()}
    return json_reply({"size": len(times["total"]), "info": info, "summary": {"time_summary": summary}})


@router.get("/process_summary")
def process_summary(asked: Ask) -> Response:
    device, host = (_in_step_order(asked, "queue_sample", queue) for queue in _QUEUES)
    if not host:
        return json_reply({})
    stage = asked.db.queues(asked.run, rank=asked.rank()).bottlenecks[0].stage
    stages = (
        ("data_process", "device_queue_op", "data_transmission", "get_next") if device else ("data_process", "fpbp")
    )
    warned = {stage, "device_queue_op" if stage == "data_transmission" else None}
    answer: Row = {name: {"status": "warning" if name in warned else "normal"} for name in stages}
    empty, full = _counts(host)
    answer["device_queue_info"] = {
        "summary": {"empty_batch_count": empty, "full_batch_count": full, "total_batch": len(host)}
    }
    if device:
        answer["get_next_queue_info"] = {
            "summary": {"empty_batch_count": _counts(device)[0], "total_batch": len(device)}
        }
    return json_reply(answer)


@router.post("/minddata-cpu-utilization-summary", openapi_extra=JSON_BODY)
def cpu_utilization(asked: Ask, condition: Body) -> Response:
    given = part(condition, "filter_condition", profdb.FilterConditionError)
    first, last = (
        whole_number(given, key, default, profdb.FilterConditionError)
        for key, default in (("start_step", 1), ("end_step", 2**31))
    )
    rank = asked.rank(condition.get("device_id"))
    found = None if rank is None else asked.db.queues(asked.run, rank=rank, first_step=first, last_step=last)
    if rank is None or not found or not found.cpu:
        raise VendorError(NO_FILE, f"That device of {asked.run} has no CPU use.")
    groups: dict[tuple[str, int | None], Row] = {}
    for use in found.cpu:
        groups.setdefault((use.scope, use.op_id), {})[use.metric] = {
            "metrics": use.samples,
            "avg_value": round(use.mean or 0),
        }
    workers = {operator.op_id: operator.workers for operator in found.pipeline}
    operators: list[Row] = [
        {"op_id": op_id, "num_workers": workers.get(op_id), "metrics": metrics}
        for (scope, op_id), metrics in groups.items()
        if scope == "op" and op_id is not None and op_id != -1
    ]
    totals = {
        name: sum(op["metrics"].get(name, {}).get("avg_value", 0) for op in operators)
        for name in ("user_utilization", "sys_utilization")
    }
    device = Asked(asked.db, asked.run, int(condition.get("device_id", asked.device_id)))
    settings = {name: int(value) for name, value in device.settings("cpu.").items()}
    return json_reply(
        {
            "sampling_interval": settings.get("sampling_interval_ms"),
            "cpu_processor_num": settings.get("processors"),
            "step_info": [str(step) for step in found.cpu_steps[rank]],
            "step_total_num": len(_in_step_order(device, "queue_sample", "device_queue")),
            "device_info": groups.get(("device", None), {}),
            "process_info": groups.get(("process", None), {}),
            "op_info": {"op_list": operators, "total_op_avg_value": totals},
        }
    )
