"""Lifts the numbers that differ from event to event out of JSON text, with column operations.

What is left of an event, its template, repeats thousands of times in a real trace and is parsed once. A lifted
number becomes `0` and blanks, and its key's first letter becomes MARK, so the text stays the same JSON otherwise.
Anything unusual (a sign, an exponent, too many digits) is left in place for the template's parser.
"""

import numpy as np
from numpy.typing import NDArray

from profdb.db.columns import Ints
from profdb.ingest.reader.chrome.digits import Words, each_byte, numbers_at, words_of

MARK = 0x7F

TIME_KEYS = ("ts", "dur")
ID_KEYS = {
    "id": "id",
    "correlation": "correlation",
    "correlation_id": "correlation",
    "External id": "external_id",
    "external id": "external_id",
    "Ev Idx": "event_index",
    "Profiler Event Index": "event_index",
    "Sequence number": "sequence_number",
    "Python id": "python_id",
    "Python parent id": "python_parent_id",
}

_U = np.uint64
_KEYS = [f'"{key}"'.encode() for key in (*TIME_KEYS, *ID_KEYS)]
_KEY_LENGTHS = np.array([len(key) for key in _KEYS])
_KEY_ENDINGS = np.zeros(1 << 16, bool)
_KEY_ENDINGS[[int.from_bytes(key[-3:-1], "little") for key in _KEYS]] = True
_ENDS_NUMBER = np.zeros(256, bool)
_ENDS_NUMBER[list(b",} \t\r\n")] = True
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def lift(text: bytearray, time_power: int) -> Ints:
    """Blank the numbers out and return them in text order, times multiplied by 10**time_power and rounded.

    The text must have PADDING at either end.
    """
    octets = np.frombuffer(text, np.uint8)
    words = words_of(text)
    colons, keys = _find_keys(octets, words)
    is_time = keys < len(TIME_KEYS)
    starts = colons + 1
    starts += octets[starts] == ord(" ")
    quoted = octets[starts] == ord('"')
    starts += quoted

    values, ends, good = numbers_at(octets, words, starts, is_time, time_power)
    good &= np.where(quoted, is_time & (octets[ends] == ord('"')), _ENDS_NUMBER[octets[ends]])
    if not good.all():
        colons, keys, starts, ends, values = colons[good], keys[good], starts[good], ends[good], values[good]

    _blank(words, starts, ends)
    octets[starts] = ord("0")
    octets[colons - _KEY_LENGTHS[keys] + 1] = MARK
    return values


def _find_keys(octets: NDArray[np.uint8], words: Words) -> tuple[Ints, Ints]:
    """The colon after each key that we lift, and which key it is."""
    # Most keys are told from ours by their last two letters. The shifted views spare a subtraction for each colon.
    colons = np.flatnonzero(octets[3:] == ord(":"))
    endings = octets[1:].take(colons).astype(np.uint16) << 8 | octets.take(colons)
    colons = colons.compress(_KEY_ENDINGS.take(endings)) + 3
    before = words[colons - 8]
    keys = np.full(len(colons), -1)
    for number, key in enumerate(_KEYS):
        ending = key[-8:]
        rows = np.flatnonzero(before >> _U(64 - 8 * len(ending)) == int.from_bytes(ending, "little"))
        for first in range(0, len(key) - 8, 8):
            rows = rows[words[colons[rows] - len(key) + first] == int.from_bytes(key[first : first + 8], "little")]
        keys[rows] = number
    found = np.flatnonzero(keys >= 0)
    return colons[found], keys[found]


def _blank(words: Words, starts: Ints, ends: Ints) -> None:
    # A word may reach into the next number, though never the one after it, so neighbours take turns.
    for turn in (slice(0, None, 2), slice(1, None, 2)):
        places, left = starts[turn], (ends - starts)[turn]
        while len(places):
            mask = _LOW_BYTES[np.minimum(left, 8)]
            words[places] = words[places] & ~mask | each_byte(ord(" ")) & mask
            longer = np.flatnonzero(left > 8)
            places, left = places[longer] + 8, left[longer] - 8
