"""The one order in which writers take their locks, so that none of them waits for another in a circle.

1. A named lock of the backend, for what concerns all runs or one copy.
2. The rows of runs, by id. Whoever adds to a run or rebuilds it shares the row; whoever prunes or deletes owns it.
3. The named lock of one rank's fact.
4. The rows of sources, by id.
5. Their events.

What a writer decides by, it reads after it has the locks. An upgrade takes all tables at once, or none. On SQLite there
is one writer at a time, and these functions only read.
"""

from collections.abc import Iterable

import sqlalchemy as sa

from profdb.db.tables import runs

_IDS_PER_STATEMENT = 500


def share_run(connection: sa.Connection, run_id: int | None) -> bool:
    """Keep the run from being pruned or deleted until this transaction ends. Returns whether it still exists."""
    query = sa.select(runs.run.c.id).where(runs.run.c.id == run_id)
    return connection.execute(query.with_for_update(read=True, key_share=True)).first() is not None


def own_runs(connection: sa.Connection, run_ids: Iterable[int]) -> None:
    _lock_rows(connection, runs.run, run_ids)


def own_sources(connection: sa.Connection, source_ids: Iterable[int]) -> None:
    _lock_rows(connection, runs.source, source_ids)


def _lock_rows(connection: sa.Connection, table: sa.Table, ids: Iterable[int]) -> None:
    ordered = sorted(ids)
    for first in range(0, len(ordered), _IDS_PER_STATEMENT):
        some = table.c.id.in_(ordered[first : first + _IDS_PER_STATEMENT])
        connection.execute(sa.select(table.c.id).where(some).order_by(table.c.id).with_for_update()).all()
