"""Which host code ran while a device was idle."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from profdb.db.columns import NULL, Columns, Floats, Ints, take
from profdb.db.meanings.steps import STEP_PHASES
from profdb.ingest.reader.groups import Sums, group_starts, map_distinct, spread, summed
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.spool import Spool
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.code import Code
from profdb.ingest.rollup.code.paths import ROOT_PATH
from profdb.ingest.rollup.columns import ColumnSet
from profdb.ingest.rollup.intervals import Disjoint
from profdb.ingest.rollup.steps import Steps
from profdb.ingest.rollup.sums.gaps import CAUSES, FOR_HOST, OF_THREADS, Gaps, Pieces
from profdb.ingest.rollup.sums.slice_rows import Activity, KnownSlices


@dataclass(frozen=True)
class IdleByPath:
    """Sums over the steady steps and means over the devices, by path and kind of step."""

    idle_ns: Floats
    drained_ns: Floats
    """The idle time that follows a synchronisation."""


@dataclass(frozen=True)
class _HostCalls(ColumnSet):
    """The calls at which a thread's code path changes."""

    site: Ints
    start_ns: Ints
    end_ns: Ints
    step: Ints
    path: Ints
    outer_path: Ints


class Idleness:
    def __init__(self, recording: Recording, catalog: Catalog, steps: Steps, code: Code) -> None:
        self._recording, self._catalog, self._steps, self._paths = recording, catalog, steps, code.paths
        self._is_sync = code.frames.of_kind("sync")
        self._calls: Spool[_HostCalls] = Spool(recording.folder / "host-calls")
        self._launches_by_track = np.zeros(len(recording.tracks), np.int64)
        self._idle = Sums("device", "step", "cause", "path")
        self._drained = Sums("step", "path")
        self._culprits: dict[tuple[object, ...], int] = {}

    def add(self, slices: KnownSlices) -> None:
        if self._catalog.has_device:
            np.add.at(self._launches_by_track, slices.launch_track[slices.launch_track >= 0], 1)
            outer = np.maximum(slices.parent_path, ROOT_PATH)
            calls = _HostCalls(slices.site, slices.start_ns, slices.end_ns, slices.step, slices.path, outer)
            self._calls.append(calls[self._catalog.nested[slices.site] & (slices.path != outer) & (slices.dur_ns > 0)])

    def write(self, activities: Iterable[Activity]) -> IdleByPath:
        by_path = IdleByPath(*np.zeros((2, len(self._paths.all), len(STEP_PHASES))))
        if not (devices := self._steps.timing.devices):
            return by_path
        main_track = int(self._launches_by_track.argmax()) if self._launches_by_track.any() else -1
        gaps = Gaps(self._catalog, self._steps, activities, main_track)
        for device in devices:
            self._blame(device, gaps.pieces(device))
        if not (idle := self._idle.result()):
            return by_path
        idle["ns"] = _without_negatives(idle)
        idle = take(idle, idle["ns"] > 0)
        self._write_rows(idle)

        stored_path, steps = self._paths.without_wrappers(), self._steps
        of_threads = take(idle, np.isin(idle["cause"], OF_THREADS))
        for sums, rows in ((by_path.idle_ns, of_threads), (by_path.drained_ns, self._drained.result())):
            if rows:
                steady_ns = rows["ns"] * steps.status.steady[rows["step"]] / len(devices)
                np.add.at(sums, (stored_path[rows["path"]], steps.kinds[rows["step"]]), steady_ns)
        return by_path

    def _blame(self, device: int, batches: Iterable[Pieces]) -> None:
        """All idle time starts at the root. Each call then takes what lies within it from the path around it."""
        of_threads = []
        for pieces in batches:
            self._add(device, pieces, np.full(len(pieces), ROOT_PATH), pieces.end_ns - pieces.start_ns)
            of_threads.append(pieces[np.isin(pieces.cause, OF_THREADS) & (pieces.track >= 0)])
        pieces = Pieces.join(of_threads)
        threads = {track: _Thread(pieces[pieces.track == track]) for track in np.unique(pieces.track).tolist()}
        for_host = pieces[pieces.cause == FOR_HOST]
        gaps = summed({"start_ns": for_host.gap_start_ns, "ns": for_host.end_ns - for_host.start_ns}, "start_ns")
        for calls in self._calls if threads else ():
            tracks = self._catalog.track[calls.site]
            for track in threads.keys() & set(np.unique(tracks).tolist()):
                own = calls[tracks == track]
                rows, met, idle_ns = threads[track].idle_within(own.start_ns, own.end_ns)
                self._add(device, met, own.path[rows], idle_ns)
                self._add(device, met, own.outer_path[rows], -idle_ns)
            self._add_drained(calls[self._is_sync[calls.site]], gaps)

    def _add(self, device: int, pieces: Pieces, path: Ints, ns: Ints) -> None:
        devices = np.full(len(pieces), device)
        self._idle.add({"device": devices, "step": pieces.step, "cause": pieces.cause, "path": path, "ns": ns})

    def _add_drained(self, waits: _HostCalls, gaps: Columns) -> None:
        """A synchronisation that really waited returns to an empty queue: a gap begins within it."""
        gap = np.searchsorted(gaps["start_ns"], waits.end_ns, "right") - 1
        drains = np.r_[gaps["start_ns"], NULL][gap] >= waits.start_ns
        self._drained.add({"step": waits.step[drains], "path": waits.path[drains], "ns": gaps["ns"][gap[drains]]})

    def _write_rows(self, idle: Columns) -> None:
        path = self._paths.without_wrappers()[idle["path"]]
        culprits = map_distinct(self._culprit, idle["device"], idle["cause"], path)
        rows = summed({"culprit_id": culprits, "step": idle["step"], "total_ns": idle["ns"]}, "culprit_id", "step")
        rows["counted"] = self._steps.status.counted[rows["step"]].astype(np.int64)
        rows["step"] = self._steps.spans.numbers_of(rows["step"])
        self._recording.output.append(("idle", rows | {"seq": np.arange(len(rows["step"]))}))

    def _culprit(self, device: int, cause: int, number: int) -> int:
        path = self._paths.all[number]
        is_in_operator = path.operator >= 0 and path.frame.kind not in ("sync", "allocator", "gc", "compile")
        row = {
            "device": self._catalog.device_names[device],
            "cause": CAUSES[cause],
            "culprit": self._paths.doing(number),
            "kind": None if number == ROOT_PATH else "operator" if is_in_operator else path.frame.kind,
            "function": path.function and path.function.name,
            "file": path.function and path.function.file,
            "line": path.function and path.function.line,
            "line_kind": path.function and path.function.line_kind,
            "function_class": path.function and path.function.function_class,
        }
        if (key := tuple(row.values())) not in self._culprits:
            self._culprits[key] = len(self._culprits)
            self._recording.add("culprit", id=self._culprits[key], **row)
        return self._culprits[key]


class _Thread:
    """The idle time that one thread is to blame for."""

    def __init__(self, pieces: Pieces) -> None:
        self._idle = Disjoint(pieces.start_ns, pieces.end_ns)
        firsts = group_starts(pieces.step, pieces.cause)
        self._runs = pieces[firsts]
        """The first piece of each run of pieces with one step and one cause."""
        self._run_ends = pieces.end_ns[np.r_[firsts[1:], len(pieces)] - 1]

    def idle_within(self, starts: Ints, ends: Ints) -> tuple[Ints, Pieces, Ints]:
        """For each call and run that meet: the call's row, the run, and the idle time that lies in both."""
        rows, met = spread(np.searchsorted(self._run_ends, starts), np.searchsorted(self._runs.start_ns, ends))
        both = np.maximum(starts[rows], self._runs.start_ns[met]), np.minimum(ends[rows], self._run_ends[met])
        idle_ns = self._idle.covered(*both)
        return rows[idle_ns > 0], self._runs[met[idle_ns > 0]], idle_ns[idle_ns > 0]


def _without_negatives(idle: Columns) -> Ints:
    """Calls that overlap without nesting have taken the same time twice. They share it, and each sum stays exact."""
    totals, firsts = idle["ns"].copy(), group_starts(idle["device"], idle["step"], idle["cause"])
    ends = np.r_[firsts[1:], len(totals)]
    for group in np.flatnonzero(np.minimum.reduceat(totals, firsts) < 0).tolist():
        part = totals[firsts[group] : ends[group]]
        whole, kept = int(part.sum()), np.maximum(part, 0)
        part[:] = kept * (whole / kept.sum())
        part[part.argmax()] += whole - part.sum()
    return totals
