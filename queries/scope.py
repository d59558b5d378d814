"""The part of a run that an analysis looks at."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import wraps
from itertools import chain
from statistics import fmean
from typing import Any, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import sqlalchemy as sa

from profdb.db.columns import Ints
from profdb.db.errors import NotFoundError
from profdb.db.meanings.steps import main_phase
from profdb.db.tables import details, events, rollups, runs
from profdb.queries.rows import records
from profdb.queries.runs import RunRef

T = TypeVar("T")
Row = dict[str, Any]
Query: TypeAlias = "sa.Select[*tuple[Any, ...]]"
Clause: TypeAlias = "sa.ColumnElement[bool]"

SOURCE, OP = runs.source.c, events.op.c
OP_KEY = sa.func.coalesce(OP.op_key, OP.name)
HOST = sa.case((SOURCE.host_is_named, SOURCE.host))
IS_LOADED = SOURCE.status.in_(("ok", "partial"))
_WITH_STEPS = (rollups.step, rollups.step_breakdown, details.communication, details.queue_sample, details.ipu_event)


@dataclass(frozen=True)
class Scope:
    connection: sa.Connection
    run: RunRef
    rank: int | None = None
    step: int | None = None
    phase: str | None = None
    """Of its steps. By default they are the training steps, or a server's decode steps."""

    def checked(self) -> "Scope":
        """Asking for a rank or step that the run lacks is an error, and not an empty answer."""
        if self.rank is not None:
            ranks = sorted({row["rank"] for row in replace(self, rank=None).sources()} - {None})
            if self.rank not in ranks:
                raise NotFoundError(f"{self.run.name} has no rank {self.rank}. It has {_listed(ranks)}.")
        if self.step is not None:
            found = (self.values(self.select(table, table.c.step).distinct()) for table in _WITH_STEPS)
            steps = set().union(*found) - {None}
            if self.step not in steps:
                raise NotFoundError(f"{self.run.name} has no step {self.step}. It has {_listed(sorted(steps))}.")
        if self.phase is not None and self.phase not in (phases := self.phases()):
            raise NotFoundError(
                f"{self.run.name} has no {self.phase[:40]!r} steps. It has {' and '.join(phases) or 'no phases'}."
            )
        return self

    def phases(self) -> list[str]:
        """The phases that its steps have. Of a server's, the one that counts by default comes first."""
        phase = rollups.step_breakdown.c.phase
        query = self.select(rollups.step_breakdown, phase).where(
            phase.is_not(None), self.at_step(rollups.step_breakdown)
        )
        return sorted(self.values(query.distinct()))

    def other_phases(self) -> list[str]:
        """Those that a run's figures are not of."""
        phases = self.phases()
        return [phase for phase in phases if phase != main_phase(phases)]

    def sources(self) -> list[Row]:
        columns = (HOST.label("host") if column is SOURCE.host else column for column in SOURCE)
        return self.rows(sa.select(*columns).where(IS_LOADED, *self._chosen()).order_by(SOURCE.rank, SOURCE.id))

    def select(self, table: sa.Table, *columns: Any) -> Query:
        """A table's rows in this run and rank, joined to their source. By default: the rank, and all its columns."""
        query = sa.select(*(columns or (SOURCE.rank, table)))
        return query.join_from(runs.source, table, table.c.source_id == SOURCE.id).where(*self._chosen())

    def select_with_op(self, table: sa.Table, *columns: Any) -> Query:
        """The same for a table with an `op_id`, joined to its operator as well."""
        return self.select(table, *columns).join(events.op, by_id(events.op, table.c.op_id))

    def all(self, table: sa.Table, *where: Clause) -> list[Row]:
        """Whole rows with their rank, in the order of ranks, sources and the table's key."""
        return self.rows(self.select(table).where(*where).order_by(SOURCE.rank, *table.primary_key))

    def rows(self, query: Query) -> list[Row]:
        return records(self.connection.execute(query))

    def ints(self, query: "Query | sa.CompoundSelect[Any]") -> Ints:
        """Many rows of integers. They come straight from the driver's cursor, which halves the time for each."""
        with self.connection.execute(query) as result:
            cells = np.fromiter(chain.from_iterable(result.cursor.fetchall()), np.int64)
        return cells.reshape(-1, len(query.selected_columns))

    def values(self, query: Query) -> list[Any]:
        return list(self.connection.execute(query).scalars())

    def at_step(self, table: sa.Table) -> Clause:
        """The step that was asked for, if any."""
        return sa.true() if self.step is None else table.c.step == self.step

    def counted(self, table: sa.Table) -> Clause:
        """The step or the phase that was asked for, else the steps that statistics use."""
        if self.step is not None:
            return self.at_step(table)
        if self.phase is None:
            return is_counted(table)
        if "phase" in table.c:
            return table.c.steady & (table.c.phase == self.phase)
        steps = rollups.step_breakdown
        chosen = self.select(steps, steps.c.source_id, steps.c.step).where(self.counted(steps)).correlate(None)
        return sa.tuple_(table.c.source_id, table.c.step).in_(chosen)

    def counted_steps(self) -> dict[str, int]:
        """How many steps, of all ranks, the sums of each format cover."""
        query = self.select(rollups.step_breakdown, SOURCE.format, sa.func.count()).group_by(SOURCE.format)
        return dict(map(tuple, self.connection.execute(query.where(self.counted(rollups.step_breakdown)))))

    def counted_step_keys(self) -> set[tuple[int, int | None]]:
        """The same steps, each as its source and its number."""
        table = rollups.step_breakdown
        query = self.select(table, table.c.source_id, table.c.step).where(self.counted(table))
        return set(map(tuple, self.connection.execute(query)))

    def settings(self, prefix: str) -> dict[str, str]:
        found = reversed(self.all(runs.setting))
        return {row["key"].removeprefix(prefix): row["value"] for row in found if row["key"].startswith(prefix)}

    def _chosen(self) -> list[Clause]:
        return [SOURCE.run_id == self.run.id, *([] if self.rank is None else [SOURCE.rank == self.rank])]


def once(query: Callable[[Scope], T]) -> Callable[[Scope], T]:
    """For what several analyses need. A connection is one reading transaction, so its answer cannot change."""
    known: WeakKeyDictionary[sa.Connection, dict[tuple[object, ...], T]] = WeakKeyDictionary()

    @wraps(query)
    def remembered(scope: Scope) -> T:
        answers, key = known.setdefault(scope.connection, {}), (scope.run.id, scope.rank, scope.step, scope.phase)
        if key not in answers:
            answers[key] = query(scope)
        return answers[key]

    return remembered


def by_id(table: sa.FromClause, pointer: sa.Column[Any] | sa.ColumnElement[Any]) -> Clause:
    """Joins one of a source's dictionaries, such as its operators or tracks, to the column that points into it."""
    return sa.and_(table.c.source_id == pointer.table.c.source_id, table.c.id == pointer)


def is_counted(table: sa.Table) -> Clause:
    """For a query that has the table's source too."""
    counted = table.c.counted
    return sa.and_(counted if isinstance(counted.type, sa.Boolean) else counted == 1, SOURCE.counts)


def average(column: sa.ColumnElement[Any]) -> sa.ColumnElement[float]:
    return sa.func.avg(sa.cast(column, sa.Double))


def count_of(test: Clause) -> sa.ColumnElement[int]:
    return sa.func.count(sa.case((test, 1)))


def grouped(rows: Iterable[T], key: str | Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key] if isinstance(key, str) else key(row)].append(row)  # type: ignore[index]
    return dict(groups)


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def percent(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole else 100 * part / whole


def _listed(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers)) or "none" if len(numbers) < 9 else f"{numbers[0]} to {numbers[-1]}"
