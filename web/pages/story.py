"""What the sections of a run's page share, and what they leave for its template."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from fastapi import Request

import profdb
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
        places = {rank: place for place, rank in enumerate(dict.fromkeys(self.first_ranks))}
        return sorted(items, key=lambda item: places.get(item.rank, len(places)))

    def stored(self, table: str, view: str, size: int, filters: dict[str, Any], **order: Any) -> "profdb.Rows":
        """The page of a view that is asked for; for the table's CSV, all of it."""
        filters = filters | ({} if self.rank is None else {"rank": {"in": [self.rank]}})
        is_whole = self.request.query_params.get("csv") == table
        limit, page = (None, None) if is_whole else (size, rendering.page_of(self.request, table))
        return self.db.search(self.run, view, condition={"filter_condition": filters}, limit=limit, page=page, **order)
