"""Puts the columns of the three stages side by side, and writes the tables `slice` and `launch` from them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from profdb.db.columns import NULL, Columns, Ints
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.code import Code, CodeColumns
from profdb.ingest.rollup.columns import ColumnSet
from profdb.ingest.rollup.steps import Steps
from profdb.ingest.rollup.tree import Tree
from profdb.ingest.rollup.tree.slices import Launches, Slices


@dataclass(frozen=True)
class KnownSlices(Slices, CodeColumns):
    """A bucket with all that is known of it. Device work has its launch as its parent."""

    step: Ints
    launch_ns: Ints
    launch_track: Ints
    launched_by: Ints


@dataclass(frozen=True)
class Activity(ColumnSet):
    """What keeps a device or its loader busy; without a device, the operators."""

    site: Ints
    start_ns: Ints
    end_ns: Ints
    step: Ints
    launch_ns: Ints
    launch_track: Ints
    operator_call: Ints
    path: Ints

    @classmethod
    def among(cls, slices: KnownSlices, catalog: Catalog) -> "Activity":
        launch = (slices.launch_ns, slices.launch_track)
        every = cls(
            slices.site, slices.start_ns, slices.end_ns, slices.step, *launch, slices.operator_call, slices.path
        )
        return every[((catalog.role > 0) | catalog.host_work)[slices.site] & (slices.dur_ns != NULL)]


def write_slices(recording: Recording, tree: Tree, steps: Steps, code: Code) -> Iterator[KnownSlices]:
    """Yields each bucket once it is written."""
    stored_path = code.paths.without_wrappers()
    buckets = zip(tree, tree.other_columns, steps.of_slices, code.of_slices, strict=True)
    for (slices, launches), others, step, of_code in buckets:
        found = launches[launches.is_found]
        known = _side_by_side(slices, launches, step, of_code)
        row: Columns = {
            "seq": known.seq,
            "start_ns": known.start_ns,
            "dur_ns": known.dur_ns,
            "site_id": known.site,
            "arg_set": known.arg_set,
            "step": steps.spans.numbers_of(step),
            "correlation": known.correlation,
            "external_id": known.external_id,
            "sequence_number": known.sequence_number,
            "parent_seq": known.parent_seq,
            "depth": known.depth,
            "path_id": stored_path[known.path],
        }
        recording.output.append(("slice", {name: of for name, of in row.items() if of.max() != NULL} | others))
        if len(found):
            links = {
                "launch_seq": found.launch_seq,
                "operator_seq": found.operator_seq,
                "op_id": known.launched_by[found.row],
            }
            recording.output.append(("launch", {"seq": slices.seq[found.row], **links}))
        yield known


def _side_by_side(slices: Slices, launches: Launches, step: Ints, of_code: CodeColumns) -> KnownSlices:
    def with_launches(values: Ints, of_launches: Ints) -> Ints:
        values = values.copy()
        values[launches.row] = of_launches
        return values

    tree: Columns = {
        "parent_seq": with_launches(slices.parent_seq, launches.parent_seq),
        "depth": with_launches(slices.depth, launches.depth),
    }
    launched_by = with_launches(np.full(len(slices), NULL), launches.op)
    earlier_stages: Columns = vars(slices) | tree | vars(of_code)
    return KnownSlices(
        **earlier_stages,
        step=step,
        launch_ns=launches.times_of(slices),
        launch_track=with_launches(np.full(len(slices), -1), launches.track),
        launched_by=np.where(of_code.replayed_op == NULL, launched_by, of_code.replayed_op),
    )
