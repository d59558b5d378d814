"""MindSpore's input pipeline: its queues, its operator tree and its CPU use."""

import json
import re
from collections import deque
from typing import Any

import msgspec

from profdb.db.errors import InputError
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.source import Source
from profdb.ingest.reader.text import Row, Table, parse_lines, read_json
from profdb.ingest.reader.values import scaled, whole_number

_PHASES = {0: "get", 1: "push", 2: "total"}


def read_queue(source: Source, recording: Recording) -> None:
    """`1 capacity step size [time]` is a sample, and `0 kind step milliseconds [time]` a duration."""
    queue = "device_queue" if source.file.name.lower().startswith("device_queue") else "dataset_iterator"

    def parse(line: str) -> tuple[str, dict[str, Any]]:
        words = line.split()
        if len(words) not in (4, 5) or words[0] not in ("0", "1"):
            raise ValueError(f"expected 0 or 1 and then 3 or 4 numbers, found {line[:60]!r}")
        second, step = whole_number(words[1]), whole_number(words[2])
        if words[0] == "1":
            ts_ns = scaled(words[4], 6) if words[4:] else None
            return "queue_sample", {"step": step, "capacity": second, "size": whole_number(words[3]), "ts_ns": ts_ns}
        if second not in _PHASES:
            raise ValueError(f"the kind of duration is {second}, not 0, 1 or 2")
        return "queue_time", {"step": step, "phase": _PHASES[second], "dur_ns": scaled(words[3], 6)}

    for table, row in parse_lines(source.files, recording.problems, parse):
        recording.add(table, queue=queue, **row)


def read_get_next(source: Source, recording: Recording) -> None:
    """One line to a step, in the parsed file or the raw log. The GPU's file counts nanoseconds."""
    power = 0 if "getnext_profiling" in source.file.name.lower() else 3

    def parse(line: str) -> tuple[int, int, int | None] | None:
        words = re.sub(r"(Node|Run start|Run end|queue size):|,", " ", line).split()
        if not words or words[0].lower() == "node_name" or line.startswith("---"):
            return None
        if len(words) not in (3, 4):
            raise ValueError(f"expected a name, a start, an end and a size, found {line[:60]!r}")
        start, end = scaled(words[1], power), scaled(words[2], power)
        if not words[0].lower().startswith("getnext"):
            recording.problems.add("unknown_event", f"{words[0][:60]} is no GetNext.")
            return None
        return start, end, whole_number(words[3]) if words[3:] else None

    for step, (start, end, size) in enumerate(
        parse_lines(source.files, recording.problems, parse, nul_ends_line=True), 1
    ):
        recording.add("queue_time", queue="get_next", step=step, phase="get", dur_ns=end - start)
        if size is not None:
            recording.add("queue_sample", queue="get_next", step=step, ts_ns=start, size=size)


class _Queue(msgspec.Struct):
    size: list[int] = []
    length: int | None = None


class _Metrics(msgspec.Struct):
    output_queue: _Queue | None = None


class _PipelineOp(msgspec.Struct):
    op_id: int
    op_type: str | None = None
    num_workers: int | None = None
    metrics: _Metrics | None = None
    children: list[int] | None = None

    @property
    def queue(self) -> _Queue | None:
        return self.metrics.output_queue if self.metrics else None


class _Pipeline(msgspec.Struct):
    op_info: list[_PipelineOp]
    sampling_interval: int | None = None


def _store_op(recording: Recording, op: _PipelineOp, parent: int | None, interval: int | None) -> None:
    queue = op.queue or _Queue()
    recording.add(
        "pipeline_op",
        op_id=op.op_id,
        op_type=op.op_type,
        num_workers=op.num_workers,
        parent_id=parent,
        children_id=json.dumps(op.children) if op.children else None,
        queue_sizes=json.dumps(queue.size) if op.queue else None,
        queue_average_size=sum(queue.size) / len(queue.size) if queue.size else None,
        queue_capacity=queue.length,
        sample_interval_ms=interval,
    )
    for size in queue.size:
        recording.add("queue_sample", queue="pipeline", op_id=op.op_id, size=size, capacity=queue.length)


def read_pipeline_json(source: Source, recording: Recording) -> None:
    """The tree from operator 0 down, with children that have no queue folded away, as the vendor's table has it."""
    pipeline = read_json(source.file, recording.problems, _Pipeline)
    unvisited = {op.op_id: op for op in pipeline.op_info}
    if 0 not in unvisited:
        raise InputError(f"{source.path}: the pipeline has no operator 0.")
    waiting: deque[tuple[_PipelineOp, int | None]] = deque([(unvisited.pop(0), None)])
    while waiting:
        op, parent = waiting.popleft()
        below, op.children = deque(op.children or ()), []
        while below:
            if (child := unvisited.pop(below.popleft(), None)) and child.queue:
                op.children.append(child.op_id)
                waiting.append((child, op.op_id))
            elif child:
                below.extend(child.children or ())
        _store_op(recording, op, parent, pipeline.sampling_interval)


def read_pipeline_table(source: Source, recording: Recording) -> None:
    def parse(row: Row) -> tuple[_PipelineOp, int | None, int | None]:
        sizes = row.json("output_queue_size", list[int])
        metrics = None if sizes is None else _Metrics(_Queue(sizes, row.integer("output_queue_length")))
        op_id, children = row.needed("op_id", row.integer("op_id")), row.json("children_id", list[int])
        op = _PipelineOp(op_id, row.text("op_type"), row.integer("num_workers"), metrics, children)
        return op, row.integer("parent_id"), row.integer("sample_interval")

    for op, parent, interval in Table(source.file, recording.problems, ["op_id", "output_queue_size"]).parse(parse):
        _store_op(recording, op, parent, interval)


class _OpUse(msgspec.Struct):
    op_id: int
    metrics: dict[str, list[float]] = {}


class _CpuUse(msgspec.Struct):
    device_info: dict[str, list[float]]
    process_info: dict[str, list[float]] = {}
    op_info: list[_OpUse] = []
    time_stamp: list[float] = []
    sampling_interval: int | None = None
    cpu_processor_num: int | None = None


def read_cpu_use(source: Source, recording: Recording) -> None:
    use = read_json(source.file, recording.problems, _CpuUse)
    try:
        times = [scaled(milliseconds, 6) for milliseconds in use.time_stamp]
    except ValueError as error:
        raise InputError(f"{source.path}: the time stamp {error}.") from None
    groups = [("device", None, use.device_info), ("process", None, use.process_info)]
    for scope, op_id, metrics in [*groups, *(("op", op.op_id, op.metrics) for op in use.op_info)]:
        for metric, values in metrics.items():
            for sample, value in enumerate(values):
                ts_ns = times[sample] if sample < len(times) else None
                recording.add(
                    "cpu_sample", scope=scope, op_id=op_id, metric=metric, sample=sample, ts_ns=ts_ns, value=value
                )
    for key, number in (("sampling_interval_ms", use.sampling_interval), ("processors", use.cpu_processor_num)):
        if number is not None:
            recording.settings[f"cpu.{key}"] = str(number)
