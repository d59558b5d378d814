"""How kernels' counters are stored: as a source-long list of decimal numbers, two characters to a byte.

But for runs of zeros, the vendor's digits are kept as they are. No number is parsed on the way in, and both databases
read them back in plain SQL. A kernel's `figures` says where its part of the list starts and how long it is.
"""

import re

import msgspec
import numpy as np
from numpy.typing import NDArray

from profdb.db import bits
from profdb.db.columns import Ints, Records

MOST_FIGURES = 256
LONGEST_FIGURE = 200
"""Characters. With this limit and two digits of exponent, every figure fits a double."""

Cuts = dict[int, int]
"""For each row in which a kernel starts, the character at which its last kernel ends."""

_SIZES = 1 << 16
_ROW = 7680
"""A row holds the kernels that start within so many characters. Two rows fill a page of PostgreSQL, four of SQLite."""

# A character is stored as the low half of its ASCII code. Those outside "+,-./0123456789" first get a stand-in.
_STAND_INS = bytes.maketrans(b"eEN/A\t", b"::/+++")
# No cell holds a carriage return, and no number two minus signs, which is how two of them are stored.
_FOUR_ZEROS = b"\r\r"
_MEANINGS = {"DD": "0,0,0,0,", "E": ".", "C": ",", "D": "-", "A": "e", "F": "null", "B": ""}
_LONG_EXPONENT = re.compile(rb"e[-+]?\d{3}")
_CHECK_JSON = msgspec.json.Decoder(msgspec.Raw).decode


def pack(text: bytes, *, from_doubles: bool = False) -> bytes:
    """Pack numbers and N/As that are each followed by a comma. Anything else raises ValueError."""
    if not from_doubles and not are_plain(text):
        _check(text)
    if np.frombuffer(text, np.uint8).max(initial=0) > ord("9") or b"\t" in text:
        text = text.translate(_STAND_INS)
    pairs: NDArray[np.uint16] = np.frombuffer(text + b"+" * (len(text) % 2), "<u2") & 0x0F0F
    pairs *= 0x1001
    pairs >>= 8
    return pairs.astype(np.uint8).tobytes()


def zeros(count: int) -> bytes:
    """What `pack` takes for so many zeros, in little space."""
    fours, rest = divmod(count - 1, 4)
    return _FOUR_ZEROS * fours + b"0," * (rest + 1)


def are_plain(text: bytes) -> bool:
    """Whether each figure is N/A, or has the form of 12 or 0.5: the usual case, and quicker to tell than any number."""
    octets = np.frombuffer(text, np.uint8)
    comma, point, zero = (bits.where(octets, character) for character in ",.0")
    digit = bits.bits_of(octets - np.uint8(ord("0")) < 10)
    first, fraction = bits.after(comma), bits.after(point)
    first[0] |= np.uint64(1)
    wrong = (first | fraction) & (comma | point) | bits.after(first & zero) & digit
    while fraction.any():
        fraction = bits.after(fraction & digit)
        wrong |= fraction & point
    known = bits.count(comma | point | digit) + np.count_nonzero(octets == _FOUR_ZEROS[0])
    if known < len(text):
        past = first
        for character in "N/A":
            past = bits.after(past & bits.where(octets, character))
        known += 3 * bits.count(past & comma)
    return bool(known == len(text) and text.endswith(b",") and not wrong.any())


def _check(text: bytes) -> None:
    if text.translate(None, b"0123456789+-.,eEN/A\t\r") or _LONG_EXPONENT.search(text.replace(b"E", b"e")):
        raise ValueError("a figure is no number, or may not fit a double")
    _CHECK_JSON(b"[%b0]" % text.replace(b"N/A", b"null"))


def places(sizes: Ints) -> tuple[Ints, Cuts]:
    """Given how many characters each kernel has: its `figures` if they began in row 0, and where the rows end."""
    ends = np.cumsum(sizes)
    starts = ends - sizes
    numbers = starts // _ROW
    lasts = np.flatnonzero(np.diff(numbers, append=-1))
    return starts * _SIZES + sizes - 1, dict(zip(numbers[lasts].tolist(), ends[lasts].tolist(), strict=True))


def moved(figures: Ints, first_row: int) -> Ints:
    return figures + first_row * _ROW * _SIZES


def rows(packed: bytes, cuts: Cuts, first_row: int) -> Records:
    """The rows of `figure_row` that those places point into, once moved."""
    return [{"seq": first_row + row, "figures": packed[row * _ROW // 2 : (end + 1) // 2]} for row, end in cuts.items()]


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
