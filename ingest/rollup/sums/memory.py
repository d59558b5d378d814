"""Who holds a device's memory at its peak: the code that made each allocation which is alive then."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from profdb.db.columns import NULL, Ints, column
from profdb.ingest.reader.groups import group_starts, order_by, spread
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup.arguments import Arguments
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.code.paths import ROOT_PATH, Paths
from profdb.ingest.rollup.columns import ColumnSet
from profdb.ingest.rollup.sums.slice_rows import KnownSlices
from profdb.ingest.rollup.tree.sorting import shifted

_HOST = -1


@dataclass(frozen=True)
class _Events(ColumnSet):
    """Allocations, and releases with a negative size."""

    ts_ns: Ints
    track: Ints
    device: Ints
    address: Ints
    size_bytes: Ints
    total_bytes: Ints


class MemoryHolders:
    def __init__(self, recording: Recording, catalog: Catalog, arguments: Arguments) -> None:
        self._recording, self._catalog = recording, catalog
        events = _Events.join(self._events(batch, arguments) for batch in recording.events["instant"])
        by_device = {device: events[events.device == device] for device in np.unique(events.device).tolist()}
        self._peaks = {device: int(own.total_bytes.max()) for device, own in by_device.items()}
        alive = _Events.join(map(_alive_at_peak, by_device.values()))
        self._alive = alive[np.argsort(alive.ts_ns, kind="stable")]
        self._path, self._depth = np.full(len(alive), ROOT_PATH), np.full(len(alive), -1)
        """Of the innermost call around each allocation that has been seen so far."""

    def _events(self, batch: dict[str, Ints], arguments: Arguments) -> _Events:
        figures = arguments.memory_figures(column(batch, "arg_set"))
        events = _Events(
            shifted(batch["ts_ns"], self._recording),
            self._catalog.track[batch["site_id"]],
            np.where(figures["device_type"] == 0, _HOST, figures["device_id"]),
            *(figures[name] for name in ("address", "size", "total")),
        )
        return events[np.all([values != NULL for values in figures.values()], axis=0)]

    def add(self, slices: KnownSlices) -> None:
        for track in np.unique(self._alive.track).tolist():
            on_thread = self._catalog.nested & (self._catalog.track == track)
            calls = np.flatnonzero(on_thread[slices.site] & (slices.dur_ns > 0))
            own = np.flatnonzero(self._alive.track == track)
            times = self._alive.ts_ns[own]
            firsts, ends = (
                np.searchsorted(times, slices.start_ns[calls]),
                np.searchsorted(times, slices.end_ns[calls], "right"),
            )
            rows, at = spread(firsts, ends)
            calls, allocations = calls[rows], own[at]
            np.maximum.at(self._depth, allocations, slices.depth[calls])
            is_innermost = slices.depth[calls] == self._depth[allocations]
            self._path[allocations[is_innermost]] = slices.path[calls[is_innermost]]

    def write(self, paths: Paths) -> None:
        for device, peak in self._peaks.items():
            name, own = "cpu" if device == _HOST else str(device), self._alive.device == device
            sizes: Counter[tuple[str | None, int | None, str]] = Counter()
            counts = sizes.copy()
            for path, size in zip(self._path[own].tolist(), self._alive.size_bytes[own].tolist(), strict=True):
                holder = (paths.doing(path), paths.module_id(path), paths.all[path].phase)
                sizes[holder] += size
                counts[holder] += 1
            # More than the peak means that the trace lacks some releases, and then it does not tell who holds what.
            if sizes.total() > peak:
                continue
            for holder, size in sizes.items():
                where = dict(zip(("operator", "module_id", "phase"), holder, strict=True))
                self._recording.add("memory_holder", device=name, **where, tensors=counts[holder], size_bytes=size)
            if peak > sizes.total():
                self._recording.add("memory_holder", device=name, size_bytes=peak - sizes.total())


def _alive_at_peak(events: _Events) -> _Events:
    events = events[np.argsort(events.ts_ns, kind="stable")]
    latest_first = events[np.arange(int(events.total_bytes.argmax()), -1, -1)]
    by_address = latest_first[order_by(latest_first.address)]
    last = by_address[group_starts(by_address.address)]
    return last[last.size_bytes > 0]
