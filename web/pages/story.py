"""What the sections of a run's page share, and what they leave for its template."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from fastapi import Request

import profdb
from profdb.showing import Layout
from profdb.web.pages import rendering
from profdb.web.pages.links import Links
from profdb.web.pages.tables import Table

ALL_ROWS = 2**31


class _OfRank(Protocol):
    @property
    def rank(self) -> int: ...


T = TypeVar("T", bound=_OfRank)


@dataclass
class Story:
    request: Request
    db: "profdb.Database"
    run: str
    rank: int | None
    phase: str | None
    links: Links
    first_ranks: list[int] = field(default_factory=list)
    """The straggler, and the damaged ranks."""
    tables: dict[str, Table] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)

    def in_order(self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda item: self._place(item.rank))

    def _place(self, rank: int | None) -> int:
        return self.first_ranks.index(rank) if rank in self.first_ranks else len(self.first_ranks)

    def add(self, layout: Layout, **options: dict[str, Any]) -> Layout:
        """Take a result's tables. `options` are those of `Table`, by the table's name."""
        for declared in layout.tables:
            rows = sorted(declared.rows, key=lambda row: self._place(row.get("rank")))
            self.tables[declared.name] = Table(replace(declared, rows=rows), **options.get(declared.name, {}))
        return layout

    def stored(self, table: str, view: str, size: int, filters: dict[str, Any], **order: Any) -> "profdb.Rows":
        """The page of a view that is asked for; for the table's CSV, all of it."""
        filters = filters | ({} if self.rank is None else {"rank": {"in": [self.rank]}})
        is_whole = self.request.query_params.get("csv") == table
        limit, page = (None, None) if is_whole else (size, rendering.page_of(self.request, table))
        return self.db.search(self.run, view, condition={"filter_condition": filters}, limit=limit, page=page, **order)
