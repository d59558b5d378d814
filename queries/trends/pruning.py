"""Drops the events of old runs and keeps their roll-ups, so that history stays whole."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from profdb.db.errors import UsageError
from profdb.db.store import Store
from profdb.db.tables import runs
from profdb.queries.runs import RunFilter, list_runs

_RUN, _SOURCE = runs.run.c, runs.source.c


@dataclass(frozen=True)
class Pruned:
    run: str
    workload: str | None
    started_at: datetime
    slices: int


def prune(
    store: Store, older_than: datetime | None, keep_last: int | None, workload: str | None, *, dry_run: bool
) -> list[Pruned]:
    """With both limits, a run must be old and also outside its workload's newest."""
    if older_than is None and keep_last is None:
        raise UsageError("Say which runs to prune, with --older-than, --keep-last or both.")
    if keep_last is not None and keep_last < 0:
        raise UsageError(f"--keep-last must be 0 or more, not {keep_last}.")
    with store.reading() if dry_run else store.writing() as connection:
        holders: dict[str, list[tuple[int, int]]] = {}
        query = (
            sa.select(_RUN.name, _SOURCE.id, _SOURCE.slices).join_from(runs.run, runs.source).where(_SOURCE.has_events)
        )
        for name, source_id, slices in connection.execute(query):
            holders.setdefault(name, []).append((source_id, slices))
        newer: Counter[str | None] = Counter()
        chosen = []
        for run in list_runs(connection, RunFilter(workload)):
            newer[run.workload] += 1
            is_old = (older_than is None or run.started_at < older_than.astimezone()) and newer[run.workload] > (
                keep_last or 0
            )
            if is_old and not run.pinned and run.run in holders:
                chosen.append(
                    Pruned(run.run, run.workload, run.started_at, sum(slices for _, slices in holders[run.run]))
                )
        if dry_run or not chosen:
            return chosen
        store.backend.delete_events(connection, [source_id for run in chosen for source_id, _ in holders[run.run]])
        for run_pruned in chosen:
            for source_id, _ in holders[run_pruned.run]:
                connection.execute(runs.source.update().where(_SOURCE.id == source_id).values(has_events=False))
            connection.execute(runs.run.update().where(_RUN.name == run_pruned.run).values(pruned_at=datetime.now(UTC)))
    store.reclaim_space()
    return chosen
