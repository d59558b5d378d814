"""Column operations on trees, given as each node's parent, or -1."""

from collections.abc import Callable

import numpy as np

from profdb.db.columns import Ints, Mask
from profdb.ingest.reader.groups import group_starts, map_distinct, order_by


def depths(parent: Ints, of_roots: Ints, of_others: Ints | int = 1) -> Ints:
    """The sum of the values from each node up to its root: by default its distance, added to the root's value."""
    total = np.where(parent < 0, of_roots, of_others)
    above = parent.copy()
    asking = np.flatnonzero(above >= 0)
    # Each round doubles the distance covered.
    while len(asking):
        total[asking] += total[above[asking]]
        above[asking] = above[above[asking]]
        asking = asking[above[asking] >= 0]
    return total


def nearest(parent: Ints, wanted: Mask) -> Ints:
    """For each node, the nearest wanted one among itself and its ancestors, else -1."""
    found: Ints = np.r_[np.where(wanted, np.arange(len(parent)), parent), -1]
    stops = np.r_[wanted, True]
    asking = np.flatnonzero(~stops[found])
    while len(asking):
        found[asking] = found[found[asking]]
        asking = asking[~stops[found[asking]]]
    return found[:-1]


def descend(parent: Ints, start: Ints, labelled: Mask, child: Callable[..., int], *labels: Ints) -> Ints:
    """An id for each node: `child(its parent's id, its labels)` if it is labelled, else its parent's id.

    `start` stands in for the id of a root's parent. `child` is called once for equal arguments at one depth.
    """
    stop = nearest(parent, labelled | (parent < 0))
    above = np.where(parent < 0, -1, stop[parent])
    ids, rows = start.copy(), np.flatnonzero(labelled)
    levels = depths(above, np.zeros(len(parent), np.int64))[rows]
    order = order_by(levels)
    for level in np.split(rows[order], group_starts(levels[order])[1:]) if len(rows) else ():
        keys = [np.where(above[level] < 0, start[level], ids[above[level]]), *(label[level] for label in labels)]
        ids[level] = map_distinct(child, *keys)
    settled: Ints = ids[stop]
    return settled
