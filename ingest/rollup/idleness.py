"""Why a device was idle, and which host code ran meanwhile."""

from collections.abc import Iterable, Iterator

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, concatenate, length, take
from profdb.ingest.reader.groups import Sums, group_starts, map_distinct, spread, summed
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.spool import Spool
from profdb.ingest.rollup.catalog import INPUT, Catalog
from profdb.ingest.rollup.path_sums import PathSums
from profdb.ingest.rollup.paths import Paths
from profdb.ingest.rollup.steps import Steps, Verdicts
from profdb.ingest.rollup.timing import Clock

CAUSES = ("input", "host", "queued", "unknown")
_INPUT, _HOST, _QUEUED, _UNKNOWN = range(4)
_GROUP = ("device", "place", "cause")


class Idleness:
    def __init__(self, recording: Recording, catalog: Catalog, paths: Paths) -> None:
        self._recording, self._catalog, self._paths = recording, catalog, paths
        self._calls: Spool[Columns] = Spool(recording.folder / "host-calls")
        self._launches = np.zeros(len(recording.tracks), np.int64)
        self._sums = Sums(*_GROUP, "path")
        self._drained = Sums("place", "path")

    def add(self, slices: Columns) -> None:
        """Keep the calls at which a thread's code path changes."""
        if self._catalog.on_device.any():
            np.add.at(self._launches, slices["launch_track"][slices["launch_track"] >= 0], 1)
            outer = np.maximum(slices["parent_path"], 0)
            rows = np.flatnonzero(
                self._catalog.nested[slices["site_id"]] & (slices["path"] != outer) & (slices["dur_ns"] > 0)
            )
            calls = {name: slices[name][rows] for name in ("site_id", "start_ns", "path", "step_place")}
            self._calls.append(calls | {"outer": outer[rows], "end_ns": calls["start_ns"] + slices["dur_ns"][rows]})

    def explain(self, clock: Clock, activities: Iterable[Columns]) -> None:
        starts, ends = clock.windows(whole_capture=False)
        places = np.flatnonzero(starts < ends)
        places = places[np.argsort(starts[places])]
        steps = {"start_ns": starts[places], "end_ns": ends[places], "place": places}
        first, last = clock.extent()
        span = (first, int(steps["end_ns"].max(initial=last)))
        devices = clock.devices()
        loading = self._loading(activities) if devices else {}
        for device in devices:
            kept = []
            for gaps in self._gaps(activities, device, *span):
                pieces = self._pieces(gaps, steps, loading, outside=len(starts) - 1)
                pieces["device"] = np.full(length(pieces), device)
                group, total = {name: pieces[name] for name in _GROUP}, pieces["end_ns"] - pieces["start_ns"]
                self._sums.add(group | {"path": np.zeros_like(total), "total_ns": total})
                kept.append(take(pieces, (pieces["cause"] <= _HOST) & (pieces["track"] >= 0)))
            self._blame(concatenate(kept), len(starts))

    def _loading(self, activities: Iterable[Columns]) -> Columns:
        """The times in which a loader ran, without overlaps."""
        found = concatenate([take(rows, self._catalog.role[rows["site_id"]] == INPUT) for rows in activities])
        reach = np.maximum.accumulate(np.r_[NULL, found["end_ns"]])
        merged = {"start_ns": np.maximum(found["start_ns"], reach[:-1]), "end_ns": found["end_ns"]}
        return take(merged | {"track": self._catalog.track[found["site_id"]]}, merged["start_ns"] < merged["end_ns"])

    def _gaps(self, activities: Iterable[Columns], device: int, reach: int, end: int) -> Iterator[Columns]:
        """Each with the launch of the work that ends it."""
        for rows in activities:
            work = take(
                rows, self._catalog.on_device[rows["site_id"]] & (self._catalog.device[rows["site_id"]] == device)
            )
            reached = np.maximum.accumulate(np.r_[reach, work["end_ns"]])
            reach = int(reached[-1])
            gaps = {"start_ns": reached[:-1], "end_ns": work["start_ns"], "launch_ns": work["launch_ns"]}
            yield take(gaps | {"track": work["launch_track"]}, gaps["start_ns"] < gaps["end_ns"])
        track = int(self._launches.argmax()) if self._launches.any() else -1
        last = {"start_ns": reach, "end_ns": end, "launch_ns": end, "track": track}
        yield {name: np.full(int(reach < end), value) for name, value in last.items()}

    def _pieces(self, gaps: Columns, steps: Columns, loading: Columns, outside: int) -> Columns:
        """The gaps, cut wherever the step or the cause changes."""
        gaps["gap_ns"] = gaps["start_ns"]
        launched = np.clip(gaps["launch_ns"], gaps["start_ns"], gaps["end_ns"])
        edges = [spans[name] for spans in (steps, loading) for name in ("start_ns", "end_ns")]
        cuts = np.unique(np.concatenate([gaps["start_ns"], gaps["end_ns"], launched, *edges]))
        rows, at = spread(np.searchsorted(cuts, gaps["start_ns"]), np.searchsorted(cuts, gaps["end_ns"]))
        pieces = take(gaps, rows) | {"start_ns": cuts[at], "end_ns": cuts[at + 1]}
        is_queued = pieces["start_ns"] >= pieces.pop("launch_ns")
        cause = np.where(is_queued, _QUEUED, np.where(pieces["track"] < 0, _UNKNOWN, _HOST))
        loader = _value_at(pieces["start_ns"], loading, "track", -1)
        return pieces | {
            "cause": np.where(loader < 0, cause, _INPUT),
            "track": np.where(loader < 0, pieces["track"], loader),
            "place": _value_at(pieces["start_ns"], steps, "place", outside),
        }

    def _blame(self, pieces: Columns, places: int) -> None:
        """A call takes the idle time within it from the path around it, which leaves each path with its own."""
        threads = {
            track: _Thread(take(pieces, pieces["track"] == track)) for track in np.unique(pieces["track"]).tolist()
        }
        hosted = take(pieces, pieces["cause"] == _HOST)
        gaps = summed({"gap_ns": hosted["gap_ns"], "total_ns": hosted["end_ns"] - hosted["start_ns"]}, "gap_ns")
        for calls in self._calls if threads else ():
            tracks = self._catalog.track[calls["site_id"]]
            for track in threads.keys() & set(np.unique(tracks).tolist()):
                own = take(calls, tracks == track)
                rows, within = threads[track].within(own["start_ns"], own["end_ns"])
                self._sums.add(within | {"path": own["path"][rows]})
                self._sums.add(within | {"path": own["outer"][rows], "total_ns": -within["total_ns"]})
            # A synchronisation that really waited returns to an empty queue: a gap begins within it.
            waits = take(calls, self._paths.frames.is_sync[calls["site_id"]])
            gap = np.searchsorted(gaps["gap_ns"], waits["end_ns"], "right") - 1
            drains = np.r_[gaps["gap_ns"], NULL][gap] >= waits["start_ns"]
            waits, gap = take(waits, drains), gap[drains]
            self._drained.add(
                {"place": waits["step_place"] % places, "path": waits["path"], "ns": gaps["total_ns"][gap]}
            )

    def write(self, steps: Steps, verdicts: Verdicts, sums: PathSums, devices: int) -> Columns:
        """Returns the steady steps' `idle_ns` and `drained_ns` by key, as means over the devices."""
        by_key = {name: np.zeros(len(sums.phase)) for name in ("idle_ns", "drained_ns")}
        if not (rows := self._sums.result()):
            return by_key
        rows["total_ns"] = _without_negatives(rows)
        rows = take(rows, rows["total_ns"] > 0)
        blamed = take(rows, rows["cause"] <= _HOST)
        for name, found, column in (("idle_ns", blamed, "total_ns"), ("drained_ns", self._drained.result(), "ns")):
            if found:
                steady = found[column] * sums.steady[found["place"]] / devices
                np.add.at(by_key[name], sums.keys(found["path"], found["place"]), steady)
        numbers: dict[tuple[object, ...], int] = {}

        def culprit(device: int, cause: int, number: int) -> int:
            path = self._paths.all[number]
            is_pause = path.frame.kind in ("sync", "allocator", "gc")
            row = {
                "device": self._catalog.device_names[device],
                "cause": CAUSES[cause],
                "culprit": self._paths.doing(number),
                "kind": None if not number else path.frame.kind if is_pause or path.operator < 0 else "operator",
                **dict(
                    zip(("function", "file", "line"), path.function[1:4] if path.function else [None] * 3, strict=True)
                ),
            }
            if (key := tuple(row.values())) not in numbers:
                numbers[key] = len(numbers)
                self._recording.add("culprit", id=numbers[key], **row)
            return numbers[key]

        culprits = map_distinct(culprit, rows["device"], rows["cause"], sums.unwrapped[rows["path"]])
        idle = summed(
            {"culprit_id": culprits, "place": rows["place"], "total_ns": rows["total_ns"]}, "culprit_id", "place"
        )
        places = idle.pop("place")
        idle |= {"step": steps.numbers_at(places), "counted": verdicts.counted[places].astype(np.int64)}
        self._recording.output.append(("idle", idle | {"seq": np.arange(len(places))}))
        return by_key


class _Thread:
    """The idle time that one thread is to blame for. A run of it has one step and one cause."""

    def __init__(self, pieces: Columns) -> None:
        self._starts, self._lengths = pieces["start_ns"], pieces["end_ns"] - pieces["start_ns"]
        self._before = np.cumsum(self._lengths) - self._lengths
        firsts = group_starts(pieces["place"], pieces["cause"])
        self._runs = take(pieces, firsts) | {"end_ns": pieces["end_ns"][np.r_[firsts[1:], length(pieces)] - 1]}

    def within(self, starts: Ints, ends: Ints) -> tuple[Ints, Columns]:
        """For each interval and run that meet: the interval's row, and the idle time in both."""
        rows, met = spread(np.searchsorted(self._runs["end_ns"], starts), np.searchsorted(self._runs["start_ns"], ends))
        runs = take(self._runs, met)
        total = self._until(np.minimum(ends[rows], runs["end_ns"])) - self._until(
            np.maximum(starts[rows], runs["start_ns"])
        )
        return rows[total > 0], take({name: runs[name] for name in _GROUP} | {"total_ns": total}, total > 0)

    def _until(self, times: Ints) -> Ints:
        last = np.maximum(np.searchsorted(self._starts, times, "right") - 1, 0)
        found: Ints = self._before[last] + np.clip(times - self._starts[last], 0, self._lengths[last])
        return found


def _value_at(times: Ints, spans: Columns, name: str, otherwise: int) -> Ints:
    last = np.searchsorted(spans["start_ns"], times, "right") - 1
    return np.where(times < np.r_[spans["end_ns"], NULL][last], np.r_[spans[name], otherwise][last], otherwise)


def _without_negatives(rows: Columns) -> Ints:
    """Calls that overlap without nesting have taken the same time twice. They share it, and each sum stays exact."""
    totals, firsts = rows["total_ns"].copy(), group_starts(*(rows[name] for name in _GROUP))
    ends = np.r_[firsts[1:], len(totals)]
    for group in np.flatnonzero(np.minimum.reduceat(totals, firsts) < 0).tolist():
        part = totals[firsts[group] : ends[group]]
        whole, kept = int(part.sum()), np.maximum(part, 0)
        part[:] = kept * (whole / kept.sum())
        part[part.argmax()] += whole - part.sum()
    return totals
