"""The tabs of a run's page on memory, and on what only some vendors' files tell."""

from profdb.web.pages import pictures
from profdb.web.pages.links import Row, Ways
from profdb.web.pages.run_view import RunView
from profdb.web.pages.tables import table

_TENSOR_COLUMNS = "rank op_name output_slot finite nan_count inf_count element_count graph"


def memory(view: RunView) -> None:
    found, links = view.db.memory(view.run, rank=view.rank), view.links
    curve = view.in_order(found.curve)
    nodes = [(f"rank {p.rank}, graph {p.graph_id}", p.node, p.used_bytes) for p in curve if p.node is not None]
    # Hosts' clocks may differ by minutes, so each rank counts from its own start.
    firsts = {p.rank: p.ts_ns for p in reversed(curve) if p.ts_ns is not None}
    timed = {p.rank: dict[float, float]() for p in curve if p.ts_ns is not None}
    for point in curve:
        if point.ts_ns is not None:
            timed[point.rank][(point.ts_ns - firsts[point.rank]) / 1e6] = point.used_bytes or 0
    lines = pictures.lines(nodes) or {f"rank {rank}": line for rank, line in timed.items()}
    chart = pictures.line_chart("node" if nodes else "time (ms)", "memory in use", "used_bytes", lines, stepped=True)
    view.values["memory_chart"] = chart

    def of_holder(row: Row) -> Ways:
        rank, place = row["rank"], {"module": row["module"]}
        call = links.call(rank, **place, operator=row["operator"]) or links.call(rank, **place)
        return call | links.operator_page(row["operator"], rank=rank) | links.module_history(row["module"])

    view.add(
        found.layout(), memory={"size": 8}, components={"size": 8}, holders={"named": "operator", "ways": of_holder}
    )
    view.tables["memory_curve"] = table(found.curve if view.address.get("csv") else [])


def ipu(view: RunView) -> None:
    view.tables["modules"] = table(view.db.ipu(view.run, rank=view.rank).modules)
    view.add_stored("ipu_events", "ipu_event", "rank step type module dur_ns", {}, size=20, named="module")


def tensors(view: RunView) -> None:
    def style(row: Row, column: str) -> str:
        return "error" if column == "finite" else ""

    found = view.values["tensors"] = view.db.tensors(view.run, rank=view.rank, only_bad=True, limit=2**31)
    view.tables["bad_tensors"] = table(found.tensors, _TENSOR_COLUMNS, style=style)
    view.add_stored("tensors", "tensor_stat", _TENSOR_COLUMNS, {}, size=20, named="op_name")
