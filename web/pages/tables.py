"""Tables for pages. Each is paged, says how many rows it has, and gives all of them as CSV."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

from profdb import showing, text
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
    """A declared table, with what a page adds to it."""

    declared: showing.Table
    size: int = 10
    total: int | None = None
    """Where the database has done the paging: how many rows there are in all."""
    named: str | None = None
    """The column that is a link."""
    ways: Callable[[Row], Ways] = lambda row: {}
    style: Callable[[Row, str], str] = lambda row, column: ""

    def __bool__(self) -> bool:
        return bool(self.total or self.declared.rows)

    def heading(self, column: str) -> str:
        return showing.heading_of(self.declared, column)

    def as_csv(self) -> str:
        rows = self.declared.rows
        return text.to_csv(list(rows[0]) if rows else [], (list(row.values()) for row in rows))

    def view(self, page: int) -> View:
        declared, total = self.declared, len(self.declared.rows) if self.total is None else self.total
        if self.total is None:
            page = min(page, max(0, total - 1) // self.size)
        shown = declared.rows[page * self.size :][: self.size] if self.total is None else declared.rows
        words = {column: [showing.cell_text(declared, row, column) for row in shown] for column in declared.columns}
        words = {column: texts for column, texts in words.items() if any(texts) and column != "source_id"}
        numeric = {column for column in words if showing.is_numeric(declared, column)}
        short = {
            column: shortened(texts, 10**6 if column in _PROSE else _LONGEST_NAME) for column, texts in words.items()
        }

        def cell(place: int, row: Row, column: str) -> Cell:
            whole = words[column][place]
            styles = ["number" if column in numeric else "words" if len(whole) > 24 else "", self.style(row, column)]
            if column in _STYLED:
                styles.append(whole.replace(" ", "-"))
            if column == declared.indented:
                styles.append(f"depth{min(row['depth'], 10)}")
            cut = short[column][whole]
            return Cell(cut, " ".join(filter(None, styles)), whole if cut != whole else None)

        lines = [Line(row, [cell(place, row, c) for c in words], self.ways(row)) for place, row in enumerate(shown)]
        return View(list(words), numeric, lines, page * self.size, total)


def table(items: Iterable[Any], columns: str = "", headings: Mapping[str, str] = {}, **options: Any) -> Table:
    """For rows that only a page shows."""
    labels = options.pop("labels", {})
    return Table(showing.table("", "", items, columns, headings=dict(headings), labels=labels), **options)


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
