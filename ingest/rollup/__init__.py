"""From a reader's records to the rows that are stored: time order, steps, launches and sums.

Slices are worked on in buckets of consecutive start times, so memory depends on the bucket and not on the trace.
"""

import numpy as np

from profdb.db.columns import NULL, Columns, Mask, take
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.spool import Spool
from profdb.ingest.rollup import timing
from profdb.ingest.rollup.arguments import Arguments
from profdb.ingest.rollup.blocks import Blocks
from profdb.ingest.rollup.breakdown import Breakdown
from profdb.ingest.rollup.buckets import Buckets
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.chains import Chains
from profdb.ingest.rollup.code import Code
from profdb.ingest.rollup.collectives import write_collectives
from profdb.ingest.rollup.costs import write_costs
from profdb.ingest.rollup.holders import Holders
from profdb.ingest.rollup.idleness import Idleness
from profdb.ingest.rollup.inference import Inference
from profdb.ingest.rollup.launches import Launches
from profdb.ingest.rollup.marks import Marks
from profdb.ingest.rollup.path_sums import Gathering, PathSums
from profdb.ingest.rollup.paths import Paths
from profdb.ingest.rollup.points import count_half_flows, write_points
from profdb.ingest.rollup.roles import Roles
from profdb.ingest.rollup.statistics import Statistics
from profdb.ingest.rollup.steps import Steps
from profdb.ingest.rollup.tree import Tree

_WORKING_COLUMNS = (
    *("step_place", "launched_by", "launch_ns", "launch_track"),
    *("self_ns", "chain", "in_module", "path", "parent_path"),
)
_OF_ACTIVITY = ("site_id", "start_ns", "step_place", "launch_ns", "launch_track", "chain", "path")

TABLES = (
    *("op", "site", "slice", "launch", "slice_block", "longest_slice"),
    *("step", "step_breakdown", "op_stat", "op_step"),
    *("frame", "module", "module_stat", "phase_step", "work", "input_set", "code_path"),
    *("culprit", "idle", "op_cost", "collective", "memory_holder"),
)
"""What a roll-up decides, and a rebuild therefore replaces. Those that others point to come first."""

PROBLEMS = ("launch_not_captured", "inferred_steps", "graph_capture", "earlier_work_missing", "paths_cut")
"""What it finds again in stored events. Its other problems are about records that it repaired or left out."""


def roll_up(recording: Recording) -> None:
    """Write everything that a reader recorded into `recording.output`."""
    rollup = _Rollup(recording)
    steps = rollup.nest()
    rollup.sum_up(steps)
    count_half_flows(recording)
    for key, value in recording.settings.items():
        recording.add("setting", key=key[:200], value=value)
    recording.flush()


class _Rollup:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._catalog = catalog = Catalog(recording)
        read = len(recording.output)
        # Early, so that a loader which runs beside this has work while the slices are sorted.
        write_points(recording, catalog)
        self._arguments = Arguments(map(recording.output.__getitem__, range(read)))
        self._launches = Launches(recording, catalog)
        self._chains = Chains(recording, catalog, self._arguments)
        self._paths = Paths(recording, catalog, self._arguments)
        self._tree = Tree(catalog, self._launches, self._chains, self._paths)
        self._nested: Spool[Columns] = Spool(recording.folder / "nested")

    def nest(self) -> Steps:
        """The first pass. A kernel may be stamped earlier than its launch, so all launches are noted here."""
        recording, catalog = self._recording, self._catalog
        marks = Marks(recording, catalog)

        def observe(slices: Columns) -> None:
            marks.observe(slices)
            self._paths.observe(slices)

        buckets = Buckets(recording, catalog, observe)
        for slices in buckets:
            stored = self._number(slices, buckets.zero_ns)
            self._tree.add(slices)
            if stored.any():
                self._nested.append(slices if stored.all() else take(slices, stored))
        return Inference(recording, catalog, self._launches, self._nested).complete(marks.steps())

    def sum_up(self, steps: Steps) -> None:
        """The second pass, over all slices; and a third, over what keeps a device or its loader busy."""
        recording, catalog = self._recording, self._catalog
        statistics, blocks = Statistics(recording, catalog), Blocks(recording, catalog)
        roles, breakdown, clock = (
            Roles(catalog, self._arguments),
            Breakdown(catalog, steps),
            timing.Clock(catalog, steps),
        )
        gathering, idleness = (
            Gathering(recording, catalog, self._paths, steps),
            Idleness(recording, catalog, self._paths),
        )
        holders = Holders(recording, catalog, self._arguments)
        activities: Spool[Columns] = Spool(recording.folder / "activities")
        for slices in self._nested:
            self._tree.settle(slices)
            slices["step_place"] = steps.places(slices["start_ns"], slices.get("step"))
            self._launches.link(slices, steps)
            slices["step"] = steps.numbers_at(slices["step_place"])
            recording.output.append(("slice", {name: slices[name] for name in slices if name not in _WORKING_COLUMNS}))
            for add in (statistics.add, blocks.add, roles.add, breakdown.count, self._chains.add):
                add(slices)
            for add in (self._paths.add_leaves, gathering.add, idleness.add, holders.add):
                add(slices)
            activities.append(activity := self._activity(slices))
            clock.add(activity)
        self._nested.clear()

        roles.settle()
        if steps.steps and clock.lacks_earlier_work():
            recording.problems.add("earlier_work_missing")
        verdicts = steps.judge(recording, breakdown.slices, breakdown.device_slices)
        catalog.write({**statistics.by_site, "device_ns": self._chains.device_ns_by_site()})
        steps.write(recording, verdicts, clock.step_times())
        statistics.write(steps, verdicts.counted)
        breakdown.sum_up(activities)
        splits = timing.split(catalog, clock, activities, whole_capture=bool(verdicts.steady[-1]))
        breakdown.write(recording, verdicts, splits)

        paths, chains = self._paths, self._chains.all()
        sums = PathSums(gathering, paths, chains, steps, verdicts)
        idleness.explain(clock, activities)
        idle = idleness.write(steps, verdicts, sums, len(clock.devices()))
        starts, ends = clock.windows(whole_capture=True)
        Code(recording, catalog, paths, chains, sums).write(steps, verdicts, ends - starts, idle)
        write_costs(recording, catalog, paths, chains, sums)
        write_collectives(recording, catalog, paths, chains, activities, steps, verdicts)
        holders.write(paths)

    def _number(self, slices: Columns, zero_ns: int | None) -> Mask:
        """Number the slices, and note how far they reach. Returns which of them are stored."""
        facts = self._recording.facts
        stored: Mask = ~self._catalog.probe[slices["site_id"]]
        slices["seq"] = facts.slices - 1 + np.cumsum(stored)
        facts.slices += int(stored.sum())
        placed = stored if zero_ns is None else stored & (slices["start_ns"] != zero_ns)
        if placed.any():
            starts = slices["start_ns"][placed]
            end = int((starts + np.maximum(slices["dur_ns"][placed], 0)).max())
            facts.start_ns = int(starts[0]) if facts.start_ns is None else facts.start_ns
            facts.end_ns = end if facts.end_ns is None else max(end, facts.end_ns)
        return stored

    def _activity(self, slices: Columns) -> Columns:
        catalog, sites = self._catalog, slices["site_id"]
        rows = np.flatnonzero(((catalog.role > 0) | catalog.host_work)[sites] & (slices["dur_ns"] != NULL))
        activity = {name: slices[name][rows] for name in _OF_ACTIVITY}
        return activity | {"end_ns": activity["start_ns"] + slices["dur_ns"][rows]}
