"""The device's work: kernels with their counters, collectives and other tasks, each tied to its launch."""

from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, numbered, take
from profdb.ingest.formats.ascend.database.export import Export
from profdb.ingest.reader import Site
from profdb.ingest.reader.chrome.launch_flows import LAUNCH_FLOW
from profdb.ingest.reader.groups import map_distinct
from profdb.ingest.reader.spool import Lookup

_NUMBERS = {"start_ns": "startNs", "end_ns": "endNs", "correlation": "connectionId"}
# Under the headings of the text export.
_TEXTS = {"Accelerator Core": "taskType"} | {
    f"{side} {what}": f"{side.lower()}{what.replace(' ', '')}"
    for side in ("Input", "Output")
    for what in ("Shapes", "Data Types", "Formats")
}
_COUNTER_NAMES = {"aic_total_time": "aicore_time", "aiv_total_time": "aiv_time"}
_COUNTER_ROWS = 200_000


class Tasks:
    def __init__(self, export: Export, launches: Lookup) -> None:
        self._export, self._recording = export, export.recording
        self._launches = launches
        self._kernels: list[tuple[Site, int]] = []
        """What COMPUTE_TASK_INFO says: a site without its track, and arguments."""
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._sites: dict[tuple[object, ...], int] = {}
        self._counters: dict[str, Lookup] = {}
        self._types = dict(export.rows("ENUM_HCCL_DATA_TYPE", "id", "name"))
        self._flow_site = cache(self._new_flow_site)

    def read(self) -> None:
        export, recording = self._export, self._recording
        kernels = Lookup(recording.folder / "kernels", "kernel")
        described = export.optional("COMPUTE_TASK_INFO", "opType", "blockDim|blockNum", *_TEXTS.values())
        for batch in export.batches("COMPUTE_TASK_INFO", {"task": "globalTaskId"}, ["name", *described], self._kernel):
            kernels.add(batch["task"], kernel=batch["kernel"])
        self._read_counters()
        args = np.array([*(args for _, args in self._kernels), NULL], np.int64)
        numbers = _NUMBERS | {"task": "globalTaskId"}
        for batch in export.batches("TASK", numbers, ["deviceId", "streamId", "taskType"], self._task):
            tasks = batch.pop("task")
            found = np.maximum(kernels.find(tasks)["kernel"], -1)
            batch["site_id"] = map_distinct(self._as_kernel, batch["site_id"], found)
            batch["arg_set"] = args[found]
            if self._counters:
                batch["counter_row"] = np.full(len(tasks), NULL)
                batch["counter_row"][found >= 0] = self._add_counters(tasks[found >= 0])
            self._add(batch)
        devices = {track.device for track in recording.tracks} - {None}
        recording.facts.device = devices.pop() if len(devices) == 1 else None
        shared = export.optional("COMMUNICATION_OP", "deviceId", "opType", "groupName", "dataType", "count", "algType")
        for batch in export.batches("COMMUNICATION_OP", _NUMBERS, ["opName", *shared], self._collective):
            self._add(batch)

    def _kernel(self, *values: Any) -> dict[str, int]:
        if values not in self._numbers:
            name, op_type, blocks, *rest = values
            texts = {
                title: text.strip('"')
                for title, value in zip(_TEXTS, rest, strict=True)
                if (text := self._export.text(value))
            }
            # A collective's own kernel is a part of its row in COMMUNICATION_OP.
            is_part = texts.get("Accelerator Core", "").upper() in ("HCCL", "COMMUNICATION")
            kind = "npu_task" if is_part and "COMMUNICATION_OP" in self._export.tables else "kernel"
            site = Site(-1, kind, self._export.text(name) or "(unnamed)", kind, self._export.text(op_type))
            site.shapes, site.role = (
                texts.get("Input Shapes"),
                "communication" if is_part and kind == "kernel" else None,
            )
            self._numbers[values] = len(self._kernels)
            args = texts | ({} if blocks is None else {"Block Dim": str(blocks)})
            self._kernels.append((site, self._recording.arg_set(args)))
        return {"kernel": self._numbers[values]}

    def _task(self, device: object, stream: object, task_type: object) -> dict[str, int]:
        name = self._export.text(task_type) or "(unnamed)"
        return {"site_id": self._site(self._track(device, stream), Site(-1, "npu_task", name, "npu_task"))}

    def _as_kernel(self, task_site: int, kernel: int) -> int:
        if kernel < 0:
            return task_site
        return self._site(self._recording.sites[task_site].track, self._kernels[kernel][0])

    def _collective(
        self, name: object, device: object, op_type: object, group: object, data_type: int, count: object, way: object
    ) -> dict[str, int]:
        text, device = self._export.text, self._recording.facts.device if device is None else device
        site = Site(-1, "kernel", text(name) or "(unnamed)", "kernel", text(op_type), role="communication")
        args = {
            "group name": text(group),
            "data_type": self._types.get(data_type),
            "count": count,
            "alg_type": text(way),
        }
        return {
            "site_id": self._site(self._track(device, f"HCCL {text(group) or ''}".strip()), site),
            "arg_set": self._recording.arg_set({key: value for key, value in args.items() if value is not None}),
        }

    def _track(self, device: object, stream: object) -> int:
        number = None if device is None else str(device)
        return self._recording.track(f"NPU {number or ''}".strip(), stream, thread=f"Stream {stream}", device=number)

    def _site(self, track: int, like: Site) -> int:
        key = (track, like.kind, like.name, like.category, like.op_type, like.shapes)
        if key not in self._sites:
            self._sites[key] = self._recording.site(Site(*key, role=like.role))
        return self._sites[key]

    def _add(self, batch: Columns) -> None:
        """With a flow from each kernel's launch to its start, as the text export draws it."""
        recording = self._recording
        launches = self._launches.find(batch["correlation"])
        is_kernel = map_distinct(lambda site: recording.sites[site].kind == "kernel", batch["site_id"]) > 0
        is_tied = launches["found"] & is_kernel & (batch["correlation"] != NULL)
        recording.add_events("slice", batch | {"correlation": np.where(is_tied, batch["correlation"], NULL)})
        work, launches = take(batch, is_tied), take(launches, is_tied)
        ids, firsts = np.unique(work["correlation"], return_index=True)
        starts = map_distinct(lambda track: self._flow_site(track, "s"), launches["track"][firsts])
        recording.add_events("flow_point", {"site_id": starts, "ts_ns": launches["start_ns"][firsts], "flow_id": ids})
        ends = map_distinct(lambda site: self._flow_site(recording.sites[site].track, "f"), work["site_id"])
        recording.add_events("flow_point", {"site_id": ends, "ts_ns": work["start_ns"], "flow_id": work["correlation"]})

    def _new_flow_site(self, track: int, phase: str) -> int:
        return self._recording.site(Site(track, "flow", "torch_to_npu", LAUNCH_FLOW, phase=phase, probe=phase == "s"))

    def _read_counters(self) -> None:
        export, recording = self._export, self._recording
        twice = "WHERE name = (SELECT name FROM TASK_PMU_INFO LIMIT 1) GROUP BY 1 HAVING count(*) > 1"
        repeated = [task for (task,) in export.rows("TASK_PMU_INFO", "globalTaskId", rest=twice)]
        cause = "the counters of a task that ran several times are left out, since its runs share one id."
        recording.problems.add("unknown_event", cause, count=len(repeated))
        rows = export.rows("TASK_PMU_INFO", "globalTaskId", "name", "value")
        while part := list(islice(rows, _COUNTER_ROWS)):
            tasks, keys, figures = zip(*part, strict=True)
            ids, values, (names, which) = np.array(tasks, np.int64), np.array(figures, np.float64), numbered(keys)
            recording.problems.add("infinite_counter", count=int(np.isinf(values).sum()))
            values[np.isinf(values) | np.isin(ids, repeated)] = np.nan
            for number, name in enumerate(export.text(name) or "(unnamed)" for name in names):
                is_time = name.endswith("_time")
                title = _COUNTER_NAMES.get(name, name) + "(us)" * is_time
                if title not in self._counters:
                    self._counters[title] = Lookup(recording.folder / f"counter-{len(self._counters)}", "bits")
                own = values[which == number] / (1000 if is_time else 1)
                self._counters[title].add(ids[which == number], bits=own.view(np.int64))

    def _add_counters(self, tasks: Ints) -> Ints:
        found = (lookup.find(tasks) for lookup in self._counters.values())
        values = [np.where(one["found"], one["bits"].view(np.float64), np.nan) for one in found]
        return self._recording.add_counters(list(self._counters), np.column_stack(values))
