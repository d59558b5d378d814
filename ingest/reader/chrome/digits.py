"""Decimal numbers at many places of a text at once, eight digits to a machine word."""

import numpy as np
from numpy.typing import NDArray

from profdb.db.columns import Ints, Mask
from profdb.ingest.files.limits import TIME_NS

PADDING = 64
"""Bytes that must follow the last number, since the text is read a word at a time."""

Words = NDArray[np.uint64]
_U = np.uint64
_POWERS = 10 ** np.arange(9, dtype=np.uint64)


def words_of(text: bytearray) -> Words:
    """The word that starts at each byte."""
    return np.ndarray(len(text) - 7, "<u8", text, strides=(1,))


def each_byte(value: int) -> np.uint64:
    return _U(value * 0x0101010101010101)


def numbers_at(
    octets: NDArray[np.uint8], words: Words, starts: Ints, is_time: Mask | np.bool_, power: int
) -> tuple[Ints, Ints, Mask]:
    """The values, where they end, and which are plain numbers in range.

    A time may have a fraction, and is multiplied by 10**power and rounded.
    """
    no_zero_first = octets.take(starts) != ord("0")
    values, digits = _digits(words, starts)
    good = (digits > 0) & (digits < 20) & ((digits == 1) | no_zero_first)
    good &= values <= np.where(is_time, _U(TIME_NS // 10**power - 1), _U(2**63 - 1))
    values *= np.where(is_time, _U(10**power), _U(1))
    ends = starts + digits
    if (decimals := _rows(is_time & (octets.take(ends) == ord(".")))) is not None:
        first_eight, count = _eight_digits(words[ends[decimals] + 1])
        unit = _POWERS[8 - power]
        values[decimals] += (first_eight * _POWERS.take(8 - count) + unit // _U(2)) // unit
        if (longer := _rows(count == 8)) is not None:
            count[longer] = _digits(words, ends[decimals][longer] + 1)[1]
        ends[decimals] += count + (count > 0)
    return values.view(np.int64), ends, good


def _rows(mask: Mask) -> Ints | slice | None:
    """An index for these rows, or None if there are none. A slice spares the copying."""
    count = np.count_nonzero(mask)
    return None if not count else slice(None) if count == len(mask) else np.flatnonzero(mask)


def _eight_digits(words: Words) -> tuple[Words, Ints]:
    """The value and the count of the digits with which each word starts. The words are overwritten."""
    words ^= each_byte(ord("0"))
    others = ((words + each_byte(0x76)) | words) & each_byte(0x80)
    count = (np.bitwise_count((others - _U(1)) & ~others) >> 3).astype(np.uint64)
    words <<= _U(64) - (count << _U(3))
    for width, kept in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0xFFFFFFFF)):
        # Each group of digits gets its left neighbour, times a power of ten, added to it.
        words *= _U(10**width << 8 * width | 1)
        words >>= _U(8 * width)
        words &= _U(kept)
    return words, count.view(np.int64)


def _digits(words: Words, starts: Ints) -> tuple[Words, Ints]:
    """The same for up to 24 digits. Past 19 the value is meaningless."""
    values, digits = _eight_digits(words[starts])
    for offset in (8, 16):
        if (longer := _rows(digits == offset)) is None:
            break
        more, count = _eight_digits(words[starts[longer] + offset])
        values[longer] = values[longer] * _POWERS.take(count) + more
        digits[longer] += count
    return values, digits
