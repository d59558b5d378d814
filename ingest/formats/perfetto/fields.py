"""The fields of many protobuf messages at once, as columns. A trace has millions, too many to parse one by one."""

from collections.abc import Iterable

import numpy as np

from profdb.db.columns import NULL, Ints, Mask
from profdb.ingest.reader.wire import BYTES, FIXED32, FIXED64, VARINT

_PADDING = bytes(32)
_FIXED_SIZES = np.zeros(8, np.int64)
_FIXED_SIZES[[FIXED64, FIXED32]] = 8, 4
_IS_WIRE_TYPE = np.isin(np.arange(8), (VARINT, FIXED64, BYTES, FIXED32))
_NUMBERS = 256


class Data:
    def __init__(self, content: bytes) -> None:
        self.content = content + _PADDING
        self.octets = np.frombuffer(self.content, np.uint8)
        self.words = np.ndarray(len(self.content) - 7, "<i8", self.content, strides=(1,))
        """The eight bytes from each place on."""

    def varints(self, places: Ints) -> tuple[Ints, Ints]:
        """The number at each place, wrapped to signed, and where it ends."""
        values, ends = self.octets.take(places).astype(np.int64), places + 1
        rows = np.flatnonzero(values > 0x7F)
        if len(rows):
            words = self.words[places[rows]]
            stops = ~words & np.int64(-0x7F7F7F7F7F7F7F80)
            kept = stops ^ (stops - 1)
            words &= kept & 0x7F7F7F7F7F7F7F7F
            words = words & 0x007F007F007F007F | (words & 0x7F007F007F007F00) >> 1
            words = words & 0x00003FFF00003FFF | (words & 0x3FFF00003FFF0000) >> 2
            values[rows] = words & 0x0FFFFFFF | (words & 0x0FFFFFFF00000000) >> 4
            ends[rows] += np.bitwise_count(kept.view(np.uint64)) // 8 - 1
            rows = rows[stops == 0]
            for shift in (56, 63):
                octets = self.octets.take(ends[rows]).astype(np.int64)
                values[rows] |= (octets & 0x7F) << shift
                ends[rows] += 1
                rows = rows[octets > 0x7F]
        return values, ends

    def equals(self, starts: Ints, ends: Ints, text: bytes) -> Ints:
        """The rows whose bytes are this text."""
        rows = np.flatnonzero(ends - starts == len(text))
        for at in range(0, len(text), 8):
            part = text[at : at + 8]
            mask = int.from_bytes(b"\xff" * len(part), "little", signed=len(part) == 8)
            rows = rows[self.words[starts[rows] + at] & mask == int.from_bytes(part, "little")]
        return rows


class Fields:
    """A row for each field of the messages between `starts` and `ends`. One message's fields keep their order."""

    def __init__(self, data: Data, starts: Ints, ends: Ints) -> None:
        self.data, self.starts, self.ends = data, starts, ends
        self.broken: Mask = np.zeros(len(starts), bool)
        """By message."""
        owners = np.flatnonzero(starts < ends)
        at, limits, found = starts[owners], ends[owners], []
        while True:
            keys, bodies = data.varints(at)
            values, stops = data.varints(bodies)
            wires = keys & 7
            stops += np.where(wires == BYTES, values, 0)
            if len(fixed := np.flatnonzero(wires & 1)):
                values[fixed], stops[fixed] = data.words[bodies[fixed]], bodies[fixed] + _FIXED_SIZES[wires[fixed]]
            bad = (stops > limits) | (keys < 8) | ~_IS_WIRE_TYPE[wires] | ((wires == BYTES) & ((values | stops) < 0))
            found.append((owners, keys, values, at, stops))
            if bad.any():
                self.broken[owners[bad]] = True
                found[-1] = owners[~bad], keys[~bad], values[~bad], at[~bad], stops[~bad]
            more = np.flatnonzero((stops < limits) & ~bad)
            if not len(more):
                break
            owners, at, limits = owners[more], stops[more], limits[more]
        self.owner, keys, self.value, self.start, self.end = map(np.concatenate, zip(*found, strict=True))
        self._keys = np.minimum(keys, _NUMBERS * 8 - 1).astype(np.int16)
        self._counts = np.bincount(self._keys, minlength=_NUMBERS * 8)

    def rows(self, number: int, wire: int = VARINT) -> Ints:
        key = number << 3 | wire
        return np.flatnonzero(self._keys == key) if self._counts[key] else np.zeros(0, np.int64)

    def rows_of(self, numbers: Iterable[int], *, invert: bool = False) -> Ints:
        """In any wire type."""
        wanted = np.repeat(np.isin(np.arange(_NUMBERS), list(numbers), invert=invert), 8)
        return np.flatnonzero(wanted.take(self._keys)) if self._counts[wanted].any() else np.zeros(0, np.int64)

    def having(self, numbers: Iterable[int]) -> Ints:
        """The messages with one of these fields, in order."""
        return np.unique(self.owner[self.rows_of(numbers)])

    def column(self, number: int, default: int | Ints = NULL) -> Ints:
        """Each message's value of a varint field."""
        values, rows = np.full(len(self.starts), default), self.rows(number)
        values[self.owner[rows]] = self.value[rows]
        return values

    def spans(self, rows: Ints) -> tuple[Ints, Ints]:
        """Where the contents of these length-delimited fields start and end."""
        return self.end[rows] - self.value[rows], self.end[rows]

    def last_rows(self, number: int) -> tuple[Ints, Ints]:
        """The messages with this length-delimited field, in order, and its row in each."""
        places, rows = np.full(len(self.starts), -1), self.rows(number, BYTES)
        places[self.owner[rows]] = rows
        owners = np.flatnonzero(places >= 0)
        return owners, places[owners]

    def message(self, owner: int) -> bytes:
        return self.data.content[self.starts[owner] : self.ends[owner]]

    def joined(self, rows: Ints) -> tuple[Ints, list[bytes]]:
        """The messages with some of these fields, and each of them with those fields alone."""
        edges = np.zeros(len(self.data.octets), np.int8)
        edges[self.start[rows]] = 1
        edges[self.end[rows]] -= 1
        content = self.data.octets[np.cumsum(edges, dtype=np.int8).view(bool)].tobytes()
        sizes = np.bincount(self.owner[rows], self.end[rows] - self.start[rows]).astype(np.int64)
        owners = np.flatnonzero(sizes)
        ends = np.cumsum(sizes[owners]).tolist()
        return owners, [content[start:end] for start, end in zip([0, *ends], ends, strict=False)]
