"""The first stage: from slices in any order to slices in time order, each with its parent and its launch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask, column, take
from profdb.ingest.reader.recording import Facts, Recording
from profdb.ingest.reader.spool import Spool
from profdb.ingest.rollup.arguments import Arguments
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.tree.collective_kernels import CollectiveKernels
from profdb.ingest.rollup.tree.launches import LaunchIndex
from profdb.ingest.rollup.tree.nesting import LateChildren, Nesting
from profdb.ingest.rollup.tree.points import write_points
from profdb.ingest.rollup.tree.slices import Calls, Launches, Slices, SortedSlices
from profdb.ingest.rollup.tree.sorting import Buckets

_USED = ("start_ns", "dur_ns", "site_id", "arg_set", "step", "correlation", "external_id", "sequence_number")


@dataclass(frozen=True)
class Tree:
    """Its spools have one item for each bucket."""

    slices: Spool[Slices]
    launches: Spool[Launches]
    other_columns: Spool[Columns]
    """What is only stored, such as PyTorch's `Ev Idx`."""
    late_children: LateChildren
    collective_kernels: Ints
    """The operators that communicate although their names do not say so."""
    zero_ns: int | None
    """The start of the slices whose time was lost, if there are any."""
    has_sequence_numbers: bool

    def __iter__(self) -> Iterator[tuple[Slices, Launches]]:
        for slices, launches in zip(self.slices, self.launches, strict=True):
            yield self.late_children.subtracted(slices), launches

    def calls(self, catalog: Catalog) -> Iterator[tuple[Slices, Calls, Ints]]:
        """Each bucket with its calls, and the row of each call's parent among them, or -1."""
        calls, parent_seq = Calls.join([]), np.zeros(0, np.int64)
        for slices in self.slices:
            rows = np.flatnonzero(catalog.nested[slices.site])
            calls = calls.followed_by(slices, rows)
            parent_seq = calls.carry(parent_seq, NULL)
            parent_seq[calls.is_new] = slices.parent_seq[rows]
            yield slices, calls, np.where(parent_seq == NULL, -1, np.searchsorted(calls.seq, parent_seq))


def build_tree(recording: Recording, catalog: Catalog, arguments: Arguments) -> Tree:
    # These go first, so that a loader which runs beside the roll-up has work while the slices are sorted.
    write_points(recording, catalog)
    buckets, nesting, index = Buckets(recording, catalog), Nesting(catalog), LaunchIndex(recording, catalog)
    nested: Spool[Slices] = Spool(recording.folder / "slices")
    others: Spool[Columns] = Spool(recording.folder / "other-columns")
    has_sequence_numbers = False
    for bucket in buckets:
        is_stored = ~catalog.probe[bucket["site_id"]]
        seq = recording.facts.slices - 1 + np.cumsum(is_stored)
        slices, calls, parent = nesting.nest(SortedSlices(seq, *(column(bucket, name) for name in _USED)))
        index.add(slices, calls, parent)
        if is_stored.any():
            stored: Mask | slice = slice(None) if is_stored.all() else is_stored
            _note_extent(recording.facts, slices[stored], buckets.zero_ns)
            nested.append(slices[stored])
            others.append(take({name: bucket[name] for name in bucket if name not in _USED}, stored))
            has_sequence_numbers |= bool((slices.sequence_number >= 0).any())

    # A kernel may be stamped earlier than its launch, so launches are looked up once all are known.
    launches: Spool[Launches] = Spool(recording.folder / "launches")
    kernels = CollectiveKernels(catalog, arguments)
    for slices in nested:
        launches.append(found := index.find(slices))
        kernels.add(slices, found)
    late = nesting.late_children()
    return Tree(nested, launches, others, late, kernels.found(), buckets.zero_ns, has_sequence_numbers)


def _note_extent(facts: Facts, slices: Slices, zero_ns: int | None) -> None:
    facts.slices += len(slices)
    timed = slices if zero_ns is None else slices[slices.start_ns != zero_ns]
    if len(timed):
        end = int(timed.end_ns.max())
        facts.start_ns = int(timed.start_ns[0]) if facts.start_ns is None else facts.start_ns
        facts.end_ns = end if facts.end_ns is None else max(end, facts.end_ns)
