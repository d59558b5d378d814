"""How the lengths of an operator's calls spread, on the host and in the device work that it launched."""

from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from profdb.db.columns import Ints
from profdb.db.names import check_text
from profdb.db.tables import events
from profdb.queries.results import Tabular
from profdb.queries.scope import OP, OP_KEY, SOURCE, Scope

MOST_CALLS = 20_000
_BINS = 24
_SLICE, _SITE, _LAUNCH = events.slice_.c, events.site.c, events.launch.c


@dataclass(frozen=True)
class Bin:
    least_ns: float
    most_ns: float
    calls: int


@dataclass(frozen=True)
class Durations(Tabular):
    """Each of a list's bins is wider than the one before by the same factor."""

    own: list[Bin]
    launched: list[Bin]
    """Of the kernels and copies that it launched itself."""
    rank: int | None
    """The one that was asked for, else the first whose events have the operator."""
    is_sample: bool
    """Only the first 20,000 were read."""


def durations(scope: Scope, name: str, kind: str) -> Durations:
    check_text(name)
    check_text(kind)
    query = scope.select(events.op, SOURCE.rank, OP.source_id, OP.id).order_by(SOURCE.rank, SOURCE.id)
    ops = scope.rows(query.where(SOURCE.has_events, OP.kind == kind, (OP.name == name) | (name == OP_KEY)))
    own, launched = [np.zeros((0, 1), np.int64)], [np.zeros((0, 1), np.int64)]
    for source_id in sorted({op["source_id"] for op in ops if op["rank"] == ops[0]["rank"]}):
        ids = [op["id"] for op in ops if op["source_id"] == source_id]
        ended = sa.select(_SLICE.dur_ns).where(_SLICE.source_id == source_id, _SLICE.dur_ns >= 0)
        ended = ended.order_by(_SLICE.start_ns, _SLICE.seq).limit(MOST_CALLS + 1)
        sites = sa.select(_SITE.id).where(_SITE.source_id == source_id, _SITE.op_id.in_(ids))
        own.append(scope.ints(ended.where(_SLICE.site_id.in_(sites))))
        work = sa.select(_LAUNCH.seq).where(_LAUNCH.source_id == source_id, _LAUNCH.op_id.in_(ids))
        if scope.values(work.limit(1)):
            of_device = scope.select_with_op(events.site, _SITE.id).where(SOURCE.id == source_id, OP.role.is_not(None))
            launched.append(scope.ints(ended.where(_SLICE.seq.in_(work), _SLICE.site_id.in_(of_device))))
    sides = [np.concatenate(side)[:, 0] for side in (own, launched)]
    is_sample = max(map(len, sides)) > MOST_CALLS
    return Durations(_bins(sides[0]), _bins(sides[1]), ops[0]["rank"] if ops else None, is_sample)


def _bins(lengths: Ints) -> list[Bin]:
    if not len(lengths := lengths[:MOST_CALLS]):
        return []
    least, most = int(lengths.min()), int(lengths.max())
    if most - least <= 1:
        return [Bin(least, most, len(lengths))]
    edges = np.geomspace(max(least, 1), most, _BINS + 1)
    edges[0] = least
    counts = np.histogram(lengths, edges)[0].tolist()
    return [Bin(*figures) for figures in zip(edges[:-1].tolist(), edges[1:].tolist(), counts, strict=True)]
