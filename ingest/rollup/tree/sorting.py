"""An external sort of a source's slices: by start, then the longer first, then in the order they were read."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, column, concatenate, length, take
from profdb.db.errors import InputError
from profdb.ingest.files.limits import TIME_NS
from profdb.ingest.reader.groups import group_starts, order_by
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.spool import Spool
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.tree.impossible_times import ImpossibleTimes

BUCKET_SLICES = 131_072


class Buckets:
    def __init__(self, recording: Recording, catalog: Catalog) -> None:
        """Deal the slices into buckets."""
        self._recording = recording
        spools = [recording.events["slice"], recording.events["single_slice"]]
        edges = _edges(recording.start_samples, recording.time_offset_ns)
        self._buckets: list[Spool[Columns]] = [Spool(recording.folder / f"bucket-{n}") for n in range(len(edges) + 1)]
        impossible = ImpossibleTimes(recording, catalog, lambda: _kept(spools, catalog))
        dropped = sum(int(catalog.dropped[b["site_id"]].sum()) for b in chain(*spools)) if catalog.dropped.any() else 0
        recording.problems.add("repeated_events", count=dropped)
        self.zero_ns: int | None = None
        """The start of slices whose time was lost, if there are any."""
        for batch in map(self._checked, _kept(spools, catalog)):
            is_timed = impossible.clear_durations(batch)
            batch["start_ns"] = shifted(batch["start_ns"], recording)
            if not is_timed.all():
                self.zero_ns = int(batch["start_ns"][~is_timed][0])
            self._deal(batch, edges)
        for spool in spools:
            spool.clear()

    def __iter__(self) -> Iterator[Columns]:
        for bucket in self._buckets:
            if bucket:
                slices = concatenate(list(bucket))
                bucket.clear()
                order = _time_order(slices["start_ns"], slices["dur_ns"])
                yield slices if order is None else take(slices, order)

    def _checked(self, batch: Columns) -> Columns:
        problems = self._recording.problems
        if self._recording.only_step is not None:
            batch["step"] = np.full(length(batch), self._recording.only_step)
        dur = batch["dur_ns"] = column(batch, "dur_ns")
        if length(batch) and dur.min() < 0:
            problems.add("unfinished_slice", count=int((dur == NULL).sum()))
            problems.add("negative_duration", count=int(((dur < 0) & (dur != NULL)).sum()))
            batch["dur_ns"] = np.where(dur < 0, NULL, dur)
        return batch

    def _deal(self, batch: Columns, edges: Ints) -> None:
        starts = batch["start_ns"]
        first, last = np.searchsorted(edges, [starts.min(), starts.max()], "right")
        if first == last:
            self._buckets[first].append(batch)
            return
        buckets = np.searchsorted(edges, starts, "right")
        order = order_by(buckets)
        for rows in np.split(order, group_starts(buckets[order])[1:]):
            self._buckets[buckets[rows[0]]].append(take(batch, rows))


def _kept(spools: list[Spool[Columns]], catalog: Catalog) -> Iterator[Columns]:
    for batch in chain(*spools):
        kept = take(batch, ~catalog.dropped[batch["site_id"]]) if catalog.dropped.any() else batch
        if length(kept):
            yield kept


def shifted(times: Ints, recording: Recording) -> Ints:
    offset = recording.time_offset_ns
    if len(times) and max(abs(int(times.min()) + offset), abs(int(times.max()) + offset)) > TIME_NS:
        raise InputError(f"{recording.problems.path}: its times, counted from {offset} ns, are out of range.")
    return times + offset if offset else times


def _edges(samples: list[Ints], offset: int) -> Ints:
    step = max(1, BUCKET_SLICES // Recording.SAMPLE_EVERY)
    starts = np.sort(np.concatenate(samples)) if samples else np.zeros(0, np.int64)
    return np.unique(starts[step::step]) + offset


def _time_order(starts: Ints, durs: Ints) -> Ints | None:
    if (starts[1:] > starts[:-1]).all():
        return None
    order = np.argsort(starts, kind="stable")
    starts = starts[order]
    same = starts[1:] == starts[:-1]
    tied = np.flatnonzero(np.r_[same, False] | np.r_[False, same])
    if len(tied):
        tied_durs = durs[order[tied]]
        tied_durs = np.where(tied_durs == NULL, max(0, tied_durs.max()) + 1, tied_durs)
        groups = np.cumsum(~np.r_[False, same][tied])
        order[tied] = order[tied[order_by(groups, -tied_durs)]]
    return order
