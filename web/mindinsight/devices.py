"""Devices, their timelines, their memory (GiB) and their arithmetic."""

import io
import json
from collections import Counter

from fastapi import APIRouter
from starlette.responses import Response

import profdb
from profdb.web.mindinsight.asking import NO_FILE, Ask, Row, VendorError, one_of
from profdb.web.replies import json_reply

router = APIRouter()

_TIMELINE_BYTES = 20 << 20
_DEVICE_TYPES = ("ascend", "gpu")


def gibibytes(size_bytes: int | None) -> float | None:
    return None if size_bytes is None else size_bytes / 2**30


def flops_figures(row: Row) -> Row:
    return {"FLOPs": row["mflops"], "FLOPS": row["gflops_per_s"], "FLOPS_Utilization": row["utilization_percent"]}


@router.get("/devices")
def devices(asked: Ask) -> Response:
    return json_reply(sorted(asked.devices(), key=int))


@router.get("/timeline-summary")
def timeline_summary(asked: Ask, device_type: str = "ascend") -> Response:
    stated = asked.settings(f"timeline_summary.{one_of('device_type', device_type, _DEVICE_TYPES)}.")
    summary: Row = {name: json.loads(value) for name, value in stated.items()}
    if not summary and (rank := asked.rank()) is not None:
        # Without the vendor's file, its figures for the operators alone, in milliseconds.
        totals = Counter[str]()
        for kind in asked.db.timeline(asked.run, rank=rank).kinds:
            if kind.kind in ("aicore", "aicpu", "gpu_op", "kernel"):
                totals.update(
                    num_of_streams=kind.tracks,
                    num_of_ops=kind.operators,
                    op_exe_times=kind.slices,
                    total_time=kind.total_ns,
                )
        summary = {**totals, "total_time": totals["total_time"] / 1e6} if totals else {}
    return json_reply({"max_scope_name_num": 0} | summary)


@router.get("/timeline")
def timeline(asked: Ask, device_type: str = "ascend") -> Response:
    one_of("device_type", device_type, _DEVICE_TYPES)
    file = io.BytesIO()
    if (rank := asked.rank()) is None:
        return json_reply([])
    try:
        asked.db.export(asked.run, file, ranks=[rank], max_bytes=_TIMELINE_BYTES)
    except profdb.NotFoundError:
        return json_reply([])
    events = file.getvalue().partition(b'"traceEvents":')[2].rstrip().removesuffix(b"}")
    return Response(events, media_type="application/json")


@router.get("/memory-summary")
def memory_summary(asked: Ask, device_type: str = "ascend") -> Response:
    one_of("device_type", device_type, ("ascend",))
    for row in asked.of_device("memory_summary"):
        sizes = {"capacity": "capacity_bytes", "peak_mem": "peak_bytes", "static_mem": "static_bytes"}
        counts = {name: row[name] for name in ("allocations", "deallocations")}
        return json_reply({"summary": {name: gibibytes(row[column]) for name, column in sizes.items()} | counts})
    raise VendorError(NO_FILE, f"Device {asked.device_id} of {asked.run} has no memory summary.")


@router.get("/memory-graphics")
def memory_graphics(asked: Ask, device_type: str = "ascend") -> Response:
    one_of("device_type", device_type, ("ascend",))
    graphs: dict[int, Row] = {
        row["graph_id"]: {name: row[name] for name in ("graph_id", "fp_start", "bp_end")}
        | {"static_mem": gibibytes(row["static_bytes"]), "nodes": [], "lines": []}
        for row in asked.of_device("memory_graph")
    }
    for row in asked.of_device("memory_node"):
        node = {name: row[name] for name in ("name", "node_id", "allocations", "inputs", "outputs")}
        sizes = {"size": gibibytes(row["size_bytes"]), "allocated": gibibytes(row["change_bytes"])}
        graphs[row["graph_id"]]["nodes"].append(node | sizes | {"fullname": row["full_name"]})
        graphs[row["graph_id"]]["lines"].append(gibibytes(row["used_bytes"]))
    return json_reply(graphs)


@router.get("/memory-breakdowns")
def memory_breakdowns(asked: Ask, device_type: str = "ascend", graph_id: int = 0, node_id: int = 0) -> Response:
    one_of("device_type", device_type, ("ascend",))
    if not asked.of_device("memory_node", f"graph_id={graph_id}", f"position={node_id}"):
        raise profdb.UsageError(f"There is no node {node_id} in a graph {graph_id}.")
    alive = asked.of_device(
        "memory_tensor", f"graph_id={graph_id}", f"first_position<={node_id}", f"last_position>={node_id}"
    )
    same = ("tensor_id", "type", "shape", "format", "data_type", "life_long", "life_start", "life_end")
    tensors = [
        {name: row[name] for name in same} | {"tensor_name": row["name"], "size": gibibytes(row["size_bytes"])}
        for row in alive
    ]
    return json_reply({"breakdowns": tensors})


@router.get("/flops-summary")
def flops_summary(asked: Ask) -> Response:
    return json_reply(next(map(flops_figures, asked.of_device("flops_summary")), {}))
