"""Calls that lie within a call of the same operator, whose time must not count twice in that operator's."""

import numpy as np

from profdb.db.columns import Mask
from profdb.ingest.reader.groups import order_by
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.intervals import running_maximum
from profdb.ingest.rollup.tree.slices import Calls, Slices


class Recursion:
    def __init__(self, catalog: Catalog) -> None:
        self._is_call = catalog.nested
        pairs = np.stack([catalog.track, catalog.key_op[catalog.op]])
        self._likeness = np.unique(pairs, axis=1, return_inverse=True)[1].reshape(-1)
        """By site: equal for one operator on one thread."""
        self._calls = Calls.join([])

    def within_their_like(self, slices: Slices) -> Mask:
        """For the next bucket."""
        calls = self._calls = self._calls.followed_by(slices, np.flatnonzero(self._is_call[slices.site]))
        order = order_by(self._likeness[calls.site])
        likeness = self._likeness[calls.site[order]]
        # Few operators call themselves, and only those are looked at closely.
        overlaps = (likeness[1:] == likeness[:-1]) & (calls.start_ns[order[1:]] < calls.end_ns[order[:-1]])
        chosen = np.isin(likeness, likeness[1:][overlaps])
        likeness, calls = likeness[chosen], calls[order[chosen]]
        reach = running_maximum(likeness, calls.end_ns)
        inner = calls.row[1:][(likeness[1:] == likeness[:-1]) & (calls.end_ns[1:] <= reach[:-1])]
        found = np.zeros(len(slices), bool)
        found[inner[inner >= 0]] = True
        return found
