"""One capture's timeline: host work from the trace, kernels from their table, and the flows that tie them."""

import numpy as np

from profdb.db.columns import NULL, Columns, Ints
from profdb.db.errors import InputError
from profdb.ingest.chrome.dialects import ASCEND_DEVICE_PROCESSES
from profdb.ingest.chrome.reader import read_trace
from profdb.ingest.files import InputFile
from profdb.ingest.npu.kernels import kernel_batches
from profdb.ingest.recording import Recording, Site
from profdb.ingest.source import Source
from profdb.ingest.spool import Lookup, Spool

_LAUNCH_FLOW = "async_npu"
# The table and the trace round a collective's start apart.
_COLLECTIVE_TOLERANCE_NS = 1000


def read_kernels_alone(source: Source, recording: Recording) -> None:
    for batch in kernel_batches(source.file, recording):
        recording.add_events("slice", batch)


def read_trace_view(source: Source, recording: Recording) -> None:
    read_trace(source.file, recording)
    add_kernels(source.context.get("kernels", []), recording)


def add_kernels(tables: list[InputFile], recording: Recording) -> None:
    """Put the tables' kernels in place of the trace's copies of them, and tie them to their operators."""
    from_trace = list(recording.sites)
    flows = _Flows(recording)
    loaded = False
    for table in tables:
        try:
            for batch in kernel_batches(table, recording):
                recording.add_events("slice", batch | {"correlation": flows.ids(batch)})
                loaded = True
        except InputError as error:
            recording.problems.found.pop("bad_row", None)
            recording.problems.add("unreadable", f"its kernel table cannot be read: {error}")
    if loaded:
        names = {site.name for site in recording.sites[len(from_trace) :]}
        for site in from_trace:
            on_device = recording.tracks[site.track].process in ASCEND_DEVICE_PROCESSES
            site.dropped = on_device and (site.kind == "kernel" or (site.kind == "npu_task" and site.name in names))
    elif flows:
        tied: Spool[Columns] = Spool(recording.folder / "tied")
        is_kernel = np.array([site.kind == "kernel" for site in recording.sites])
        for batch in recording.events["slice"]:
            ids = np.where(is_kernel[batch["site_id"]], flows.ids(batch), batch.get("correlation", NULL))
            tied.append(batch | {"correlation": ids})
        recording.events["slice"] = tied


class _Flows:
    """A flow starts inside an operator and ends at its kernel's start. Its id becomes the kernel's correlation."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._finishes = Lookup(recording.folder / "finishes", "flow_id")
        sites = list(recording.sites)
        is_launch = np.array([site.category == _LAUNCH_FLOW for site in sites], bool)
        starts = np.array([site.phase == "s" for site in sites], bool)
        collective = np.array([recording.tracks[s.track].process in ASCEND_DEVICE_PROCESSES[1:] for s in sites], bool)
        probes = np.full(len(sites), -1)
        for number in np.flatnonzero(is_launch & starts).tolist():
            probes[number] = recording.site(Site(sites[number].track, "launch", "", probe=True))
        collectives = [np.zeros((2, 0), np.int64)]
        for batch in recording.events["flow_point"]:
            site, times, ids = batch["site_id"], batch["ts_ns"], batch["flow_id"]
            rows = is_launch[site] & starts[site]
            launches = {"site_id": probes[site[rows]], "start_ns": times[rows], "correlation": ids[rows]}
            recording.add_events("slice", launches | {"dur_ns": np.zeros(rows.sum(), np.int64)})
            rows = is_launch[site] & ~starts[site]
            self._finishes.add(times[rows], flow_id=ids[rows])
            collectives.append(np.stack([times, ids])[:, rows & collective[site]])
        found = np.hstack(collectives)
        self._collectives = found[:, np.argsort(found[0], kind="stable")]

    def __bool__(self) -> bool:
        return bool(self._finishes)

    def ids(self, kernels: Columns) -> Ints:
        starts = kernels["start_ns"]
        ids = self._finishes.find(starts)["flow_id"]
        times, collective_ids = self._collectives
        if len(times):
            communicates = np.array([s.role == "communication" for s in self._recording.sites])[kernels["site_id"]]
            near = np.minimum(np.searchsorted(times, starts - _COLLECTIVE_TOLERANCE_NS), len(times) - 1)
            close = communicates & (np.abs(times[near] - starts) <= _COLLECTIVE_TOLERANCE_NS)
            ids = np.where(close, collective_ids[near], ids)
        return ids
