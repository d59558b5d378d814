"""Tasks of the AI CPUs: the raw log, and MindSpore's two tables made from it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from profdb.ingest.formats.ascend.clock import Clock
from profdb.ingest.formats.ascend.steps import borrow_steps
from profdb.ingest.reader.recording import Recording, Site
from profdb.ingest.reader.source import Source
from profdb.ingest.reader.text import Row, Table, parse_lines
from profdb.ingest.reader.values import scaled, whole_number

UNNAMED = "AI CPU task"


class Task(NamedTuple):
    serial_number: int
    op_type: str | None
    total_ns: int
    dispatch_ns: int | None
    run_start_ns: int | None
    run_end_ns: int | None


def _store(tasks: Iterable[Task], source: Source, recording: Recording, clock: Clock) -> None:
    borrow_steps(source, recording, clock)
    track = recording.track("AI CPU", 0, thread="Tasks", device=source.device)
    sites: dict[str | None, int] = {}
    for task in tasks:
        recording.add("aicpu_task", **task._asdict())
        if task.op_type not in sites:
            sites[task.op_type] = recording.site(Site(track, "aicpu", task.op_type or UNNAMED, "aicpu", task.op_type))
        recording.problems.add("unnamed_task", count=int(task.op_type is None))
        recording.add_event("slice", site_id=sites[task.op_type], start_ns=task.run_start_ns, dur_ns=task.total_ns)


def read_log(source: Source, recording: Recording) -> None:
    """A `Node:` line names the task of the `Thread` line after it. Some captures have only the latter."""
    clock = Clock(source, recording)
    node: tuple[str, int, int] | None = None
    count = 0

    def parse(line: str) -> Task | None:
        nonlocal node, count
        if line.startswith("Node:"):
            recording.problems.add("unfinished_slice", "a Node line has no Thread line.", count=int(node is not None))
            node = _node(line)
            return None
        figures = {key: int(value) for key, value in re.findall(r"(\w+)=\s*([0-9]{1,17})\b", line)}
        if not line.startswith("Thread") or "totalTime" not in figures:
            raise ValueError(f"neither a Node line nor a Thread line with a totalTime: {line[:60]!r}")
        (op_type, start, end), node = node or (None, None, None), None
        if op_type is None:
            if not {"tickBeforeRun", "tickAfterRun"} <= figures.keys():
                raise ValueError("a Thread line without its Node line has no ticks")
            start, end = (clock.ns(figures[key]) for key in ("tickBeforeRun", "tickAfterRun"))
        count += 1
        dispatch = scaled(figures["dispatchTime"], 3) if "dispatchTime" in figures else None
        return Task(count, op_type, scaled(figures["totalTime"], 3), dispatch, start, end)

    _store(parse_lines(source.files, recording.problems, parse, nul_ends_line=True), source, recording, clock)
    recording.problems.add("unfinished_slice", "a Node line has no Thread line.", count=int(node is not None))


def _node(line: str) -> tuple[str, int, int]:
    name, *parts = line.split(",")
    times = [found[1] for part in parts if (found := re.search(r":\s*([0-9]+)", part))]
    if len(times) < 2:
        raise ValueError("a Node line has no start and end")
    # MindSpore's own kernels give a type; the others a full name, and more times before the end.
    op_type = name.rpartition(":")[2].rpartition("/")[2].partition("-")[0].strip()
    return op_type, scaled(times[0], 3), scaled(times[-1], 3)


def read_table(source: Source, recording: Recording) -> None:
    def parse(row: Row) -> Task:
        return Task(
            row.needed("serial_number", row.integer("serial_number")),
            row.name("op_type"),
            row.needed("total_time", row.ns("total_time", "ms")),
            row.ns("dispatch_time", "ms"),
            row.needed("run_start", row.ns("run_start", "us")),
            row.ns("run_end", "us"),
        )

    aliases = {"kernel_type": "op_type", "node_type_name": "op_type"}
    table = Table(source.file, recording.problems, ["serial_number", "op_type", "total_time", "run_start"], aliases)
    _store(table.parse(parse), source, recording, Clock(source, recording))


def read_text(source: Source, recording: Recording) -> None:
    def parse(line: str) -> Task | None:
        if re.match(r"===|---|title:|serial_number|AI CPU Total", line, re.IGNORECASE):
            return None
        words = line.split()
        if len(words) not in (6, 7):
            raise ValueError(f"expected 6 or 7 columns, found {len(words)}")
        total, dispatch = scaled(words[2], 6), scaled(words[3], 6)
        return Task(whole_number(words[0]), words[1], total, dispatch, scaled(words[-2], 3), scaled(words[-1], 3))

    _store(parse_lines(source.files, recording.problems, parse), source, recording, Clock(source, recording))
