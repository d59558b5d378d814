"""What a record means, in whichever form it came."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from profdb.db.columns import NULL, Columns, take
from profdb.ingest.reader import Recording, Site
from profdb.ingest.reader.groups import map_distinct, summed
from profdb.ingest.reader.marks import mark_step

_DIRECTIONS = {"HOST_TO_DEVICE": "HtoD", "DEVICE_TO_HOST": "DtoH", "DEVICE_TO_DEVICE": "DtoD", "HOST_TO_HOST": "HtoH"}
_DOMAINS = {"HIP_RUNTIME": "cuda_runtime", "HSA": "cuda_driver", "MARKER_CORE": "user_annotation"}

Described = dict[str, int]
"""A record's `site_id` and `arg_set`."""


class Agent(NamedTuple):
    gpu: int | None
    """Its number among the host's GPUs. None for a CPU."""
    model: str | None = None


class Capture:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._sites: dict[tuple[int, str, str], int] = {}
        self._agents: dict[int, Agent] = {}
        """By the site of device work."""
        self._busy: Counter[Agent] = Counter()

    def kernel(
        self,
        name: object,
        agent: Agent,
        queue: object,
        stream: object,
        grid: Sequence[object],
        workgroup: Sequence[object],
    ) -> Described:
        args = {"queue": queue, "grid_size": list(grid), "workgroup_size": list(workgroup)}
        # Work outside a HIP stream, and all work before ROCm 7, is ordered by its queue alone.
        return self._on_device(agent, f"stream {stream}" if stream else f"queue {queue}", "kernel", name, args)

    def copy(self, direction: object, source: Agent, destination: Agent, stream: object, size: object) -> Described:
        name = f"Memcpy {_DIRECTIONS.get(str(direction).upper().removeprefix('MEMORY_COPY_'), 'other')}"
        agent = source if destination.gpu is None else destination
        thread = f"stream {stream}" if stream else "copies"
        return self._on_device(agent, thread, "gpu_memcpy", name, {} if size is None else {"bytes": size})

    def call(self, domain: object, name: object, pid: object, tid: object, *, nests: bool = True) -> Described:
        """A call of HIP, HSA or RCCL, or a ROCTx range."""
        kind = next((kind for start, kind in _DOMAINS.items() if str(domain).upper().startswith(start)), "host")
        site = self._site(self._recording.track(pid, tid), kind if nests else "async", name)
        return {"site_id": site, "arg_set": NULL}

    def add(self, batch: Columns) -> None:
        """`start_ns`, `dur_ns`, `correlation`, and what the methods above returned."""
        recording, sites = self._recording, batch["site_id"]
        batch["correlation"] = np.where(batch["correlation"] > 0, batch["correlation"], NULL)
        spent = summed({"site": sites, "ns": np.maximum(batch["dur_ns"], 0)}, "site")
        for site, ns in zip(spent["site"].tolist(), spent["ns"].tolist(), strict=True):
            if site in self._agents:
                self._busy[self._agents[site]] += ns
        rows = np.flatnonzero(batch["dur_ns"] == 0)
        instants = map_distinct(self._as_instant, sites[rows])
        rows, instants = rows[instants >= 0], instants[instants >= 0]
        recording.add_events("instant", {"site_id": instants, "ts_ns": batch["start_ns"][rows]})
        recording.add_events("slice", take(batch, np.delete(np.arange(len(sites)), rows)) if len(rows) else batch)

    def leave_out(self, what: str, count: int) -> None:
        self._recording.problems.add("unknown_event", f"{what} is not read.", count=count)

    def finish(self) -> None:
        self._recording.empty_reason = "this process ran nothing that was traced"
        for agent, _ in self._busy.most_common(1):
            facts = self._recording.facts
            facts.device, facts.device_model = None if agent.gpu is None else str(agent.gpu), agent.model

    def _as_instant(self, site: int) -> int:
        """A ROCTx mark is written as a range without length."""
        found = self._recording.sites[site]
        return self._site(found.track, "instant", found.name) if found.kind == "user_annotation" else -1

    def _on_device(self, agent: Agent, thread: str, kind: str, name: object, args: dict[str, object]) -> Described:
        device = "host" if agent.gpu is None else str(agent.gpu)
        site = self._site(self._recording.track(f"GPU {device}", thread, device=device), kind, name)
        self._agents[site] = agent
        return {"site_id": site, "arg_set": self._recording.arg_set(args)}

    def _site(self, track: int, kind: str, name: object) -> int:
        key = (track, kind, str(name or "(unnamed)"))
        if key not in self._sites:
            site = Site(*key, category=kind)
            if kind != "instant":
                mark_step(site, self._recording.options.step_marker)
            self._sites[key] = self._recording.site(site)
        return self._sites[key]
