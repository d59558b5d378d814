"""Whether MindSpore's input pipeline keeps the device fed, and which stage holds it up."""

from bisect import bisect_right
from dataclasses import dataclass, replace

import sqlalchemy as sa

from profdb.db.tables import details
from profdb.queries.layout import Layout, table
from profdb.queries.results import Tabular
from profdb.queries.rows import parsed
from profdb.queries.scope import (
    SOURCE,
    Row,
    Scope,
    average,
    count_of,
    grouped,
    mean,
    percent,
)

STARVED_PERCENT = 70


@dataclass(frozen=True)
class QueueUse:
    rank: int
    queue: str
    samples: int
    empty: int
    full: int | None
    empty_percent: float | None
    mean_size: float | None
    capacity: int | None
    fetch_ns: float | None
    push_ns: float | None
    """Both are means for a batch."""


@dataclass(frozen=True)
class PipelineOperator:
    rank: int
    op_id: int
    op_type: str | None
    depth: int
    parent_id: int | None
    workers: int | None
    queue_use_percent: float | None
    queue_capacity: int | None


@dataclass(frozen=True)
class CpuUse:
    rank: int
    scope: str
    op_id: int | None
    metric: str
    mean: float | None
    samples: list[float]


@dataclass(frozen=True)
class Bottleneck:
    rank: int
    stage: str | None
    """`data_process` if the pipeline is too slow, `data_transmission` if the copy to the device is, else None."""
    operator: str | None
    """In the pipeline, the operator whose input waits while its output is empty."""

    def __str__(self) -> str:
        words = {"data_process": "the pipeline is too slow", "data_transmission": "the copy to the device is too slow"}
        place = f", at {self.operator}" if self.operator else ""
        return f"Rank {self.rank}: {words.get(self.stage or '', 'input keeps up')}{place}."


@dataclass(frozen=True)
class Queues(Tabular):
    bottlenecks: list[Bottleneck]
    queues: list[QueueUse]
    pipeline: list[PipelineOperator]
    cpu: list[CpuUse]
    cpu_steps: dict[int, list[int | None]]
    """For each rank, the step of each CPU sample."""

    def layout(self) -> Layout:
        tables = [
            table("queues", "Input queues", self.queues),
            table(
                "pipeline",
                "Input pipeline",
                self.pipeline,
                "rank op_id op_type workers queue_use_percent queue_capacity",
                headings={"op_type": "operator", "queue_use_percent": "output queue in use"},
                indented="op_type",
            ),
            table("cpu", "CPU use", self.cpu, "rank scope op_id metric mean", units={"mean": "%"}),
        ]
        none = "minddata queues. For PyTorch's data loader, see `profdb breakdown`"
        return Layout(list(map(str, self.bottlenecks)), tables, lacking=None if any(of.rows for of in tables) else none)


def queues(scope: Scope, first_step: int | None = None, last_step: int | None = None) -> Queues:
    first, last = (first_step, last_step) if scope.step is None else (scope.step, scope.step)
    uses, pipeline = _uses(scope, first, last), _pipeline(scope)
    by_rank, operators = grouped(uses, lambda use: use.rank), grouped(pipeline, lambda op: op.rank)
    bottlenecks = []
    for rank, found in by_rank.items():
        stage = slow_stage({use.queue: use for use in found})
        bottlenecks.append(
            Bottleneck(rank, stage, _slow_operator(operators.get(rank, [])) if stage == "data_process" else None)
        )
    cpu = {rank: _cpu_use(replace(scope, rank=rank), first, last) for rank in _ranks_with_cpu(scope)}
    steps = {rank: of_samples for rank, (_, of_samples) in cpu.items()}
    return Queues(bottlenecks, uses, pipeline, [use for found, _ in cpu.values() for use in found], steps)


def _bounds(first: int | None, last: int | None) -> dict[str, int]:
    return {
        "first": max(-(2**62), -(2**62) if first is None else first),
        "last": min(2**62, 2**62 if last is None else last),
    }


def _uses(scope: Scope, first: int | None, last: int | None) -> list[QueueUse]:
    bounds, time, sample = _bounds(first, last), details.queue_time.c, details.queue_sample.c
    keys = (SOURCE.rank, time.queue, time.phase)
    spent = scope.select(details.queue_time, *keys, average(time.dur_ns).label("ns")).group_by(*keys)
    spent = spent.where(time.step.between(bounds["first"], bounds["last"]))
    times = {(row["rank"], row["queue"], row["phase"]): row["ns"] for row in scope.rows(spent)}
    is_full = sa.case((sample.size >= sample.capacity, 1), (sample.capacity.is_not(None), 0))
    query = scope.select(
        details.queue_sample,
        SOURCE.rank,
        sample.queue,
        sa.func.count().label("samples"),
        count_of(sample.size == 0).label("empty"),
        sa.func.sum(is_full).label("filled"),
        average(sample.size).label("mean_size"),
        sa.func.max(sample.capacity).label("capacity"),
    ).where(sample.step.between(bounds["first"], bounds["last"]))
    sampled = scope.rows(query.group_by(SOURCE.rank, sample.queue).order_by(SOURCE.rank, sample.queue))
    return [
        QueueUse(
            **{name: value for name, value in row.items() if name != "filled"},
            full=row["filled"],
            empty_percent=percent(row["empty"], row["samples"]),
            fetch_ns=times.get((row["rank"], row["queue"], "get")),
            push_ns=times.get((row["rank"], row["queue"], "push")),
        )
        for row in sampled
    ]


def host_queue(uses: dict[str, QueueUse]) -> QueueUse | None:
    return uses.get("device_queue") or uses.get("dataset_iterator")


def slow_stage(uses: dict[str, QueueUse]) -> str | None:
    """MindInsight's rule: the device's own queue shows whether it waits, and the host's shows for what."""
    host, device = host_queue(uses), uses.get("get_next")
    if host is None or (device and device.empty <= 1):
        return None
    if 100 * host.empty > STARVED_PERCENT * host.samples:
        return "data_process"
    return "data_transmission" if device else None


def _pipeline(scope: Scope) -> list[PipelineOperator]:
    found = []
    for rows in grouped(scope.all(details.pipeline_op), "source_id").values():
        unseen = {row["op_id"]: row for row in rows}
        waiting = [(row["op_id"], 0) for row in reversed(rows) if row["parent_id"] not in unseen]
        while waiting:
            op_id, depth = waiting.pop()
            if row := unseen.pop(op_id, None):
                use, capacity = percent(row["queue_average_size"], row["queue_capacity"]), row["queue_capacity"]
                place = (row["op_type"], depth, row["parent_id"], row["num_workers"])
                found.append(PipelineOperator(row["rank"], op_id, *place, use, capacity))
                waiting += [(child, depth + 1) for child in reversed(parsed(row["children_id"]) or ())]
    return found


def _slow_operator(operators: list[PipelineOperator]) -> str | None:
    inputs = grouped(operators, lambda op: op.parent_id)

    def drop(op: PipelineOperator) -> float:
        # A reader's input, the disk, is always there.
        fed = min((child.queue_use_percent or 0 for child in inputs.get(op.op_id, ())), default=100)
        return fed - (op.queue_use_percent or 0)

    slow = max((op for op in operators if op.queue_use_percent is not None), key=drop, default=None)
    return f"{slow.op_type} ({slow.op_id})" if slow and drop(slow) >= 30 else None


def _ranks_with_cpu(scope: Scope) -> list[int]:
    query = scope.select(details.cpu_sample, SOURCE.rank).where(details.cpu_sample.c.seq == 0)
    return scope.values(query.distinct().order_by(SOURCE.rank))


def _host_samples(scope: Scope) -> list[Row]:
    """One rank's samples of the queue between the pipeline and the device."""
    on_host = details.queue_sample.c.queue.in_(("device_queue", "dataset_iterator"))
    rows = grouped(scope.all(details.queue_sample, on_host), "queue")
    return rows.get("device_queue") or rows.get("dataset_iterator", [])


def _cpu_use(scope: Scope, first: int | None, last: int | None) -> tuple[list[CpuUse], list[int | None]]:
    """One rank's CPU use within a range of steps, and each sample's step: the last batch queued before it."""
    batches = sorted((row["ts_ns"], row["step"]) for row in _host_samples(scope) if row["ts_ns"] is not None)
    times, bounds = [ts for ts, _ in batches], _bounds(first, last)
    steps: dict[tuple[int, int], int | None] = {}
    series: dict[tuple[int, str, int | None, str], list[float]] = {}
    for row in scope.all(details.cpu_sample):
        place = bisect_right(times, row["ts_ns"]) if times and row["ts_ns"] is not None else None
        step = None if place is None else batches[place - 1][1] if place else 0
        values = series.setdefault((row["rank"], row["scope"], row["op_id"], row["metric"]), [])
        if (first, last) == (None, None) or (step is not None and bounds["first"] <= step <= bounds["last"]):
            steps[row["source_id"], row["sample"]] = step
            values.append(row["value"])
    return [CpuUse(*key, mean(values), values) for key, values in series.items()], list(steps.values())
