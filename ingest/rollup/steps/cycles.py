"""Steps that come round in a cycle, such as micro-batches of which every fourth also reduces and updates.

    work in each step    8  8  12 │ 8  8  8  12 │ 8  8  8  12
    counted                       │    cycle    │    cycle

Only whole cycles stand for the job, and each of them is one sample of its speed.
"""

import numpy as np

from profdb.db.columns import Ints, Mask

_LONGEST_CYCLE = 1024


def cycle_length(work: Ints, updates: Mask) -> int:
    """For training steps in their order: how many calls each made, and whether it ran the optimizer. 1 if none."""
    if updates.any() and not updates.all():
        # One update does not tell when the next comes, so all steps stand for one cycle.
        return _period(updates) or _distance(np.flatnonzero(updates)) or len(updates)
    return _period(work) or 1


def _period(values: Ints | Mask) -> int | None:
    """The shortest one that was seen twice in full."""
    lengths = range(1, min(len(values) // 2, _LONGEST_CYCLE) + 1)
    return next((length for length in lengths if (values[length:] == values[:-length]).all()), None)


def _distance(places: Ints) -> int | None:
    return int(np.median(np.diff(places))) if len(places) > 1 else None
