"""From a reader's records to the rows that are stored: time order, steps, launches and sums.

Slices are worked on in buckets of consecutive start times, so memory depends on the bucket and not on the trace.
"""

import numpy as np

from profdb.db.columns import Columns, Mask, take
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.spool import Spool
from profdb.ingest.rollup.blocks import Blocks
from profdb.ingest.rollup.breakdown import Breakdown
from profdb.ingest.rollup.buckets import Buckets
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.launches import Launches
from profdb.ingest.rollup.points import count_half_flows, write_points
from profdb.ingest.rollup.statistics import Statistics
from profdb.ingest.rollup.steps import StepFinder, counted_places
from profdb.ingest.rollup.tree import Tree

_WORKING_COLUMNS = ("step_place", "launched_by", "self_ns")

TABLES = (
    *("op", "site", "slice", "launch", "slice_block", "longest_slice"),
    *("step", "step_breakdown", "op_stat", "op_step"),
)
"""What a roll-up decides, and a rebuild therefore replaces. Those that others point to come first."""

PROBLEMS = ("launch_not_captured",)
"""What it finds again in stored events. Its other problems are about records that it repaired or left out."""


def roll_up(recording: Recording) -> None:
    """Write everything that a reader recorded into `recording.output`."""
    catalog = Catalog(recording)
    # First, so that a loader which runs beside this has work while the slices are sorted.
    write_points(recording, catalog)
    finder = StepFinder(recording, catalog)
    launches = Launches(recording, catalog)
    tree = Tree(catalog, launches)

    # A kernel may be stamped earlier than its launch, so every launch is noted before any kernel looks for its own.
    nested: Spool[Columns] = Spool(recording.folder / "nested")
    for slices in Buckets(recording, catalog, finder.observe):
        stored = _number(slices, recording, catalog)
        tree.add(slices)
        if stored.any():
            nested.append(slices if stored.all() else take(slices, stored))

    steps = finder.steps()
    statistics = Statistics(recording, catalog)
    breakdown = Breakdown(catalog, steps)
    blocks = Blocks(recording, catalog)
    for slices in nested:
        tree.settle(slices)
        slices["step_place"] = steps.places(slices["start_ns"], slices.get("step"))
        launches.link(slices, steps)
        statistics.add(slices)
        breakdown.add(slices)
        blocks.add(slices)
        slices["step"] = steps.numbers_at(slices["step_place"])
        recording.output.append(("slice", {name: slices[name] for name in slices if name not in _WORKING_COLUMNS}))
    nested.clear()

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


def _number(slices: Columns, recording: Recording, catalog: Catalog) -> Mask:
    """Number the slices, and note how far they reach. Returns which of them are stored."""
    facts = recording.facts
    stored: Mask = ~catalog.probe[slices["site_id"]]
    slices["seq"] = facts.slices - 1 + np.cumsum(stored)
    facts.slices += int(stored.sum())
    if stored.any():
        starts = slices["start_ns"][stored]
        end = int((starts + np.maximum(slices["dur_ns"][stored], 0)).max())
        facts.start_ns = int(starts[0]) if facts.start_ns is None else facts.start_ns
        facts.end_ns = end if facts.end_ns is None else max(end, facts.end_ns)
    return stored
