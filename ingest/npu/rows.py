"""Splits a kernel table by column operations. Whatever is not just as the profiler writes it is refused."""

import csv
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from profdb.db import figures
from profdb.db.columns import NULL, Columns, Ints, Mask, numbered
from profdb.ingest.chrome.pieces import Piece
from profdb.ingest.digits import PADDING, numbers_at, words_of

PIECE_BYTES = 2 << 20
_SHARED, _FIGURE = 1, 2
Octets = NDArray[np.uint8]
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


@dataclass
class Kernels:
    shared: list[Shared]
    """The distinct values of the shared columns. The column `shared` says which a kernel has."""
    columns: Columns
    figures: Path
    """A temporary file of them, packed. The column `figure_sizes` says how many characters a kernel has."""


def set_aside(packed: bytes, folder: Path) -> Path:
    """Figures are most of a table, and no process needs them before they are loaded."""
    handle, name = tempfile.mkstemp(dir=folder)
    with open(handle, "wb") as stream:
        stream.write(packed)
    return Path(name)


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
    data = piece.read()
    data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
    if not data.endswith(b"\n") or b"\r" in data or b"\0" in data or max(layout.powers) > 8:
        return None
    text = bytearray().join((data, b" " * (PADDING + -len(data) % 64)))
    ends = _cell_ends(np.frombuffer(text, np.uint8), layout.width)
    if ends is None or (columns := _numbers(text, ends, layout)) is None:
        return None
    try:
        return _split(np.frombuffer(text, np.uint8, len(data)), ends, layout, columns, folder)
    except (ValueError, csv.Error):
        return None


def _split(octets: Octets, ends: Ints, layout: Layout, columns: Columns, folder: Path) -> Kernels:
    sorts = np.zeros(layout.width, np.uint8)
    sorts[layout.shared], sorts[layout.figures] = _SHARED, _FIGURE
    # Neighbouring columns of one sort are one run of bytes.
    lasts = np.flatnonzero(np.r_[sorts[1:] != sorts[:-1], True])
    sizes = np.diff(ends[:, lasts].ravel(), prepend=-1)
    sort_of_byte = np.repeat(np.tile(sorts[lasts], len(ends)), sizes)
    octets[ends[:, -1]] = ord(",")
    octets[ends[:, layout.shared[-1]]] = ord("\n")

    distinct, columns["shared"] = numbered(octets[sort_of_byte == _SHARED][:-1].tobytes().split(b"\n"))
    name = layout.shared.index(layout.name)
    if not all(len(cells) == len(layout.shared) and cells[name].strip() for cells in map(cells_of, distinct)):
        raise ValueError("a quote stands within a cell, or a kernel has no name")
    columns["figure_sizes"] = sizes.reshape(len(ends), -1) @ (sorts[lasts] == _FIGURE)
    if columns["figure_sizes"].max() > figures.LONGEST_FIGURE:
        widths = np.diff(ends.ravel(), prepend=-1).reshape(ends.shape)
        if widths.max(axis=0)[layout.figures].max() > figures.LONGEST_FIGURE:
            raise ValueError("a figure is too long")
    packed = figures.pack(octets[sort_of_byte == _FIGURE].tobytes())
    return Kernels(list(distinct), columns, set_aside(packed, folder))


def _cell_ends(octets: Octets, width: int) -> Ints | None:
    """For each row and column, where the cell ends."""
    breaks = octets == ord("\n")
    marks = ((octets == ord(",")) | breaks) > _quoted(octets)
    ends, lines = np.flatnonzero(marks), np.count_nonzero(breaks)
    if len(ends) != lines * width or not breaks.take(ends[width - 1 :: width]).all():
        return None
    return ends.reshape(lines, width)


def _quoted(octets: Octets) -> Mask:
    """Which bytes follow an odd number of quotes: a running XOR, done on 64 of them at a time."""
    bits = np.packbits(octets == ord('"'), bitorder="little").view("<u8")
    for shift in (1, 2, 4, 8, 16, 32):
        bits ^= bits << np.uint64(shift)
    bits[1:] ^= np.bitwise_xor.accumulate(np.uint64(0) - (bits[:-1] >> np.uint64(63)))
    return np.unpackbits(bits.view(np.uint8), bitorder="little").view(bool)


def _numbers(text: bytearray, ends: Ints, layout: Layout) -> Columns | None:
    octets, words = np.frombuffer(text, np.uint8), words_of(text)
    columns: Columns = {"step": np.full(len(ends), NULL)}
    wanted = [("start_ns", layout.start, layout.powers[0]), ("dur_ns", layout.duration, layout.powers[1])]
    for name, place, power in wanted + ([] if layout.step is None else [("step", layout.step, 0)]):
        starts = ends[:, place - 1] + 1 if place else np.r_[0, ends[:-1, -1] + 1]
        values, stops, good = numbers_at(octets, words, starts, np.full(len(ends), name != "step"), power)
        # Times end in a tab, which keeps a spreadsheet from rounding them.
        if not (good & (stops + (octets[stops] == ord("\t")) == ends[:, place])).all():
            return None
        columns[name] = values
    return columns
