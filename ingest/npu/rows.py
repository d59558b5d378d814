"""Splits a kernel table by column operations. Whatever is not just as the profiler writes it is refused."""

import csv
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path

import numpy as np

from profdb.db import bits, figures
from profdb.db.bits import Octets
from profdb.db.columns import NULL, Columns, Ints, numbered
from profdb.ingest import spans
from profdb.ingest.chrome.pieces import Piece
from profdb.ingest.digits import PADDING, numbers_at, words_of

PIECE_BYTES = 3 << 20
_ZEROS = re.compile(rb"(?:0(?:\.0+)?,){5,}")
_ROOM = max(PADDING, spans.LONGEST_COMPARED)
Shared = bytes | tuple[str, ...]
"""The cells of a row's shared columns, perhaps still as a line of CSV."""


@dataclass(frozen=True)
class Layout:
    """Which column holds what."""

    width: int
    name: int
    step: int | None
    start: int
    duration: int
    powers: tuple[int, int]
    """What turns the start and the duration into nanoseconds."""
    figures: list[int]
    """Numbers that differ from kernel to kernel."""
    shared: list[int]
    cores: list[str]
    """For each column, the kind of core that it counts for, if any."""

    def runs(self, columns: list[int]) -> list[list[int]]:
        """The columns in runs of neighbours that count for the same core."""
        runs = groupby(enumerate(columns), lambda pair: (pair[1] - pair[0], self.cores[pair[1]]))
        return [[column for _, column in run] for _, run in runs]


@dataclass
class Kernels:
    shared: list[Shared]
    """The distinct values of the shared columns. The column `shared` says which a kernel has."""
    columns: Columns
    packed: Piece
    """Their figures, in a temporary file. The column `figures` points into it."""
    cuts: figures.Cuts


def with_figures(shared: list[Shared], columns: Columns, packed: bytes, sizes: Ints, folder: Path) -> Kernels:
    """Figures are most of a table, and no process needs them before they are loaded, so they are set aside."""
    places, cuts = figures.places(sizes)
    path = folder / f"figures-{os.getpid()}"
    with path.open("ab") as stream:
        return Kernels(shared, columns | {"figures": places}, Piece(stream.tell(), stream.write(packed), path), cuts)


@lru_cache(8192)
def cells_of(shared: Shared) -> tuple[str, ...]:
    return shared if isinstance(shared, tuple) else tuple(*csv.reader([shared.decode()], skipinitialspace=True))


def pieces(path: Path) -> Iterator[Piece]:
    """Whole lines after the header; none unless a line feed ends it."""
    with path.open("rb") as stream:
        header = stream.readline(1 << 20)
        if not header.endswith(b"\n") or b"\r" in header[:-2]:
            return
        offset, end = stream.tell(), path.stat().st_size
        while offset < end:
            stream.seek(min(offset + PIECE_BYTES, end))
            stream.readline(1 << 20)
            yield Piece(offset, stream.tell() - offset, path)
            offset = stream.tell()


def split_piece(layout: Layout, folder: Path, piece: Piece) -> Kernels | None:
    text = piece.padded(_ROOM)
    if b"\r" in text and b"\r" in (text := text.replace(b"\r\n", b"\n")):
        return None
    if not text.endswith(b"\n", 0, -_ROOM) or b"\0" in text or max(layout.powers) > 8:
        return None
    octets = np.frombuffer(text, np.uint8)
    cells = _cells(octets, layout.width)
    if cells is None or (columns := _numbers(text, cells, layout)) is None:
        return None
    # Now a comma follows every cell.
    octets[cells.ends(layout.width - 1)] = ord(",")
    try:
        distinct, columns["shared"] = _shared(octets, cells, layout)
        packed, sizes = _figures(octets, cells, layout)
    except (ValueError, csv.Error):
        return None
    return with_figures(distinct, columns, packed, sizes, folder)


class _Cells:
    """Where each cell of each row lies."""

    def __init__(self, ends: Ints) -> None:
        self.table = ends
        self._ends: dict[int, Ints] = {}

    def ends(self, column: int) -> Ints:
        if column not in self._ends:
            self._ends[column] = self.table[:, column].copy()
        return self._ends[column]

    def starts(self, column: int) -> Ints:
        return (self.ends(column - 1) if column else np.r_[-1, self.ends(self.table.shape[1] - 1)[:-1]]) + 1

    def spans(self, runs: list[list[int]]) -> tuple[Ints, Ints]:
        """The starts and sizes of runs of columns, each with the separator after it."""
        starts = np.array([self.starts(run[0]) for run in runs])
        return starts, np.array([self.ends(run[-1]) for run in runs]) + 1 - starts


def _cells(octets: Octets, width: int) -> _Cells | None:
    breaks = bits.where(octets, "\n")
    marks = (bits.where(octets, ",") | breaks) & ~bits.after_odd(bits.where(octets, '"'))
    ends, lines = np.flatnonzero(bits.mask_of(marks)), bits.count(breaks)
    if len(ends) != lines * width:
        return None
    cells = _Cells(ends.reshape(lines, width))
    return cells if (octets.take(cells.ends(width - 1)) == ord("\n")).all() else None


def _shared(octets: Octets, cells: _Cells, layout: Layout) -> tuple[list[Shared], Ints]:
    starts, sizes = cells.spans(layout.runs(layout.shared))
    alike = spans.representatives(octets, starts, sizes)
    is_first = alike == np.arange(len(alike))
    starts, sizes = starts[:, is_first], sizes[:, is_first]
    lines = spans.joined(octets, starts, sizes)
    lines[np.cumsum(sizes.sum(axis=0)) - 1] = ord("\n")
    distinct, which = numbered(lines[:-1].tobytes().split(b"\n"))
    if not all(map(partial(_is_whole, len(layout.shared), layout.shared.index(layout.name)), distinct)):
        raise ValueError("a quote stands within a cell, or a kernel has no name")
    return list(distinct), which[np.cumsum(is_first)[alike] - 1]


@lru_cache(8192)
def _is_whole(width: int, name: int, shared: bytes) -> bool:
    cells = cells_of(shared)
    return len(cells) == width and bool(cells[name].strip())


def _figures(octets: Octets, cells: _Cells, layout: Layout) -> tuple[bytes, Ints]:
    if not layout.figures:
        return b"", np.zeros(len(cells.table), np.int64)
    runs = layout.runs(layout.figures)
    starts, sizes = cells.spans(runs)
    if sizes.max() > figures.LONGEST_FIGURE:
        widths = np.diff(cells.table.ravel(), prepend=-1).reshape(cells.table.shape)
        if widths.max(axis=0)[layout.figures].max() > figures.LONGEST_FIGURE:
            raise ValueError("a figure is too long")
    for run, run_starts, run_sizes in zip(runs, starts, sizes, strict=True):
        if len(run) > 4:
            _shorten_zeros(octets, run_starts, run_sizes)
    return figures.pack(spans.joined(octets, starts, sizes).tobytes()), sizes.sum(axis=0)


def _shorten_zeros(octets: Octets, starts: Ints, sizes: Ints) -> None:
    """The counters of a core that a kernel leaves unused are all zero. Point those spans at a short form of that."""
    shortest = np.argmin(np.where(octets.take(starts) == ord("0"), sizes, len(octets)))
    start = starts[shortest]
    written = octets[start : start + sizes[shortest]].tobytes()
    if _ZEROS.fullmatch(written):
        unused, short = spans.equal_to(octets, starts, sizes, written), figures.zeros(written.count(b","))
        octets[start : start + len(short)] = np.frombuffer(short, np.uint8)
        starts[unused], sizes[unused] = start, len(short)


def _numbers(text: bytearray, cells: _Cells, layout: Layout) -> Columns | None:
    octets, words, rows = np.frombuffer(text, np.uint8), words_of(text), len(cells.table)
    columns: Columns = {"step": np.full(rows, NULL)}
    wanted = [("start_ns", layout.start, layout.powers[0]), ("dur_ns", layout.duration, layout.powers[1])]
    for name, place, power in wanted + ([] if layout.step is None else [("step", layout.step, 0)]):
        values, stops, good = numbers_at(octets, words, cells.starts(place), np.bool_(name != "step"), power)
        # Times end in a tab, which keeps a spreadsheet from rounding them.
        if not (good & (stops + (octets.take(stops) == ord("\t")) == cells.ends(place))).all():
            return None
        columns[name] = values
    return columns
