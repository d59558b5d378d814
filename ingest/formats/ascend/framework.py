"""The framework's description of a graph: which operator a task runs, and its type and shapes."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from profdb.ingest.files import InputFile
from profdb.ingest.formats.ascend.clock import from_context
from profdb.ingest.reader.problems import Problems
from profdb.ingest.reader.recording import Recording, Site, storable_json
from profdb.ingest.reader.source import Source
from profdb.ingest.reader.text import Row, Table, parse_lines
from profdb.ingest.reader.values import whole_number

# Task ids below this restart in every stream.
_FIRST_GLOBAL_TASK = 25_000
ALIASES = {"full_kernel_name": "full_op_name", "op_full_name": "full_op_name", "kernel_type": "op_type"}

_TYPE_NAMES = "BEGIN BOOL INT INT8 INT16 INT32 INT64 UINT UINT8 UINT16 UINT32 UINT64 FLOAT FLOAT16 FLOAT32 FLOAT64 END"
_DATA_TYPES = {str(code): f"NUMBER_TYPE_{name}" for code, name in enumerate(_TYPE_NAMES.split(), 26)}
_WORD = re.compile(r'(\w+):("[^"]*"|\S*)')


@dataclass(frozen=True)
class Operator:
    name: str
    op_type: str | None = None
    op_info: str | None = None
    stream_id: int | None = None
    task_id: int | None = None
    block_dim: int | None = None


@dataclass
class Framework:
    operators: list[Operator] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._by_name = {operator.name: operator for operator in reversed(self.operators)}
        self._by_task: dict[tuple[int | None, int], set[str]] = {}
        for operator in self.operators:
            if operator.task_id is not None:
                self._by_task.setdefault(_task_key(operator.stream_id, operator.task_id), set()).add(operator.name)

    def names_of(self, stream_id: int, task_id: int) -> set[str]:
        return self._by_task.get(_task_key(stream_id, task_id), set())

    def site(self, track: int, name: str, op_type: str | None = None) -> Site:
        operator = self._by_name.get(name, Operator(name))
        op_type = operator.op_type or op_type or type_in_name(name)
        return Site(track, "aicore", name, "aicore", op_type, _shapes(operator.op_info), op_info=operator.op_info)


def _task_key(stream_id: int | None, task_id: int) -> tuple[int | None, int]:
    return stream_id if task_id < _FIRST_GLOBAL_TASK else None, task_id


def type_in_name(name: str) -> str | None:
    """MindSpore ends a name with `Type-opN`."""
    match = re.fullmatch(r"(\w+)-op\d+", name.rpartition("/")[2])
    return match and match[1]


def _shapes(op_info: str | None) -> str | None:
    info = json.loads(op_info) if op_info else {}
    inputs = [value.get("shape") for key, value in info.items() if key.startswith("input") and isinstance(value, dict)]
    return ";".join(",".join(map(str, s)) if isinstance(s, list) else str(s) for s in inputs) or None


def framework_of(source: Source, recording: Recording) -> Framework:
    """The description that lies beside a source, raw or parsed."""
    tasks = from_context(source, recording, "task_desc", _read_tasks)
    graph = from_context(source, recording, "graph_desc", _read_graph) or []
    if not tasks and (parsed := from_context(source, recording, "framework", _read_parsed)):
        return Framework(parsed)
    described = {operator.name: operator for operator in graph}
    joined = [
        replace(task, op_type=found.op_type, op_info=found.op_info) if (found := described.get(task.name)) else task
        for task in tasks or ()
    ]
    named = {task.name for task in joined}
    return Framework(joined + [operator for operator in graph if operator.name not in named])


def _read_tasks(files: list[InputFile], problems: Problems) -> list[Operator]:
    def parse(line: str) -> Operator:
        words = line.rsplit(None, 3)
        if len(words) != 4:
            raise ValueError(f"expected a name, block_dim, task and stream, found {len(words)} words")
        block_dim, task_id, stream_id = map(whole_number, words[1:])
        return Operator(words[0], None, None, stream_id, task_id, block_dim)

    return list(parse_lines(files, problems, parse, nul_ends_line=True))


def _read_graph(files: list[InputFile], problems: Problems) -> list[Operator]:
    def parse(line: str) -> Operator:
        words = [(key, value.strip('"')) for key, value in _WORD.findall(line)]
        top, info, tensor = dict(reversed(words)), dict[str, dict[str, str]](), dict[str, str]()
        if not top.get("op_name"):
            raise ValueError("there is no op_name")
        for key, value in words:
            side, _, part = key.partition("_")
            if side in ("input", "output") and part == "id":
                tensor = info.setdefault(f"{side}_{value}", {})
            elif side in ("input", "output"):
                tensor[part] = _DATA_TYPES.get(value, "UNKNOWN") if part == "data_type" and value.isdigit() else value
        return Operator(top["op_name"], top.get("op_type"), storable_json(info).decode() if info else None)

    return list(parse_lines(files, problems, parse, nul_ends_line=True))


def _read_parsed(files: list[InputFile], problems: Problems) -> list[Operator]:
    def parse(row: Row) -> Operator:
        stream, _, task = (row.text("task_id") or "").rpartition("_")
        info = row.json("op_info", dict[str, Any])
        return Operator(
            row.name("full_op_name"),
            row.text("op_type"),
            storable_json(info).decode() if info else None,
            whole_number(stream) if stream else row.integer("stream_id"),
            whole_number(task) if task else None,
            row.integer("block_dim"),
        )

    return list(Table(files[0], problems, ["full_op_name", "op_type"], ALIASES).parse(parse))


def _store(operators: list[Operator], recording: Recording) -> None:
    for operator in operators:
        graph = operator.name.partition("/")[0] if "/" in operator.name else None
        recording.add("graph_op", graph=graph, **vars(operator))


def read_parsed(source: Source, recording: Recording) -> None:
    _store(_read_parsed(source.files, recording.problems), recording)


def read_raw(source: Source, recording: Recording) -> None:
    """The task and graph descriptions, which only make sense together."""
    for role, read in (("task_desc", _read_tasks), ("graph_desc", _read_graph)):
        files = source.context.get(role)
        if files and not read(files, recording.problems) and recording.problems.errors:
            return
    _store(framework_of(source, recording).operators, recording)
    recording.problems.found.pop("missing_context", None)
