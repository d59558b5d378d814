"""Traces that have no correlation ids, and draw a flow from an operator to its kernel instead."""

import numpy as np

from profdb.db.columns import NULL, Columns, Ints
from profdb.ingest.reader.chrome.dialects import ASCEND_DEVICE_PROCESSES
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.spool import Lookup, Spool

LAUNCH_FLOW = "async_npu"
# A kernel table and its trace round a collective's start apart.
_COLLECTIVE_TOLERANCE_NS = 1000


class LaunchFlows:
    """A flow starts inside an operator and ends at its kernel's start. Its id becomes the kernel's correlation."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._finishes = Lookup(recording.folder / "finishes", "flow_id")
        sites = list(recording.sites)
        is_launch = np.array([site.category == LAUNCH_FLOW for site in sites], bool)
        starts = np.array([site.phase == "s" for site in sites], bool)
        collective = np.array([recording.tracks[s.track].process in ASCEND_DEVICE_PROCESSES[1:] for s in sites], bool)
        for number in np.flatnonzero(is_launch & starts).tolist():
            sites[number].probe = True
        collectives = [np.zeros((2, 0), np.int64)]
        for batch in recording.events["flow_point"]:
            site, times, ids = batch["site_id"], batch["ts_ns"], batch["flow_id"]
            rows = is_launch[site] & ~starts[site]
            self._finishes.add(times[rows], flow_id=ids[rows])
            collectives.append(np.stack([times, ids])[:, rows & collective[site]])
        found = np.hstack(collectives)
        self._collectives = found[:, np.argsort(found[0], kind="stable")]

    def tie_kernels(self) -> None:
        """Give the kernels that are recorded already their flows' ids."""
        if not self._finishes:
            return
        recording = self._recording
        tied: Spool[Columns] = Spool(recording.folder / "tied")
        is_kernel = np.array([site.kind == "kernel" for site in recording.sites])
        for batch in recording.events["slice"]:
            ids = np.where(is_kernel[batch["site_id"]], self.ids(batch), batch.get("correlation", NULL))
            tied.append(batch | {"correlation": ids})
        recording.events["slice"] = tied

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
