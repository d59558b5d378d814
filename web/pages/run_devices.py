"""The sections of a run's page on memory, and on what only some vendors' files tell."""

from profdb import text
from profdb.web.pages import pictures
from profdb.web.pages.story import Story
from profdb.web.pages.tables import Table, table

_TENSORS_PER_PAGE = 20
_TENSOR_COLUMNS = ("rank", "op_name", "output_slot", "finite", "nan_count", "inf_count", "element_count", "graph")


def memory(story: Story) -> None:
    found = story.db.memory(story.run, rank=story.rank)
    curve = story.in_order(found.curve)
    nodes = [(f"rank {p.rank}, graph {p.graph_id}", p.node, p.used_bytes) for p in curve if p.node is not None]
    # Hosts' clocks may differ by minutes, so each rank counts from its own start.
    firsts = {p.rank: p.ts_ns for p in reversed(curve) if p.ts_ns is not None}
    timed = {p.rank: dict[float, float]() for p in curve if p.ts_ns is not None}
    for point in curve:
        if point.ts_ns is not None:
            timed[point.rank][(point.ts_ns - firsts[point.rank]) / 1e6] = point.used_bytes or 0
    lines = pictures.lines(nodes) or {f"rank {rank}": line for rank, line in timed.items()}
    chart = pictures.line_chart("node" if nodes else "time (ms)", "memory in use", "used_bytes", lines, stepped=True)
    story.values["memory_chart"] = chart
    story.tables |= {
        "memory": table(story.in_order(found.ranks), size=8, headings={"used_percent": "of the capacity"}),
        "holders": table(
            story.in_order(found.holders),
            "rank module operator phase tensors size_bytes peak_percent",
            named="module",
            ways=lambda row: story.links.module(row["module"]) or story.links.operator(row["operator"]),
            labels={
                "operator": lambda row: (
                    row["operator"] or ("(outside any call)" if row["tensors"] else "(before the capture)")
                )
            },
            headings={"peak_percent": "of the peak"},
        ),
        "components": table(story.in_order(found.components), size=8),
        "memory_curve": table(found.curve),
    }


def ascend(story: Story) -> None:
    queues, flops = story.db.queues(story.run, rank=story.rank), story.db.flops(story.run, rank=story.rank)
    rates = {"mflops": "MFLOPs", "gflops_per_s": "GFLOP/s", "utilization_percent": "utilisation"}
    story.tables |= {
        "queues": table(story.in_order(queues.queues)),
        "pipeline": table(
            story.in_order(queues.pipeline),
            "rank op_type workers queue_use_percent queue_capacity",
            size=20,
            headings={"op_type": "operator", "queue_use_percent": "output queue in use"},
            style=lambda row, column: f"depth{min(row['depth'], 10)}" if column == "op_type" else "",
        ),
        "cpu": table(
            story.in_order(queues.cpu),
            "rank scope op_id metric mean",
            labels={
                "mean": lambda row: text.readable("mean_percent" * row["metric"].endswith("utilization"), row["mean"])
            },
        ),
        "flops": table(
            [*flops.ranks, *flops.operators],
            labels={"name": lambda row: row["name"] or "(the whole model)"},
            headings=rates,
            named="name",
            ways=lambda row: story.links.operator(row["name"]),
        ),
        "operator_types": table(
            story.in_order(story.db.aicore(story.run, rank=story.rank).types) if "aicore" in story.links.kinds else []
        ),
    }
    used = (
        each
        for each in story.in_order(queues.cpu)
        if each.scope == "device" and each.metric in ("user_utilization", "sys_utilization")
    )
    lines = {
        f"rank {each.rank} {each.metric.partition('_')[0]}": dict[float, float](enumerate(each.samples))
        for each in used
    }
    story.values |= {
        "bottlenecks": story.in_order(queues.bottlenecks),
        "cpu_chart": pictures.line_chart("sample", "CPU use", "use_percent", lines),
    }


def ipu(story: Story) -> None:
    story.tables["modules"] = table(story.db.ipu(story.run, rank=story.rank).modules)
    events = story.stored("ipu_events", "ipu_event", 20, {})
    story.tables["ipu_events"] = Table(events, ["rank", "step", "type", "module", "dur_ns"], 20, is_one_page=True)


def tensors(story: Story) -> None:
    found = story.db.tensors(story.run, rank=story.rank, only_bad=True, limit=2**31)

    def style(row: object, column: str) -> str:
        return "error" if column == "finite" else ""

    story.values["tensors"] = found
    story.tables["bad_tensors"] = table(found.tensors, " ".join(_TENSOR_COLUMNS), style=style)
    every = story.stored("tensors", "tensor_stat", _TENSORS_PER_PAGE, {})
    story.tables["tensors"] = Table(every, _TENSOR_COLUMNS, _TENSORS_PER_PAGE, is_one_page=True)


ALL = (memory, ascend, ipu, tensors)
