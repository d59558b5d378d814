"""The CSV form: a table for each kind of record, and one of the agents."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from pathlib import PurePosixPath

import numpy as np

from profdb.db.columns import NULL, Columns
from profdb.ingest.files import InputFile
from profdb.ingest.formats.rocprof.capture import Agent, Capture, Described
from profdb.ingest.reader import InputError, Inventory, Problems, Process, Recording, Row, Source, Table

_CALLS = "hip_api|hsa_api|marker_api|rccl_api|regions"
_NAME = re.compile(
    rf"(?:(.*)_)?((?:kernel|memory_copy|{_CALLS})_trace|agent_info|(?:kernel|memory_copy|domain|{_CALLS})_stats"
    r"|counter_collection|(?:memory_allocation|scratch_memory|rocdecode_api|rocjpeg_api)_(?:trace|stats))\.csv",
    re.IGNORECASE,
)
_IS_READ = re.compile(rf"(kernel|memory_copy|{_CALLS})_trace")
_NUMBERS = ("start_timestamp", "end_timestamp", "correlation_id")
_SIZES = [f"{what}_size_{axis}" for what in ("grid", "workgroup") for axis in "xyz"]
_AGENT = re.compile(r"(?:(agent|gpu|cpu) )?([0-9]{1,9})(?:\.0)?", re.IGNORECASE)
_ROWS_PER_BATCH = 20_000


def sources(inventory: Inventory) -> Iterator[tuple[str, Source]]:
    """Each with the prefix of its files' names."""
    captures: dict[tuple[PurePosixPath, str], dict[str, InputFile]] = {}
    for file in inventory.free:
        if found := _NAME.fullmatch(file.name):
            captures.setdefault((file.folder, found[1] or ""), {}).setdefault(found[2].lower(), file)
    for (_, prefix), files in captures.items():
        traces = sorted(filter(_IS_READ.fullmatch, files), key=lambda name: (name != "kernel_trace", name))
        for name, file in files.items():
            inventory.take(file)
            if name.endswith("_stats") and f"{name.removesuffix('_stats')}_trace" in files:
                yield f"{prefix} {name}", Source("rocprof.other", [file], ranked=False, reason="it sums the trace")
            elif name not in traces and name != "agent_info":
                reason = "this table is not read. The traces of `rocprofv3 --kernel-trace --hip-trace` are."
                other = Source("rocprof.other", [file], ranked=False, status="unsupported", reason=reason)
                yield f"{prefix} {name}", other
        if traces:
            names = [*traces, *files.keys() & {"agent_info"}]
            source = Source("rocprof.csv", [files[name] for name in names], read, details={"tables": names})
            source.coarseness, source.process = 2, _process(prefix, source.file)
            yield prefix, source


def _process(prefix: str, file: InputFile) -> Process | None:
    """The tables do not tell when a process began. The GPU of its first kernel keeps one job's from the next's."""

    def parse(row: Row) -> Process | None:
        pid, start = int(prefix) if re.fullmatch("[0-9]{1,9}", prefix) else row.integer("thread_id"), _time(row)
        agent = _AGENT.fullmatch(row.text("agent_id") or "")
        return None if pid is None else Process(pid, start, rank=int(agent[2]) if agent else None)

    with suppress(InputError, OSError):
        return next(Table(file, Problems(file.path), _NUMBERS).parse(parse), None)
    return None


def _time(row: Row, name: str = "start_timestamp") -> int:
    return row.needed(name, row.ns(name, "ns"))


def read(source: Source, recording: Recording) -> None:
    files = dict(zip(source.details["tables"], source.files, strict=True))
    reader = _Reader(recording, files.pop("agent_info", None))
    for name, file in files.items():
        try:
            reader.read(name, file)
        except InputError as error:
            if file is source.file:
                raise
            recording.problems.add("unreadable", f"one of its tables cannot be read: {error}")
    reader.capture.finish()


class _Reader:
    def __init__(self, recording: Recording, agents: InputFile | None) -> None:
        self._recording = recording
        self.capture = Capture(recording)
        self._agents: dict[int, Agent] = {}
        self._guids: set[str | None] = set()
        if agents:
            rows = Table(agents, recording.problems, ["node_id", "agent_type"]).parse(_agent_row)
            for node, is_gpu, model in sorted(rows, key=itemgetter(0)):
                gpus = sum(agent.gpu is not None for agent in self._agents.values())
                self._agents[node] = Agent(gpus, model) if is_gpu else Agent(None)

    def read(self, name: str, file: InputFile) -> None:
        required, optional, describe = {
            "kernel_trace": (["kernel_name", "agent_id", "queue_id"], ["stream_id", *_SIZES], self._kernel),
            "memory_copy_trace": (["direction", "source_agent_id", "destination_agent_id"], ["stream_id"], self._copy),
        }.get(name, (["function", "domain", "process_id", "thread_id"], [], self._call))
        table = Table(file, self._recording.problems, [*required, *_NUMBERS])
        if table.header.headings:
            found = self._rows(table, [*required, *optional, "guid"], describe)
            while part := list(islice(found, _ROWS_PER_BATCH)):
                self.capture.add(_columns(part))
        self._recording.advance(file.size)

    def _rows(self, table: Table, names: list[str], describe: Callable[[Row], Described]) -> Iterator[tuple[int, ...]]:
        header = table.header
        places = [header.places[name] for name in names if name in header.places]
        shared, numbers = itemgetter(*places), itemgetter(*(header.places[name] for name in _NUMBERS))
        in_ns = not any(header.units.get(name) for name in _NUMBERS)

        @lru_cache(100_000)
        def described(values: tuple[str, ...]) -> tuple[int, ...]:
            cells = dict(zip(places, values, strict=True))
            row = Row([cells.get(place, "") for place in range(len(header.headings))], header)
            found = describe(row)
            self._guids.add(row.text("guid"))
            if len(self._guids - {None}) > 1:
                raise InputError(f"{table.file.path}, line {table.line}: it joins several processes. Ingest the .db.")
            return tuple(found.values())

        def parse(row: Row) -> tuple[int, ...]:
            start, end, correlation = numbers(row.cells)
            # Numbers of at most 18 digits are in range.
            is_short = 0 < len(start) < 19 and 0 < len(end) < 19 and 0 < len(correlation) < 19
            if in_ns and is_short and (start + end + correlation).isdecimal():
                return (int(start), int(end), int(correlation), *described(shared(row.cells)))
            found = (_time(row), _time(row, "end_timestamp"), row.integer("correlation_id") or 0)
            return found + described(shared(row.cells))

        return table.parse(parse)

    def _kernel(self, row: Row) -> Described:
        sizes = [row.integer(name) for name in _SIZES]
        places = (self._agent(row, "agent_id"), row.integer("queue_id"), row.integer("stream_id"))
        return self.capture.kernel(row.name("kernel_name"), *places, sizes[:3], sizes[3:])

    def _copy(self, row: Row) -> Described:
        direction = row.name("direction").upper()
        source = Agent(None) if "HOST_TO" in direction else self._agent(row, "source_agent_id")
        destination = Agent(None) if "TO_HOST" in direction else self._agent(row, "destination_agent_id")
        return self.capture.copy(direction, source, destination, row.integer("stream_id"), None)

    def _call(self, row: Row) -> Described:
        ids = (row.needed(name, row.integer(name)) for name in ("process_id", "thread_id"))
        return self.capture.call(row.name("domain"), row.name("function"), *ids)

    def _agent(self, row: Row, name: str) -> Agent:
        if not (found := _AGENT.fullmatch(row.name(name))):
            raise ValueError(f"{name} is {row.name(name)[:40]!r}, which names no agent")
        kind, number = (found[1] or "").lower(), int(found[2])
        if kind == "gpu":
            return next((agent for agent in self._agents.values() if agent.gpu == number), Agent(number))
        if kind != "cpu" and number not in self._agents:
            cause = f"no agent_info.csv lists the agent {number}, so the GPU goes by that number and has no model."
            self._recording.problems.add("missing_context", cause)
            self._agents[number] = Agent(number)
        return Agent(None) if kind == "cpu" else self._agents[number]


def _agent_row(row: Row) -> tuple[int, bool, str | None]:
    name = "logical_node_id" if "logical_node_id" in row.header.places else "node_id"
    return row.needed(name, row.integer(name)), row.name("agent_type").upper() == "GPU", row.text("product_name")


def _columns(rows: list[tuple[int, ...]]) -> Columns:
    start, end, correlation, sites, args = np.array(rows, np.int64).T.copy()
    times = {"start_ns": start, "dur_ns": end - start, "correlation": np.where(correlation > 0, correlation, NULL)}
    return times | {"site_id": sites, "arg_set": args}
