"""Who holds a device's memory at its peak: the code that made each allocation which is alive then."""

from collections import Counter

import numpy as np

from profdb.db.columns import NULL, Columns, column, concatenate, length, take
from profdb.ingest.reader.groups import group_starts, order_by, spread
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup.arguments import Arguments
from profdb.ingest.rollup.buckets import shifted
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.paths import Paths

_FIGURES = ("address", "size", "total", "device_type", "device_id")


class Holders:
    def __init__(self, recording: Recording, catalog: Catalog, arguments: Arguments) -> None:
        self._recording, self._catalog = recording, catalog
        self._peaks: dict[int, int] = {}
        """By device; -1 is the host."""
        self._alive: Columns = {}
        if all(map(arguments.has, _FIGURES)) and (events := self._events(arguments)):
            alive = concatenate([self._at_peak(events, device) for device in np.unique(events["device"]).tolist()])
            self._alive = take(alive, np.argsort(alive["ts_ns"], kind="stable"))
            self._alive |= {"path": np.zeros(length(alive), np.int64), "depth": np.full(length(alive), -1)}

    def _events(self, arguments: Arguments) -> Columns:
        found = []
        for batch in self._recording.events["instant"]:
            events = arguments.of(column(batch, "arg_set"), *_FIGURES)
            known = np.all([values != NULL for values in events.values()], axis=0)
            events["device"] = np.where(events.pop("device_type") == 0, -1, events.pop("device_id"))
            events |= {
                "ts_ns": shifted(batch["ts_ns"], self._recording),
                "track": self._catalog.track[batch["site_id"]],
            }
            found.append(take(events, known))
        return concatenate(found) if any(map(length, found)) else {}

    def _at_peak(self, events: Columns, device: int) -> Columns:
        events = take(events, events["device"] == device)
        events = take(events, np.argsort(events["ts_ns"], kind="stable"))
        peak = int(events["total"].argmax())
        self._peaks[device] = int(events["total"][peak])
        latest_first = take(events, np.arange(peak, -1, -1))
        latest_first = take(latest_first, order_by(latest_first["address"]))
        last = take(latest_first, group_starts(latest_first["address"]))
        return take(last, last["size"] > 0)

    def add(self, slices: Columns) -> None:
        """Find the innermost call around each allocation."""
        if not length(alive := self._alive):
            return
        tracks = np.where(self._catalog.nested[slices["site_id"]], self._catalog.track[slices["site_id"]], -1)
        for track in np.unique(alive["track"]).tolist():
            calls, own = (
                np.flatnonzero((tracks == track) & (slices["dur_ns"] > 0)),
                np.flatnonzero(alive["track"] == track),
            )
            starts, times = slices["start_ns"][calls], alive["ts_ns"][own]
            rows, at = spread(
                np.searchsorted(times, starts), np.searchsorted(times, starts + slices["dur_ns"][calls], "right")
            )
            calls, points = calls[rows], own[at]
            np.maximum.at(alive["depth"], points, slices["depth"][calls])
            deepest = slices["depth"][calls] == alive["depth"][points]
            alive["path"][points[deepest]] = slices["path"][calls[deepest]]

    def write(self, paths: Paths) -> None:
        for device, peak in self._peaks.items():
            name, alive = "cpu" if device < 0 else str(device), take(self._alive, self._alive["device"] == device)
            sizes: Counter[tuple[str | None, int | None, str]] = Counter()
            counts = sizes.copy()
            for path, size in zip(alive["path"].tolist(), alive["size"].tolist(), strict=True):
                holder = (paths.doing(path), paths.module_id(path), paths.all[path].phase)
                sizes[holder] += size
                counts[holder] += 1
            # More than the peak means that the trace lacks some releases, and then it does not tell who holds what.
            if sizes.total() > peak:
                continue
            for holder, size in sizes.items():
                place = dict(zip(("operator", "module_id", "phase"), holder, strict=True))
                self._recording.add("memory_holder", device=name, **place, tensors=counts[holder], size_bytes=size)
            if peak > sizes.total():
                self._recording.add("memory_holder", device=name, size_bytes=peak - sizes.total())
