"""Steps, operators and runtime calls, and through `tasks` the device's work."""

import re
import sqlite3
import sys
from functools import lru_cache
from typing import Any

import numpy as np

from profdb.db.columns import NULL, Columns, take
from profdb.ingest.formats.ascend.database.export import Export, opened
from profdb.ingest.formats.ascend.database.tasks import Tasks
from profdb.ingest.reader import Recording, Site, Source, Step, databases
from profdb.ingest.reader.marks import mark_step
from profdb.ingest.reader.spool import Lookup
from profdb.ingest.reader.values import scaled

_TIMES = {"start_ns": "startNs", "end_ns": "endNs"}
_API_KINDS = {50001: "cpu_op", 50002: "host", 50003: "python_function", 50004: "user_annotation"}
_MARK, _START_AND_END = 0, 2


def rank_in(connection: sqlite3.Connection) -> int | None:
    if "RANK_DEVICE_MAP" not in databases.tables(connection):
        return None
    ranks = [rank for (rank,) in connection.execute("SELECT DISTINCT rankId FROM RANK_DEVICE_MAP")]
    return ranks[0] if len(ranks) == 1 and type(ranks[0]) is int and 0 <= ranks[0] < 2**31 else None


def host_in(connection: sqlite3.Connection) -> str | None:
    if "HOST_INFO" not in databases.tables(connection):
        return None
    return next((name for (name,) in connection.execute("SELECT hostName FROM HOST_INFO") if type(name) is str), None)


def read(source: Source, recording: Recording) -> None:
    with opened(source, recording) as export:
        if not export.tables & {"TASK", "CANN_API", "PYTORCH_API"}:
            raise ValueError("it has none of the tables TASK, CANN_API and PYTORCH_API")
        facts = recording.facts
        facts.device_model = next((export.text(name) for (name,) in export.rows("NPU_INFO", "name")), None)
        Tasks(export, _Host(export).read()).read()
        if recording.options.step_marker is None and not any(site.marks_step for site in recording.sites):
            for number, start, end in export.rows("STEP_TIME", "id", "startNs", "endNs"):
                start, end = scaled(start, 0), None if end is None else scaled(end, 0)
                dur = None if end is None or end < start else end - start
                recording.steps[scaled(number, 0)] = Step(start, dur, partial=dur is None)


class _Host:
    def __init__(self, export: Export) -> None:
        self._export, self._recording = export, export.recording
        self._sites: dict[tuple[int, str, str], int] = {}
        self._launches = Lookup(self._recording.folder / "launches", "start_ns", "track")
        self._stacks: dict[int, str] = {}

    def read(self) -> Lookup:
        """Returns when and on which track each connection to a task was launched."""
        export, recording = self._export, self._recording
        self._read_operators()
        numbers = _TIMES | {"connection": "connectionId"}
        for batch in export.batches("CANN_API", numbers, ["globalTid", "name"], self._runtime_call):
            links = {name: batch.pop(name) for name in ("connection", "track")}
            if "PYTORCH_API" not in export.tables:
                self._launches.add(links["connection"], start_ns=batch["start_ns"], track=links["track"])
            recording.add_events("slice", batch)
        for start, end, event_type, thread, message in export.rows(
            "MSTX_EVENTS", "startNs", "endNs", "eventType", "globalTid", "message"
        ):
            kind = {_MARK: "instant", _START_AND_END: "async"}.get(event_type, "user_annotation")
            site, start = self._site(thread, kind, message)["site_id"], scaled(start, 0)
            if kind == "instant":
                recording.add_event("instant", site_id=site, ts_ns=start)
            else:
                recording.add_event("slice", site_id=site, start_ns=start, dur_ns=end and scaled(end, 0) - start)
        return self._launches

    def _read_operators(self) -> None:
        export = self._export
        if "PYTORCH_API" not in export.tables:
            return
        operators = Lookup(self._recording.folder / "connected", "start_ns", "track")
        kind, *others = export.optional("PYTORCH_API", "type", "fwdThreadId", "inputDtypes", "inputShapes")
        numbers = _TIMES | {"connection": "connectionId", "sequence_number": "nullif(sequenceNumber, -1)"}
        (stack,) = export.optional("PYTORCH_API", "callchainId")
        self._read_stacks()
        described = lru_cache(100_000)(self._operator)

        def describe(*values: Any) -> dict[str, int]:
            return described(*values[:-1], self._stacks.get(values[-1]))

        for batch in export.batches("PYTORCH_API", numbers, ["globalTid", "name", kind, *others, stack], describe):
            links: Columns = {name: batch.pop(name) for name in ("connection", "track", "is_operator")}
            links = take(links | batch, (links["connection"] != NULL) & (links["is_operator"] > 0))
            operators.add(links["connection"], start_ns=links["start_ns"], track=links["track"])
            self._recording.add_events("slice", batch)
        for batch in export.batches("CONNECTION_IDS", {"id": "id", "connection": "connectionId"}):
            found = operators.find(batch["id"])
            found = take(found | batch, np.flatnonzero(found["found"]))
            self._launches.add(found["connection"], start_ns=found["start_ns"], track=found["track"])

    def _read_stacks(self) -> None:
        """Each call has a chain of its own, and most chains are equal."""
        export, frames, last = self._export, list[str](), None

        def keep() -> None:
            if last is not None:
                self._stacks[last] = sys.intern(";\r\n".join(frames))

        for chain, frame in export.rows("PYTORCH_CALLCHAINS", "id", "stack", rest="ORDER BY id, stackDepth"):
            if chain != last:
                keep()
                frames, last = [], chain
            frames.append(export.text(frame) or "")
        keep()

    def _operator(
        self, thread: int, name: int, kind: int, forward_thread: int, types: int, shapes: int, stack: str | None
    ) -> dict[str, int]:
        settings, inputs = self._recording.settings, [self._export.text(types), self._export.text(shapes)]
        # Some versions write each into the other's column.
        if re.search("[a-zA-Z]", inputs[1] or "") and not re.search("[a-zA-Z]", inputs[0] or ""):
            inputs.reverse()
        args = {"Fwd thread id": forward_thread, "Input type": inputs[0], "Input Dims": inputs[1], "Call stack": stack}
        found = self._site(thread, _API_KINDS.get(kind, "cpu_op"), name)
        found["arg_set"] = self._recording.arg_set({key: value for key, value in args.items() if value is not None})
        if _API_KINDS.get(kind) == "python_function":
            settings.setdefault("profiler.with_stack", "1")
        return found | {"is_operator": _API_KINDS.get(kind, "cpu_op") == "cpu_op"}

    def _runtime_call(self, thread: int, name: int) -> dict[str, int]:
        return self._site(thread, "npu_runtime", name, process="CANN")

    def _site(self, thread: int, kind: str, name: object, process: str = "Python") -> dict[str, int]:
        track = self._recording.track(f"{process} {thread >> 32}", thread & 0xFFFFFFFF, process)
        key = (track, kind, self._export.text(name) or "(unnamed)")
        if key not in self._sites:
            site = Site(*key, category=kind)
            if kind != "instant":
                mark_step(site, self._recording.options.step_marker)
            self._sites[key] = self._recording.site(site)
        return {"site_id": self._sites[key], "track": track}
