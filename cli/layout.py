"""Fits a table to the terminal. Numbers are never cut; long names lose their middle, and minor columns go first."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len, set_cell_size

from profdb.text import heading, printable, readable, shortened

_GAP = "  "
_PIPED_WIDTH = 100
_SHORTEST_NAME = 26
# In the order in which they make room.
_MINOR = (
    *("op_info", "args", "seq", "id", "source_id", "op_key", "role", "correlation", "process", "category", "device"),
    *("self_ns", "min_ns", "p50_ns", "thread", "launched_by", "full_op_name", "op_full_name", "op_side"),
)


@dataclass
class _Column:
    name: str
    head: list[str]
    cells: list[str]
    numeric: bool
    width: int

    @property
    def least(self) -> int:
        return self.width if self.numeric else min(self.width, max(_SHORTEST_NAME, *map(len, self.head)))


def lay_out(
    names: Sequence[str], rows: Sequence[Sequence[Any]], units: Mapping[str, str], *, raw_numbers: bool = False
) -> tuple[list[str], list[str]]:
    """The lines, and the columns that did not fit."""
    columns = [_column(name, [row[i] for row in rows], units.get(name), raw_numbers) for i, name in enumerate(names)]
    if not raw_numbers:
        same_run = "run" in names and len(names) > 2 and "source_id" in names
        columns = [c for c in columns if any(c.cells) and not (same_run and c.name == "run")] or columns
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() or "COLUMNS" in os.environ else _PIPED_WIDTH
    left_out = []
    while len(columns) > 1 and sum(c.least + len(_GAP) for c in columns) - len(_GAP) > room:
        leaving = next((c for name in _MINOR for c in columns if c.name == name), columns[-1])
        columns.remove(leaving)
        left_out.append(leaving.name)
    for _ in range(min(100_000, sum(c.width + len(_GAP) for c in columns) - len(_GAP) - room)):
        if cuttable := [c for c in columns if c.width > c.least]:
            max(cuttable, key=lambda c: c.width).width -= 1

    height = max(len(c.head) for c in columns)
    table = [[*[""] * (height - len(c.head)), *c.head, "─" * c.width, *c.cells] for c in columns]
    lines = [_GAP.join(map(_fit, cells, columns)).rstrip() for cells in zip(*table, strict=True)]
    return lines, [name for name in names if name in left_out]


def _column(name: str, values: list[Any], unit: str | None, raw: bool) -> _Column:
    cells = [printable(readable("" if raw else name, value)) for value in values]
    if raw:
        cells = [repr(v) if isinstance(v, float) else cell for v, cell in zip(values, cells, strict=True)]
    numeric = all(isinstance(value, int | float | None) for value in values)
    width = min(2000, max(map(cell_len, cells), default=0))
    title = printable(name if raw else heading(name))
    head = [title]
    # A long heading over short numbers breaks after an underscore.
    if len(title) > max(width, 18 if unit else 10) and "_" in title[1:-1]:
        cut = min((i + 1 for i, c in enumerate(title) if c == "_"), key=lambda i: abs(2 * i - len(title)))
        head = [title[:cut], title[cut:]]
    if unit:
        fits = len(head) > 1 or len(title) + len(unit) + 3 <= width
        head = [*head[:-1], f"{head[-1]} ({unit})"] if fits else [title, f"({unit})"]
    return _Column(name, head, cells, numeric, max(width, *map(cell_len, head)))


def _fit(cell: str, column: _Column) -> str:
    spare = column.width - cell_len(cell)
    if spare >= 0:
        return " " * spare + cell if column.numeric else cell + " " * spare
    # Wide characters take two cells each.
    return set_cell_size(shortened(cell, column.width * len(cell) // cell_len(cell)), column.width)
