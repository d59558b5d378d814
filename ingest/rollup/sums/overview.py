"""An overview of the slices, from which a timeline of any length is drawn without reading them."""

import numpy as np

from profdb.ingest.reader.groups import group_starts, order_by
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.sums.slice_rows import KnownSlices

BLOCK_SLICES = 256


class Overview:
    def __init__(self, recording: Recording, catalog: Catalog) -> None:
        self._recording = recording
        self._catalog = catalog
        self._written = 0

    def add(self, slices: KnownSlices) -> None:
        blocks, tracks = slices.seq // BLOCK_SLICES, self._catalog.track[slices.site]
        order = order_by(blocks, tracks)
        firsts = group_starts(blocks[order], tracks[order])
        counts = np.diff(np.r_[firsts, len(order)])
        starts, durs = slices.start_ns[order], np.maximum(slices.dur_ns[order], 0)
        longest = np.maximum.reduceat(durs, firsts)
        candidates = np.flatnonzero(durs == np.repeat(longest, counts))
        top = order[candidates[np.searchsorted(candidates, firsts)]]
        rows = {
            "seq": self._written + np.arange(len(firsts)),
            "track_id": tracks[order[firsts]],
            "slices": counts,
            "start_ns": starts[firsts],
            "last_start_ns": starts[firsts + counts - 1],
            "end_ns": np.maximum.reduceat(starts + durs, firsts),
            "top_dur_ns": longest,
            "top_seq": slices.seq[top],
            "top_site_id": slices.site[top],
            "top_start_ns": slices.start_ns[top],
        }
        self._written += len(firsts)
        self._recording.output.append(("slice_block", rows))
