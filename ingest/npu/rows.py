"""Splits a kernel table by column operations. Whatever is not just as the profiler writes it is refused."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec
import numpy as np

from profdb.db.columns import NULL, Columns, Ints
from profdb.db.limits import KERNELS_PER_FIGURE_ROW
from profdb.ingest.chrome.pieces import Piece
from profdb.ingest.digits import PADDING, numbers_at, words_of

PIECE_BYTES = 2 << 20
_SKIP = msgspec.json.Decoder(msgspec.Raw).decode


@dataclass(frozen=True)
class Layout:
    """Which column holds what."""

    width: int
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
    shared: list[tuple[str, ...]]
    """The distinct values of the shared columns. The column `shared` says which a kernel has."""
    columns: Columns
    figures: list[str]


def figure_rows(cells: list[bytes], per_kernel: int) -> list[str]:
    """JSON lists of several kernels' figures each."""
    size = per_kernel * KERNELS_PER_FIGURE_ROW
    return [f"[{b','.join(cells[first : first + size]).decode()}]" for first in range(0, len(cells), size or 1)]


def pieces(path: Path) -> Iterator[Piece]:
    """Whole lines after the header."""
    with path.open("rb") as stream:
        stream.readline(1 << 20)
        offset, end = stream.tell(), path.stat().st_size
        while offset < end:
            stream.seek(min(offset + PIECE_BYTES, end))
            stream.readline(1 << 20)
            yield Piece(offset, stream.tell() - offset, path)
            offset = stream.tell()


def split_piece(layout: Layout, piece: Piece) -> Kernels | None:
    data = piece.read()
    data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
    if not data.endswith(b"\n") or b"\r" in data or b"\0" in data or max(layout.powers) > 8:
        return None
    text = bytearray().join((data, b" " * PADDING))
    octets = np.frombuffer(text, np.uint8)
    ends = _cell_ends(octets, layout.width)
    if ends is None:
        return None
    columns = _numbers(text, ends, layout)
    if columns is None:
        return None

    # Neighbouring columns of one sort stay together, so that a row falls into few Python objects.
    sorts = [
        "figure" if p in layout.figures else "shared" if p in layout.shared else "own" for p in range(layout.width)
    ]
    lasts = [p for p in range(layout.width) if sorts[p + 1 : p + 2] != [sorts[p]]]
    octets[ends[:, lasts].ravel()] = ord("\n")
    runs = bytes(memoryview(text)[: len(data) - 1]).split(b"\n")
    shared = [runs[number :: len(lasts)] for number, last in enumerate(lasts) if sorts[last] == "shared"]
    figure_runs = [number for number, last in enumerate(lasts) if sorts[last] == "figure"]
    cells = [b""] * (len(ends) * len(figure_runs))
    for place, number in enumerate(figure_runs):
        cells[place :: len(figure_runs)] = runs[number :: len(lasts)]

    firsts: dict[tuple[bytes, ...], int] = {}
    first_rows = np.fromiter(map(firsts.setdefault, zip(*shared, strict=True), count()), np.int64, len(ends))
    columns["shared"] = np.searchsorted(list(firsts.values()), first_rows)
    try:
        figures = "\n".join(figure_rows(cells, len(figure_runs))).replace("N/A", "null")
        whole = f"[{figures.replace(chr(10), ',')}]".encode()
        if whole.translate(None, b"0123456789.,-+eE[]nul\t") or whole.count(b"[") != figures.count("\n") + 1 + bool(
            cells
        ):
            return None
        _SKIP(whole)
        distinct = list(csv.reader((b",".join(key).decode() for key in firsts), skipinitialspace=True))
    except (ValueError, csv.Error):
        return None
    if any(len(key) != len(layout.shared) for key in distinct):
        return None
    return Kernels(list(map(tuple, distinct)), columns, figures.split("\n") if cells else [])


def _cell_ends(octets: np.ndarray, width: int) -> Ints | None:
    """For each row and column, where the cell ends."""
    marks = np.flatnonzero((octets == ord(",")) | (octets == ord("\n")) | (octets == ord('"')))
    found = octets.take(marks)
    is_quote = found == ord('"')
    outside = ~(np.logical_xor.accumulate(is_quote) | is_quote)
    ends, lines = marks.compress(outside), np.count_nonzero(found == ord("\n"))
    if len(ends) != lines * width or not (octets.take(ends[width - 1 :: width]) == ord("\n")).all():
        return None
    return ends.reshape(lines, width)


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
