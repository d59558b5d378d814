"""How kernels' counters are stored: as a source-long list of decimal numbers, two characters to a byte.

The vendor's digits are kept as they are, no number is parsed on the way in, and both databases read them back in plain
SQL. A kernel's `figures` says where its part of the list starts and how long it is.
"""

import re

import msgspec
import numpy as np

from profdb.db.columns import Ints, Records

MOST_FIGURES = 256
LONGEST_FIGURE = 200
"""Characters. With this limit and two digits of exponent, every figure fits a double."""

_SIZES = 1 << 16
_ROW = 3200
"""A row holds the kernels that start within so many characters, which keeps it too short for PostgreSQL to compress."""

# A character is stored as the low half of its ASCII code. Those outside "+,-./0123456789" first get a stand-in.
_STAND_INS = bytes.maketrans(b"eEN/A\t", b"::/+++")
_MEANINGS = {"E": ".", "C": ",", "D": "-", "A": "e", "F": "null", "B": ""}
_LONG_EXPONENT = re.compile(rb":[-+]?\d{3}")
_CHECK_JSON = msgspec.json.Decoder(msgspec.Raw).decode


def pack(text: bytes, *, from_doubles: bool = False) -> bytes:
    """Pack numbers and N/As that are each followed by a comma. Anything else raises ValueError."""
    even = text + b"+" * (len(text) % 2)
    if not _is_plain(even, "9"):
        even = even.translate(_STAND_INS)
        if not _is_plain(even, ":") or (not from_doubles and _LONG_EXPONENT.search(even)):
            raise ValueError("a figure is no number, or may not fit a double")
    if not from_doubles:
        _CHECK_JSON(b"[%b0]" % (text.replace(b"N/A", b"null") if b"N" in text else text))
    pairs = np.frombuffer(even, "<u2") & 0x0F0F
    return bytes((pairs << 4 | pairs >> 8).astype(np.uint8))


def _is_plain(text: bytes, highest: str) -> bool:
    octets = np.frombuffer(text, np.uint8)
    return not text or bool(octets.min() >= ord("+") and octets.max() <= ord(highest))


def places(sizes: Ints, first_row: int) -> tuple[Ints, int]:
    """Each kernel's `figures`, given how many characters it has, and the first row that is left free."""
    starts = first_row * _ROW + np.cumsum(sizes) - sizes
    return starts * _SIZES + sizes - 1, int(starts[-1]) // _ROW + 1


def rows(packed: bytes, sizes: Ints, first_row: int) -> Records:
    """The rows of `figure_row` that those places point into."""
    ends = np.cumsum(sizes)
    numbers = (ends - sizes) // _ROW
    lasts = np.flatnonzero(np.diff(numbers, append=-1))
    return [
        {"seq": first_row + number, "figures": packed[number * _ROW // 2 : (end + 1) // 2]}
        for number, end in zip(numbers[lasts].tolist(), ends[lasts].tolist(), strict=True)
    ]


def row_sql(figures: str) -> str:
    """SQL for the `seq` of the row that holds a kernel's figures."""
    return f"{figures} / {_SIZES * _ROW}"


def figure_sql(dialect: str, row: str, figures: str, number: str) -> str:
    """SQL for one of a kernel's figures, counted from 0."""
    start, size = f"CAST({figures} / {_SIZES} % {_ROW} AS INTEGER)", f"CAST({figures} % {_SIZES} AS INTEGER)"
    octets = f"substr({row}, {start} / 2 + 1, {size} / 2 + 1)"
    text = f"hex({octets})" if dialect == "sqlite" else f"upper(encode({octets}, 'hex') COLLATE \"C\")"
    text = f"substr({text}, {start} % 2 + 1, {size})"
    for digit, meaning in _MEANINGS.items():
        text = f"replace({text}, '{digit}', '{meaning}')"
    if dialect == "sqlite":
        return f"CAST(json_extract('[' || {text} || ']', '$[' || {number} || ']') AS REAL)"
    return f"CAST(nullif(split_part({text}, ',', CAST({number} AS INTEGER) + 1), 'null') AS DOUBLE PRECISION)"
