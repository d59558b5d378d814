"""What follows from all of a run's sources together."""

import sqlalchemy as sa

from profdb.db.tables import runs

_BASES = ("graph capture", "capture", "step", "prefill", "decode")
"""The better ones last."""
_RUN, _SOURCE = runs.run.c, runs.source.c
LOADED = ("ok", "partial")


def settle_run(connection: sa.Connection, run_id: int) -> None:
    """Which of them count, when it started, and whether it is still pruned. The caller shares or owns the run."""
    loaded = sa.select(*_SOURCE["id", "format", "rank", "basis", "trains", "counts"]).where(_SOURCE.status.in_(LOADED))
    sources = connection.execute(loaded.where(_SOURCE.run_id == run_id).order_by(_SOURCE.id)).all()
    best: dict[str, int] = {}
    for source in sources:
        best[source.format] = max(best.get(source.format, 0), _BASES.index(source.basis))
    with_best = [source for source in sources if _BASES.index(source.basis) == best[source.format]]
    # Of a rank's captures, one may have caught nothing but validation.
    training = {(source.format, source.rank) for source in with_best if source.trains and source.basis == "step"}
    counting = {source.id for source in with_best if source.trains or (source.format, source.rank) not in training}
    for source in sources:
        if (counts := source.id in counting) != source.counts:
            connection.execute(runs.source.update().where(_SOURCE.id == source.id).values(counts=counts))

    # A trace's own time goes before a file's, which copying changes.
    first = sa.select(sa.func.min(_SOURCE.started_at)).where(_SOURCE.run_id == run_id, _SOURCE.status.in_(LOADED))
    own, files = first.where(_SOURCE.start_in_trace).scalar_subquery(), first.scalar_subquery()
    undated = runs.run.update().where(_RUN.id == run_id, ~_RUN.start_given)
    connection.execute(undated.values(started_at=sa.func.coalesce(own, files, _RUN.started_at)))

    bare = sa.exists().where(_SOURCE.run_id == run_id, _SOURCE.status.in_(LOADED), ~_SOURCE.has_events)
    connection.execute(
        runs.run.update().where(_RUN.id == run_id, _RUN.pruned_at.is_not(None), ~bare).values(pruned_at=None)
    )
