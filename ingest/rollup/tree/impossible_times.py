"""Times that cannot be true. Such a slice is kept without its duration, so that it enters no figure."""

from collections.abc import Callable, Iterator

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask, column, concatenate, length, take
from profdb.db.units import duration, shortened
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup.catalog import COMMUNICATION, Catalog

_FAR_NS = 3600 * 10**9
_FAR_TIMES_THE_REST = 100
_LONG_NS = 10**6
_LONG_DOUBLINGS = 5
"""Against the geometric mean of the operator's other calls, so about 32 times as long."""


class ImpossibleTimes:
    def __init__(self, recording: Recording, catalog: Catalog, batches: Callable[[], Iterator[Columns]]) -> None:
        """`batches` gives all slices, as the reader stamped them and in any order."""
        self._recording = recording
        self._catalog = catalog
        self._calls, self._doublings, self._longest = np.zeros((3, len(catalog.ops)), np.int64)
        earliest, latest = np.zeros(0, np.int64), NULL
        for batch in batches():
            starts = batch["start_ns"]
            later = starts[starts > starts.min()]
            earliest = np.unique([*earliest, starts.min(), *([later.min()] if len(later) else [])])[:2]
            latest = max(latest, int(starts.max()))
            self._count(self._work(batch))
        gap, rest = (int(earliest[1] - earliest[0]), latest - int(earliest[1])) if len(earliest) == 2 else (0, 0)
        # A trace's base time is added to a zero too, so it shows only by lying so far before everything else.
        self._zero_ns = int(earliest[0]) if gap > max(_FAR_NS, _FAR_TIMES_THE_REST * rest) else None
        self._impossible = self._outlasting(batches) if self._is_long(self._longest, slice(None)).any() else {}

    def clear_durations(self, batch: Columns) -> Mask:
        """Returns which slices have a true start."""
        problems, starts, durs = self._recording.problems, batch["start_ns"], batch["dur_ns"]
        is_timed: Mask = np.ones(len(starts), bool) if self._zero_ns is None else starts != self._zero_ns
        for row in np.flatnonzero(~is_timed)[:1].tolist():
            cause = f"{self._name(batch, row)} has the time zero. It is kept without a duration."
            problems.add("zero_timestamp", cause, count=int((~is_timed).sum()))
        wrong = ~is_timed
        for row in np.flatnonzero(np.isin(starts, self._impossible.get("start_ns", ()))).tolist():
            same = [self._impossible[name] == batch[name][row] for name in ("start_ns", "dur_ns", "site_id")]
            if np.logical_and.reduce(same).any():
                wrong[row] = True
                cause = f"{self._name(batch, row)} lasts {duration(int(durs[row]))}, far longer than usual, while its "
                problems.add("impossible_duration", cause + "stream runs on. It is kept without a duration.")
        batch["dur_ns"] = np.where(wrong, NULL, durs) if wrong.any() else durs
        return is_timed

    def _name(self, batch: Columns, row: int) -> str:
        return shortened(self._recording.sites[batch["site_id"][row]].name)

    def _work(self, batch: Columns) -> Columns:
        """What a stream runs one at a time."""
        sites, durs = batch["site_id"], column(batch, "dur_ns")
        rows = self._catalog.launched[sites] & self._catalog.on_device[sites] & (durs > 0)
        return take({"site_id": sites, "start_ns": batch["start_ns"], "dur_ns": durs}, rows)

    def _count(self, work: Columns) -> None:
        ops = self._catalog.op[work["site_id"]]
        np.add.at(self._calls, ops, 1)
        np.add.at(self._doublings, ops, _doublings(work["dur_ns"]))
        np.maximum.at(self._longest, ops, work["dur_ns"])

    def _is_long(self, durs: Ints, ops: Ints | slice) -> Mask:
        own, others = _doublings(durs), self._calls[ops] - 1
        is_outlier: Mask = (own - _LONG_DOUBLINGS) * others >= self._doublings[ops] - own
        return is_outlier & (durs >= _LONG_NS) & (others >= 2)

    def _outlasting(self, batches: Callable[[], Iterator[Columns]]) -> Columns:
        """The long calls within which other work of their stream starts and ends."""
        catalog = self._catalog
        found = [take(w, self._is_long(w["dur_ns"], catalog.op[w["site_id"]])) for w in map(self._work, batches())]
        long = concatenate(found)
        long = take(long, np.argsort(long["start_ns"], kind="stable"))
        tracks, proven = catalog.track[long["site_id"]], np.zeros(length(long), bool)
        for work in map(self._work, batches()):
            for track in np.unique(tracks).tolist():
                rows, same = np.flatnonzero(tracks == track), take(work, catalog.track[work["site_id"]] == track)
                before = np.searchsorted(long["start_ns"][rows], same["start_ns"]) - 1
                outer = rows[before]
                inside = same["start_ns"] + same["dur_ns"] <= (long["start_ns"] + long["dur_ns"])[outer]
                # A graph's branches share a stream, and there a collective may wait for long beside other kernels.
                may_wait = catalog.role[long["site_id"][outer]] == COMMUNICATION
                is_own_call = catalog.op[same["site_id"]] == catalog.op[long["site_id"][outer]]
                proven[outer[(before >= 0) & inside & (is_own_call | ~may_wait)]] = True
        return take(long, proven)


def _doublings(durs: Ints) -> Ints:
    return np.frexp(durs)[1].astype(np.int64)
