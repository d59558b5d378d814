"""Decimal numbers at many places of a text at once, eight digits to a machine word."""

import numpy as np
from numpy.typing import NDArray

from profdb.db.columns import Ints, Mask
from profdb.ingest.limits import TIME_NS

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
    octets: NDArray[np.uint8], words: Words, starts: Ints, is_time: Mask, power: int
) -> tuple[Ints, Ints, Mask]:
    """The values, where they end, and which are plain numbers in range.

    A time may have a fraction, and is multiplied by 10**power and rounded.
    """
    values, digits = _digits(words, starts)
    good = (digits > 0) & (digits < 20) & ((digits == 1) | (octets[starts] != ord("0")))
    good &= values <= np.where(is_time, _U(TIME_NS // 10**power - 1), _U(2**63 - 1))
    values *= np.where(is_time, _U(10**power), _U(1))
    ends = starts + digits
    decimals = np.flatnonzero(is_time & (octets[ends] == ord(".")))
    if len(decimals):
        first_eight, count = _eight_digits(words[ends[decimals] + 1])
        unit = _POWERS[8 - power]
        values[decimals] += (first_eight * _POWERS[8 - count] + unit // _U(2)) // unit
        if len(longer := np.flatnonzero(count == 8)):
            count[longer] = _digits(words, ends[decimals[longer]] + 1)[1]
        ends[decimals] += np.where(count > 0, count + 1, 0)
    return values.view(np.int64), ends, good


def _eight_digits(words: Words) -> tuple[Words, Ints]:
    """The value and the count of the digits with which each word starts."""
    words = words ^ each_byte(ord("0"))
    others = ((words + each_byte(0x76)) | words) & each_byte(0x80)
    count = np.bitwise_count((others - _U(1)) & ~others) >> 3
    words <<= (64 - 8 * count).astype(np.uint64)
    words = (words * _U(10) + (words >> _U(8))) & _U(0x00FF00FF00FF00FF)
    words = (words * _U(100) + (words >> _U(16))) & _U(0x0000FFFF0000FFFF)
    return (words * _U(10000) + (words >> _U(32))) & _U(0xFFFFFFFF), count.astype(np.int64)


def _digits(words: Words, starts: Ints) -> tuple[Words, Ints]:
    """The same for up to 24 digits. Past 19 the value is meaningless."""
    values, digits = _eight_digits(words[starts])
    for offset in (8, 16):
        longer = np.flatnonzero(digits == offset)
        if not len(longer):
            break
        more, count = _eight_digits(words[starts[longer] + offset])
        values[longer] = values[longer] * _POWERS[count] + more
        digits[longer] += count
    return values, digits
