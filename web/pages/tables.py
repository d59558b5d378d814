"""Tables for pages. Each is paged, says how many rows it has, and gives all of them as CSV."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from os.path import commonprefix
from typing import Any

import profdb
from profdb import text
from profdb.web.pages.links import Row, Ways

_LONGEST_NAME = 90
_PROSE = ("message", "reason")
_STYLED = ("verdict", "status", "severity")


@dataclass(frozen=True)
class Cell:
    text: str
    style: str
    whole: str | None
    """Where the text is shortened."""


@dataclass(frozen=True)
class Line:
    row: Row
    cells: list[Cell]
    ways: Ways


@dataclass(frozen=True)
class View:
    """One page of a table."""

    columns: list[str]
    numeric: set[str]
    lines: list[Line]
    first: int
    total: int


@dataclass
class Table:
    rows: "profdb.Rows"
    only: Sequence[str] = ()
    """The columns on the page."""
    size: int = 10
    is_one_page: bool = False
    """The database has done the paging."""
    named: str | None = None
    """The column that is a link."""
    ways: Callable[[Row], Ways] = lambda row: {}
    labels: Mapping[str, Callable[[Row], str | None]] = field(default_factory=dict)
    """For the columns that are not shown as their values."""
    headings: Mapping[str, str] = field(default_factory=dict)
    style: Callable[[Row, str], str] = lambda row, column: ""

    def __bool__(self) -> bool:
        return bool(self.rows.total)

    def heading(self, column: str) -> str:
        return self.headings.get(column) or text.heading(column).replace("_", " ")

    def view(self, page: int) -> View:
        page = page if self.is_one_page else min(page, max(0, self.rows.total - 1) // self.size)
        values = self.rows.rows if self.is_one_page else self.rows.rows[page * self.size :][: self.size]
        shown = [dict(zip(self.rows.columns, row, strict=True)) for row in values]
        words = {column: [self._words(row, column) for row in shown] for column in self.only or self.rows.columns}
        words = {column: texts for column, texts in words.items() if any(texts) and column != "source_id"}
        numeric = {
            column
            for column in words
            if column not in self.labels and any(type(row[column]) in (int, float) for row in shown)
        }
        short = {
            column: shortened(texts, 10**6 if column in _PROSE else _LONGEST_NAME) for column, texts in words.items()
        }

        def cell(place: int, row: Row, column: str) -> Cell:
            whole = words[column][place]
            styles = ["number" if column in numeric else "words" if len(whole) > 24 else "", self.style(row, column)]
            styles += [whole.replace(" ", "-")] if column in _STYLED else []
            return Cell(
                short[column][whole], " ".join(filter(None, styles)), whole if short[column][whole] != whole else None
            )

        lines = [Line(row, [cell(place, row, c) for c in words], self.ways(row)) for place, row in enumerate(shown)]
        return View(list(words), numeric, lines, page * self.size, self.rows.total)

    def _words(self, row: Row, column: str) -> str:
        if column in self.labels:
            return text.printable(self.labels[column](row) or "")
        if self.rows.units.get(column) == "ms" and row[column] is not None:
            return text.duration(row[column] * 1e6)
        return text.printable(text.readable(column, row[column]))


def rows_of(items: Sequence[Any], units: Mapping[str, str] | None = None) -> "profdb.Rows":
    """Dataclasses or dicts of one shape."""
    rows = [{f.name: getattr(item, f.name) for f in fields(item)} if is_dataclass(item) else item for item in items]
    return profdb.Rows(
        list(rows[0]) if rows else [], [tuple(row.values()) for row in rows], len(rows), dict(units or {})
    )


def table(items: Sequence[Any], only: str = "", **options: Any) -> Table:
    return Table(rows_of(items), only.split(), **options)


def shortened(names: Iterable[str], length: int) -> dict[str, str]:
    """Names that would look the same keep the part in which they differ."""
    short = {name: text.shortened(name, length) for name in names}
    counts = Counter(short.values())
    for name in [name for name, cut in short.items() if counts[cut] > 1 and cut != name]:
        alike = (
            other for other in short if other != name and text.shortened(other, length) == text.shortened(name, length)
        )
        differs = max(len(commonprefix([name, other])) for other in alike)  # noqa: RUF071 (these are no paths)
        part = name[max(0, differs - length // 6) :]
        short[name] = (
            f"{text.shortened(name, length // 2).rstrip('…')}…{part[: length // 2]}{'…' * (len(part) > length // 2)}"
        )
    return short
