"""What goes into a trace for a viewer, in either format."""

from collections.abc import Iterator
from dataclasses import replace

import sqlalchemy as sa

from profdb.db.tables import events, rollups
from profdb.db.views import VIEWS
from profdb.queries.export import Selection, chosen_sources, clauses
from profdb.queries.scope import SOURCE, Row, Scope, grouped

ID_ARGUMENTS = {
    "correlation": "correlation",
    "external_id": "External id",
    "event_index": "Ev Idx",
    "sequence_number": "Sequence number",
    "python_id": "Python id",
    "python_parent_id": "Python parent id",
}
_POINTS = {"instants": "v_instant", "flow points": "v_flow", "counter samples": "v_counter"}
_SOURCE_FACTS = ("id", "rank", "host", "device", "device_model", "world_size")


def traced_sources(scope: Scope, selection: Selection) -> tuple[list[Row], list[Row]]:
    """The sources with tracks, and what the file's header says of each."""
    tracked = set(scope.values(scope.select(events.site, SOURCE.id).distinct()))
    sources = [source for source in chosen_sources(scope, selection) if source["id"] in tracked]
    covered, own = rollups.step_breakdown.c, rollups.step.c
    columns = (*covered["source_id", "step", "status", "dur_ns", "phase"], own.start_ns, own.origin)
    query = scope.select(rollups.step_breakdown, *columns).where(covered.step.is_not(None))
    query = query.outerjoin(rollups.step, (own.source_id == covered.source_id) & (own.step == covered.step))
    steps = scope.rows(query.order_by(covered.source_id, covered.seq))
    steps_of = grouped((row for row in steps if not selection.steps or row["step"] in selection.steps), "source_id")
    return sources, [
        {name: source[name] for name in _SOURCE_FACTS} | {"steps": steps_of.get(source["id"], [])} for source in sources
    ]


def views_of(scope: Scope, source: Row, selection: Selection) -> Iterator[tuple[str, str, Selection]]:
    """What each view's rows are called, the view, and which of them are wanted."""
    yield "slices", "v_slice_args", selection
    if selection.steps:
        # Instants, flows and counters have no step, so they go by the time that the chosen steps' slices span.
        table = VIEWS["v_slice"].table
        ends = table.c.start_ns + sa.func.coalesce(table.c.dur_ns, 0)
        extent = sa.select(sa.func.min(table.c.start_ns), sa.func.max(ends))
        first, last = scope.connection.execute(extent.where(*clauses(table, source["id"], selection))).one()
        if first is None:
            return
        selection = replace(selection, start_ns=first, end_ns=last)
    yield from ((what, view, selection) for what, view in _POINTS.items())


def earliest_ns(scope: Scope, sources: list[Row]) -> int | None:
    times = []
    for view, name in (("v_slice", "start_ns"), *((view, "ts_ns") for view in _POINTS.values())):
        table = VIEWS[view].table
        for source in sources:
            times += scope.values(sa.select(sa.func.min(table.c[name])).where(table.c.source_id == source["id"]))
    return min((time for time in times if time is not None), default=None)
