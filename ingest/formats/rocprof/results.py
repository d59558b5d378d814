"""`*_results.json`. The job's command line and settings, which it holds, are never stored."""

import re
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np

from profdb.db.columns import numbered
from profdb.ingest.files import InputFile, as_utf8, text_head
from profdb.ingest.files.limits import TIME_NS
from profdb.ingest.formats.rocprof.capture import Agent, Capture, Described
from profdb.ingest.formats.rocprof.walking import BrokenError, Walker
from profdb.ingest.reader import InputError, Process, Recording, Source

_TOP = "rocprofiler-sdk-tool"
_START = re.compile(rb'\s*\{\s*"%b"' % _TOP.encode())
_PID, _INIT = (re.compile(rb'"%b"\s*:\s*(\d{1,18})\b' % key) for key in (b"pid", b"init_time"))
_HOST = re.compile(rb'"hostname"\s*:\s*"([\w.-]{1,255})"')
_CALLS = ("hip_api", "hsa_api", "marker_api", "rccl_api")
_NAMING = {"metadata", "agents", "strings", "kernel_symbols"}
_GPU = 2

_Number = Annotated[int, msgspec.Meta(ge=0, le=TIME_NS)]


class _Part(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    pass


class _Handle(_Part, frozen=True):
    handle: int = 0


class _Size(_Part, frozen=True):
    x: int
    y: int
    z: int


class _Dispatch(_Part, frozen=True):
    agent_id: _Handle
    queue_id: _Handle
    kernel_id: int
    workgroup_size: _Size
    grid_size: _Size


class _Correlation(_Part, frozen=True):
    internal: _Number


class _Record(_Part, frozen=True):
    start_timestamp: _Number
    end_timestamp: _Number
    correlation_id: _Correlation


class _Kernel(_Record, frozen=True):
    dispatch_info: _Dispatch
    stream_id: _Handle = _Handle()


class _Call(_Record, frozen=True):
    kind: int
    operation: int
    thread_id: int


class _Copy(_Record, frozen=True):
    kind: int
    operation: int
    src_agent_id: _Handle
    dst_agent_id: _Handle
    bytes: int | None = None
    stream_id: _Handle = _Handle()


class _Agent(_Part, frozen=True):
    id: _Handle
    type: int
    gpu_index: int | None = None
    logical_node_id: int = 0
    product_name: str | None = None


class _Symbol(_Part, frozen=True):
    kernel_id: int
    formatted_kernel_name: str = ""
    kernel_name: str = ""


class _Kind(_Part, frozen=True):
    kind: str
    operations: tuple[str, ...] = ()


class _Message(_Part, frozen=True):
    key: int
    value: str


class _Node(_Part, frozen=True):
    hostname: str | None = None


class _Metadata(_Part, frozen=True):
    pid: int = 0
    node: _Node = _Node()


def sources(file: InputFile) -> Iterator[Source]:
    if file.name.lower().endswith(".json") and _START.match(head := text_head(file)):
        pid, init, host = (pattern.search(head) for pattern in (_PID, _INIT, _HOST))
        process = Process(int(pid[1]), int(init[1]), host[1].decode() if host else None) if pid and init else None
        yield Source("rocprof.json", [file], read, coarseness=1, process=process)


def read(source: Source, recording: Recording) -> None:
    reader = _Reader(source, recording)
    try:
        # The records come last, unless a program has sorted the keys.
        if not reader.walk(knows_names=False):
            reader.walk(knows_names=True)
    except BrokenError as error:
        recording.problems.add(error.code, f"{error}. What stands before was kept.", place=f"byte {error.offset}")
    reader.capture.finish()


class _Reader:
    def __init__(self, source: Source, recording: Recording) -> None:
        self._source, self._recording = source, recording
        self.capture = Capture(recording)
        self._pid = 0
        self._agents: dict[int, Agent] = {}
        self._kernels: dict[int, str] = {}
        self._kinds: list[_Kind] = []
        self._messages: dict[int, str] = {}

    def walk(self, *, knows_names: bool) -> bool:
        """Returns whether the records were read."""
        walker, met, has_read = Walker(self._blocks(), self._lose), set[str](), False
        for key in self._keys(walker):
            if key == "buffer_records" and (knows_names or met >= _NAMING):
                has_read = True
                for name in walker.keys():  # noqa: SIM118
                    self._read_records(walker, name)
            elif key in _NAMING and not knows_names:
                self._read_names(walker, key)
            elif (count := walker.skip()) and key == "callback_records" and not knows_names:
                self.capture.leave_out("the collection of counters", count)
            met.add(key)
        if "buffer_records" not in met:
            raise InputError(f"{self._source.path}: it has no buffer_records. It may be of a newer rocprofv3.")
        return has_read

    def _keys(self, walker: Walker) -> Iterator[str]:
        for top in walker.keys():  # noqa: SIM118
            if top != _TOP:
                walker.skip()
                continue
            for number, _ in enumerate(walker.items()):
                if number:
                    raise InputError(f"{self._source.path}: it joins several processes. Ingest their own files.")
                yield from walker.keys()

    def _blocks(self) -> Iterator[bytes]:
        file = self._source.file
        for block in as_utf8(file.kept_blocks(self._recording.problems)):
            self._recording.advance(len(block) // (10 if file.compressed else 1))
            yield block

    def _lose(self, cause: str, offset: int) -> None:
        self._recording.problems.add("bad_event", f"{cause}.", place=f"byte {offset}")

    def _read_names(self, walker: Walker, key: str) -> None:
        if key == "metadata":
            metadata = walker.value(_Metadata)
            self._pid, self._recording.facts.host = metadata.pid, metadata.node.hostname
        elif key == "agents":
            agents = sorted(walker.value(list[_Agent]), key=lambda agent: agent.logical_node_id)
            self._agents = {agent.id.handle: Agent(None) for agent in agents}
            for number, gpu in enumerate(agent for agent in agents if agent.type == _GPU):
                self._agents[gpu.id.handle] = Agent(
                    number if gpu.gpu_index is None else gpu.gpu_index, gpu.product_name
                )
        elif key == "kernel_symbols":
            for symbols in walker.parts(_Symbol):
                self._kernels |= {s.kernel_id: s.formatted_kernel_name or s.kernel_name for s in symbols}
        else:
            for name in walker.keys():  # noqa: SIM118
                if name == "buffer_records":
                    self._kinds = walker.value(list[_Kind])
                elif name == "marker_api":
                    texts: dict[str, str] = {}
                    for messages in walker.parts(_Message):
                        self._messages |= {m.key: texts.setdefault(m.value, m.value) for m in messages}
                else:
                    walker.skip()

    def _read_records(self, walker: Walker, name: str) -> None:
        if name == "kernel_dispatch":
            self._add(walker.parts(_Kernel), attrgetter("dispatch_info", "stream_id.handle"), self._kernel)
        elif name == "memory_copy":
            shared = ("kind", "operation", "src_agent_id", "dst_agent_id", "stream_id.handle", "bytes")
            self._add(walker.parts(_Copy), attrgetter(*shared), self._copy)
        elif name in _CALLS:
            messages = self._messages if name == "marker_api" else {}
            self._add(
                walker.parts(_Call),
                lambda call: (call.kind, call.operation, call.thread_id, messages.get(call.correlation_id.internal)),
                self._call,
            )
        else:
            self.capture.leave_out(name[:80], walker.skip())

    def _add(
        self, parts: Iterator[list[Any]], shared: Callable[[Any], Hashable], describe: Callable[..., Described]
    ) -> None:
        described = lru_cache(100_000)(lambda values: tuple(describe(*values).values()))
        for records in parts:
            distinct, which = numbered(list(map(shared, records)))
            sites, args = np.array(list(map(described, distinct)), np.int64).T
            start, end, correlation = (
                np.fromiter(map(attrgetter(name), records), np.int64, len(records))
                for name in ("start_timestamp", "end_timestamp", "correlation_id.internal")
            )
            times = {"start_ns": start, "dur_ns": end - start, "correlation": correlation}
            self.capture.add(times | {"site_id": sites[which], "arg_set": args[which]})

    def _kernel(self, dispatch: _Dispatch, stream: int) -> Described:
        if dispatch.kernel_id not in self._kernels:
            self._recording.problems.add("missing_context", f"kernel_symbols lacks the kernel {dispatch.kernel_id}.")
        name = self._kernels.get(dispatch.kernel_id, f"kernel {dispatch.kernel_id}")
        sizes = map(msgspec.structs.astuple, (dispatch.grid_size, dispatch.workgroup_size))
        return self.capture.kernel(name, self._agent(dispatch.agent_id), dispatch.queue_id.handle, stream, *sizes)

    def _copy(self, kind: int, operation: int, source: _Handle, to: _Handle, stream: int, size: int) -> Described:
        return self.capture.copy(self._names(kind, operation)[1], self._agent(source), self._agent(to), stream, size)

    def _call(self, kind: int, operation: int, thread: int, message: str | None) -> Described:
        domain, name = self._names(kind, operation)
        nests = not name.startswith(("roctxRangeStart", "roctxRangeStop", "roctxProcessRange"))
        return self.capture.call(domain, message or name, self._pid, thread, nests=nests)

    def _agent(self, agent: _Handle) -> Agent:
        if agent.handle not in self._agents:
            raise InputError(f"{self._source.path}: a record names the agent {agent.handle}, which is not listed.")
        return self._agents[agent.handle]

    def _names(self, kind: int, operation: int) -> tuple[str, str]:
        known = self._kinds[kind] if 0 <= kind < len(self._kinds) else _Kind(kind=f"kind {kind}")
        if not 0 <= operation < len(known.operations):
            self._recording.problems.add("missing_context", f"strings lacks the operation {operation} of {known.kind}.")
            return known.kind, f"{known.kind} {operation}"
        return known.kind, known.operations[operation]
