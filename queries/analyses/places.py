"""Where something lies on the timeline: a step, or the next slice of some name."""

from collections.abc import Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from profdb.db.errors import NotFoundError, UsageError
from profdb.db.names import check_text
from profdb.db.tables import events, rollups
from profdb.queries.scope import OP, OP_KEY, SOURCE, Clause, Row, Scope, grouped

_SLICE, _SITE = events.slice_.c, events.site.c
_IDS_PER_SOURCE = 2**32


@dataclass(frozen=True)
class Place:
    rank: int
    start_ns: int
    end_ns: int
    slice_id: int | None = None
    matches: int | None = None
    """How many slices of the run, or of the rank that was asked for, have such a name."""


@dataclass(frozen=True)
class _Stretch:
    """The part of a source that is searched."""

    first_ns: int | None = None
    last_ns: int | None = None
    clauses: tuple[Clause, ...] = ()

    def holding(self, sites: list[Row]) -> Iterator[Clause]:
        """With one bound on each side, since SQLite seeks to any one of several."""
        firsts, lasts = [self.first_ns], [self.last_ns]
        if sites[0]["first_start_ns"] is not None:
            firsts.append(min(site["first_start_ns"] for site in sites))
            lasts.append(max(site["last_start_ns"] for site in sites))
        if known := [ns for ns in firsts if ns is not None]:
            yield _SLICE.start_ns >= max(known)
        if known := [ns for ns in lasts if ns is not None]:
            yield _SLICE.start_ns <= min(known)
        yield from self.clauses


def locate(scope: Scope, name: str | None, kind: str | None, after: int | None, *, backwards: bool) -> Place:
    if name is not None:
        return _named(scope, name, kind, after, backwards=backwards)
    if scope.step is None:
        raise UsageError("Give a name or a step to look for.")
    for row in scope.all(rollups.step, scope.at_step(rollups.step), rollups.step.c.start_ns.is_not(None)):
        return Place(row["rank"], row["start_ns"], row["start_ns"] + max(row["dur_ns"] or 1, row["time_ns"] or 0))
    raise NotFoundError(f"The files do not tell when step {scope.step} began.")


def _named(scope: Scope, name: str, kind: str | None, after: int | None, *, backwards: bool) -> Place:
    """Without a slice to go on from, the search begins at the first steady step. It wraps around."""
    check_text(kind)
    of_site = _SITE["source_id", "id", "slices", "first_start_ns", "last_start_ns"]
    query = scope.select_with_op(events.site, SOURCE.rank, *of_site, OP.name, OP_KEY.label("key"))
    query = query.where(SOURCE.has_events, _SITE.slices > 0, *([] if kind is None else [OP.kind == kind]))
    sites, part = scope.rows(query.order_by(SOURCE.rank, SOURCE.id)), name.strip().lower()
    sites = [
        site
        for site in sites
        if (
            part in site["name"].lower() or part in site["key"].lower()
            if kind is None
            else name in (site["name"], site["key"])
        )
    ]
    if not sites:
        raise NotFoundError(
            f"No slice{'' if scope.rank is None else f' of rank {scope.rank}'} has {name[:80]!r} in its name."
        )
    sources = list(grouped(sites, "source_id").values())[:: -1 if backwards else 1]
    at = next(
        (n for n, own in enumerate(sources) if after is not None and own[0]["source_id"] == after // _IDS_PER_SOURCE),
        None,
    )
    first = sources[at or 0]
    onward = (
        _steady(scope, first[0]["source_id"])
        if at is None or after is None
        else _beyond(scope, after, backwards=backwards)
    )
    rest = [*sources[(at or 0) + 1 :], *sources[: (at or 0) + 1]]
    for own, stretch in [(first, onward), *((own, _Stretch()) for own in rest)]:
        if found := _first(scope, own, stretch, backwards=backwards):
            start, dur, seq = found
            slice_id = own[0]["source_id"] * _IDS_PER_SOURCE + seq
            return Place(own[0]["rank"], start, start + (dur or 0), slice_id, sum(site["slices"] for site in sites))
    raise NotFoundError(f"The events of {scope.run.name} have just been removed.")


def _steady(scope: Scope, source_id: int) -> _Stretch:
    step = rollups.step.c
    start = scope.values(sa.select(sa.func.min(step.start_ns)).where(step.source_id == source_id, step.counted))[0]
    return _Stretch(first_ns=start)


def _beyond(scope: Scope, slice_id: int, *, backwards: bool) -> _Stretch:
    own_id = sa.literal_column(events.slice_id("source_id", "seq"), sa.BigInteger)
    for start in scope.values(sa.select(_SLICE.start_ns).where(own_id == slice_id)):
        seq = slice_id % _IDS_PER_SOURCE
        if backwards:
            return _Stretch(last_ns=start, clauses=(_SLICE.seq < seq,))
        return _Stretch(first_ns=start, clauses=(_SLICE.seq > seq,))
    return _Stretch()


def _first(scope: Scope, sites: list[Row], stretch: _Stretch, *, backwards: bool) -> tuple[int, int | None, int] | None:
    ids: sa.BindParameter[int] = sa.bindparam(
        "sites", [site["id"] for site in sites], expanding=True, literal_execute=True
    )
    query = sa.select(*_SLICE["start_ns", "dur_ns", "seq"]).where(
        _SLICE.source_id == sites[0]["source_id"], _SLICE.site_id.in_(ids), *stretch.holding(sites)
    )
    order = (column.desc() if backwards else column for column in _SLICE["start_ns", "seq"])
    found = scope.connection.execute(query.order_by(*order).limit(1)).first()
    return found and (found[0], found[1], found[2])
