"""From a reader's records to the rows that are stored: time order, steps, launches and sums.

Slices are worked on in buckets of consecutive start times, so memory depends on the bucket and not on the trace.
"""

import numpy as np

from profdb.db.columns import NULL, Columns, column, length, take
from profdb.ingest.recording import Recording
from profdb.ingest.rollup.blocks import Blocks
from profdb.ingest.rollup.breakdown import Breakdown
from profdb.ingest.rollup.buckets import Buckets
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.launches import Launches
from profdb.ingest.rollup.nesting import Nesting
from profdb.ingest.rollup.points import count_half_flows, write_points
from profdb.ingest.rollup.statistics import Statistics
from profdb.ingest.rollup.steps import StepFinder, Steps, counted_places
from profdb.ingest.spool import Spool

_WORKING_COLUMNS = ("step_place", "launched_by")


def roll_up(recording: Recording) -> None:
    """Write everything that a reader recorded into `recording.output`."""
    catalog = Catalog(recording)
    # First, so that a loader which runs beside this has work while the slices are sorted.
    write_points(recording, catalog)
    finder = StepFinder(recording, catalog)
    buckets = Buckets(recording, catalog, finder.observe)
    steps = finder.steps()
    statistics = Statistics(recording, catalog)
    launches = Launches(recording, catalog)
    breakdown = Breakdown(catalog, steps)
    blocks = Blocks(recording, catalog)

    def finish(slices: Columns) -> None:
        launches.link(slices)
        statistics.add(slices)
        breakdown.add(slices)
        blocks.add(slices)
        slices["step"] = steps.numbers_at(slices["step_place"])
        recording.output.append(("slice", {k: v for k, v in slices.items() if k not in _WORKING_COLUMNS}))

    # A kernel may be stamped earlier than its launch, so every launch is noted before any kernel looks for its own.
    waiting: Spool[Columns] = Spool(recording.folder / "waiting")
    nesting = Nesting(catalog, statistics, launches)
    for slices in buckets:
        stored = _place(slices, recording, catalog, steps)
        nesting.add(slices)
        if not stored.all():
            slices = take(slices, stored)
        if length(slices):
            (waiting.append if catalog.has_launches else finish)(slices)
    for slices in waiting:
        finish(slices)
    waiting.clear()

    count_half_flows(recording)
    statuses = steps.statuses(breakdown.slices, breakdown.device_slices)
    catalog.write(statistics.site_slices, statistics.site_total_ns)
    steps.write(recording, statuses)
    counted = counted_places(recording, statuses, breakdown.slices)
    statistics.write(steps, counted)
    breakdown.write(recording, statuses, counted)
    for key, value in recording.settings.items():
        recording.add("setting", key=key[:200], value=value)
    recording.flush()


def _place(slices: Columns, recording: Recording, catalog: Catalog, steps: Steps) -> np.ndarray:
    """Number the slices and find each one's step by its own time. Returns which of them are stored."""
    facts = recording.facts
    stored: np.ndarray = ~catalog.probe[slices["site_id"]]
    slices["seq"] = facts.slices - 1 + np.cumsum(stored)
    slices["step_place"] = steps.places(slices["start_ns"], slices.get("step"))
    facts.slices += int(stored.sum())
    if stored.any():
        starts = slices["start_ns"][stored]
        dur = column(slices, "dur_ns")[stored]
        end = int((starts + np.where(dur == NULL, 0, dur)).max())
        facts.start_ns = int(starts[0]) if facts.start_ns is None else facts.start_ns
        facts.end_ns = end if facts.end_ns is None else max(end, facts.end_ns)
    return stored
