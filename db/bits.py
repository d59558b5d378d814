"""Places in a text as one bit for each byte, so that a rule about neighbours is checked for 64 bytes at a time."""

import numpy as np
from numpy.typing import NDArray

from profdb.db.columns import Mask

Octets = NDArray[np.uint8]
Bits = NDArray[np.uint64]
_ONE, _LAST = np.uint64(1), np.uint64(63)


def bits_of(mask: Mask) -> Bits:
    """There is room for one place past the end."""
    packed = np.packbits(mask, bitorder="little")
    return np.concatenate([packed, np.zeros(8 - len(packed) % 8, np.uint8)]).view("<u8")


def where(octets: Octets, character: str) -> Bits:
    return bits_of(octets == ord(character))


def after(bits: Bits) -> Bits:
    """The places that follow these."""
    moved = bits << _ONE
    moved[1:] |= bits[:-1] >> _LAST
    return moved


def after_odd(bits: Bits) -> Bits:
    """The places up to which there is an odd number of these: a running XOR."""
    odd = bits.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        odd ^= odd << np.uint64(shift)
    odd[1:] ^= np.bitwise_xor.accumulate(np.uint64(0) - (odd[:-1] >> _LAST))
    return odd


def count(bits: Bits) -> int:
    return int(np.bitwise_count(bits).sum())


def mask_of(bits: Bits) -> Mask:
    return np.unpackbits(bits.view(np.uint8), bitorder="little").view(bool)
