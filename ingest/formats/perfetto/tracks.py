"""Track descriptors, and the process and thread that each stands for."""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import xxhash

from profdb.ingest.formats.perfetto.schema import TracePacket, signed, text
from profdb.ingest.reader.problems import Problems

_DEEPEST = 64
_COUNTER_TYPES = {1: "thread time", 2: "thread instructions"}


class Place(NamedTuple):
    pid: str
    tid: str
    process: str
    thread: str


class Exported(msgspec.Struct):
    """The description of a track in profdb's own export."""

    profdb: Place


def made_up_uuid(*key: object) -> int:
    return signed(xxhash.xxh3_64_intdigest(repr(key).encode()))


class Tracks:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._descriptors: dict[int, Any] = {}
        self._queues: dict[int, Place] = {}
        self._processes: dict[int, str] = {}
        self._threads: dict[tuple[int, int], str] = {}

    def describe(self, descriptor: Any) -> None:
        self.descriptor(signed(descriptor.uuid)).MergeFrom(descriptor)
        if descriptor.HasField("process"):
            self.name_process(descriptor.process, descriptor.name)
        if descriptor.HasField("thread") and (name := descriptor.thread.thread_name or descriptor.name):
            self._threads[descriptor.thread.pid, descriptor.thread.tid] = text(name, self._problems)

    def descriptor(self, uuid: int) -> Any:
        if uuid not in self._descriptors:
            self._descriptors[uuid] = TracePacket().track_descriptor
        return self._descriptors[uuid]

    def name_process(self, process: Any, otherwise: bytes = b"") -> None:
        if name := process.process_name or otherwise:
            self._processes[process.pid] = text(name, self._problems)

    def of_thread(self, pid: int, tid: int, name: bytes = b"") -> int:
        """A track for a thread that old traces name without one."""
        uuid = made_up_uuid(pid, tid)
        if name or uuid not in self._descriptors:
            thread = {"pid": pid, "tid": tid, "thread_name": name}
            self.describe(TracePacket(track_descriptor={"uuid": uuid % 2**64, "thread": thread}).track_descriptor)
        return uuid

    def of_gpu_queue(self, gpu: int, queue: int, name: str) -> int:
        uuid = made_up_uuid("gpu", gpu, queue)
        if uuid not in self._queues:
            self._queues[uuid] = Place(str(gpu), f"queue {queue}", f"GPU {gpu}", name)
        return uuid

    def name(self, uuid: int) -> str:
        own = self.descriptor(uuid)
        return text(own.name or own.static_name, self._problems) or _COUNTER_TYPES.get(own.counter.type, "")

    def place(self, uuid: int) -> Place:
        if uuid in self._queues:
            return self._queues[uuid]
        own = self.descriptor(uuid)
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(own.description, type=Exported).profdb
        line = [own]
        while line[-1].parent_uuid and len(line) < _DEEPEST:
            line.append(self.descriptor(signed(line[-1].parent_uuid)))
        owners = [getattr(d, field) for d in line for field in ("thread", "process") if d.HasField(field)]
        if owners:
            pid, process = str(owners[0].pid), self._processes.get(owners[0].pid, "")
        elif own.parent_uuid:
            pid, process = f"track {line[-1].uuid}", self.name(signed(line[-1].uuid))
        else:
            pid, process = "global", ""
        threads = [d.thread for d in (line[:2] if own.HasField("counter") else line[:1]) if d.HasField("thread")]
        if threads:
            return Place(pid, str(threads[0].tid), process, self._threads.get((threads[0].pid, threads[0].tid), ""))
        return Place(pid, f"track {uuid % 2**64}", process, self.name(uuid))
