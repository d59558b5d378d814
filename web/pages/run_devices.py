"""The sections of a run's page on memory, and on what only some vendors' files tell."""

from profdb.web.pages import pictures
from profdb.web.pages.story import Story
from profdb.web.pages.tables import table

_TENSORS_PER_PAGE = 20
_TENSOR_COLUMNS = ("rank", "op_name", "output_slot", "finite", "nan_count", "inf_count", "element_count", "graph")


def memory(story: Story) -> None:
    found, links = story.db.memory(story.run, rank=story.rank), story.links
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
    to_holder = {"named": "module", "ways": lambda row: links.module(row["module"]) or links.operator(row["operator"])}
    story.add(found.layout(), memory={"size": 8}, components={"size": 8}, holders=to_holder)
    story.tables["memory_curve"] = table(found.curve)


def ascend(story: Story) -> None:
    queues, flops = story.db.queues(story.run, rank=story.rank), story.db.flops(story.run, rank=story.rank)
    story.add(queues.layout(), pipeline={"size": 20})
    story.add(flops.layout(), flops={"named": "name", "ways": lambda row: story.links.operator(row["name"])})
    story.tables["operator_types"] = table([])
    if "aicore" in story.links.kinds:
        story.add(story.db.aicore(story.run, rank=story.rank).layout())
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
    story.tables["ipu_events"] = table(events, "rank step type module dur_ns", size=20, total=events.total)


def tensors(story: Story) -> None:
    found = story.db.tensors(story.run, rank=story.rank, only_bad=True, limit=2**31)

    def style(row: object, column: str) -> str:
        return "error" if column == "finite" else ""

    story.values["tensors"] = found
    story.tables["bad_tensors"] = table(found.tensors, " ".join(_TENSOR_COLUMNS), style=style)
    every = story.stored("tensors", "tensor_stat", _TENSORS_PER_PAGE, {})
    story.tables["tensors"] = table(every, " ".join(_TENSOR_COLUMNS), size=_TENSORS_PER_PAGE, total=every.total)


ALL = (memory, ascend, ipu, tensors)
