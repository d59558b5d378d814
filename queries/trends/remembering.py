"""Reads each run's figures once in a transaction, however many judgements need them."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import sqlalchemy as sa

T = TypeVar("T")
ByRun = Callable[[sa.Connection, Sequence[int]], dict[int, T]]


def once_for_each_run(query: Callable[[sa.Connection, list[int]], dict[int, T]]) -> ByRun[T]:
    """A connection is one reading transaction, so an answer cannot change. Callers must not change it either."""
    known: WeakKeyDictionary[sa.Connection, dict[int, T | None]] = WeakKeyDictionary()

    @wraps(query)
    def remembered(connection: sa.Connection, run_ids: Sequence[int]) -> dict[int, T]:
        answers = known.setdefault(connection, {})
        if missing := [run_id for run_id in run_ids if run_id not in answers]:
            answers.update(dict.fromkeys(missing) | query(connection, missing))
        return {run_id: found for run_id in run_ids if (found := answers[run_id]) is not None}

    return remembered
