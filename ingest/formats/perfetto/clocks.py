"""The clocks of a trace, and how far apart its snapshots say they are."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from profdb.db.columns import NULL, Ints
from profdb.ingest.files.limits import TIME_NS

UNSTATED, _REALTIME, _BOOTTIME = 0, 1, 6
_OF_A_SEQUENCE = range(64, 128)


@dataclass
class _Clock:
    unit_ns: int = 1
    last: int | None = None
    """The latest reading, if timestamps count on from it."""


class Clocks:
    """Clocks go by numbers of our own, since a sequence's ids mean a new clock after each of its snapshots."""

    def __init__(self) -> None:
        self._clocks: list[_Clock] = []
        self._global: dict[int, int] = {}
        self._links: dict[int, dict[int, int]] = defaultdict(dict)
        """What to add to the second clock's time for the first one's."""
        self._primary = _BOOTTIME
        self._used: dict[int, None] = {}

    def new(self, unit_ns: int = 1, last: int | None = None) -> int:
        self._clocks.append(_Clock(unit_ns, last))
        return len(self._clocks) - 1

    def by_id(self, clock_id: int) -> int:
        if clock_id not in self._global:
            self._global[clock_id] = self.new()
        return self._global[clock_id]

    def in_microseconds(self, last: int | None) -> int:
        """The clock of the old timestamps that stand inside events."""
        number = self.new(1000, last)
        self._link(self.by_id(UNSTATED), number, 0)
        return number

    def snapshot(self, message: Any) -> dict[int, int]:
        """Returns the sequence's own clocks by their ids."""
        self._primary = message.primary_trace_clock or self._primary
        own, readings = {}, []
        for reading in sorted(message.clocks, key=lambda reading: reading.clock_id != self._primary):
            unit_ns = min(reading.unit_multiplier_ns or 1, TIME_NS)
            if reading.timestamp * unit_ns > TIME_NS:
                continue
            if reading.clock_id in _OF_A_SEQUENCE:
                number = own[reading.clock_id] = self.new(last=reading.timestamp if reading.is_incremental else None)
            else:
                number = self.by_id(reading.clock_id)
            self._clocks[number].unit_ns = unit_ns
            readings.append((number, reading.timestamp * unit_ns))
        for number, ns in readings[1:]:
            self._link(readings[0][0], number, readings[0][1] - ns)
        return own

    def nanoseconds(self, number: int, stamp: int) -> int:
        """The next timestamp of a clock as a time on it. NULL if it is out of range."""
        clock = self._clocks[number]
        if clock.last is not None:
            stamp = clock.last = clock.last + stamp
        ns = stamp * clock.unit_ns
        return ns if -TIME_NS <= ns <= TIME_NS else NULL

    def note_use(self, clocks: Ints) -> None:
        self._used |= dict.fromkeys(np.unique(clocks).tolist())

    def offsets(self) -> Ints:
        """By clock: what turns its times into the trace's, by their first common snapshot. NULL without one."""
        self._link(self.by_id(self._primary), self.by_id(UNSTATED), 0)
        found = self._reached_from(self.by_id(self._primary))
        if self._used and found.keys().isdisjoint(self._used):
            own = {self._global.get(clock_id) for clock_id in _OF_A_SEQUENCE}
            found = next((self._reached_from(clock) for clock in self._used if clock not in own), {})
        return np.array([ns if abs(ns := found.get(n, NULL)) <= TIME_NS else NULL for n in range(len(self._clocks))])

    def epoch_ns(self, offsets: Ints) -> int | None:
        """What turns the trace's times into the calendar's."""
        offset = offsets[self._global[_REALTIME]] if _REALTIME in self._global else NULL
        return None if offset == NULL else -int(offset)

    def _link(self, first: int, second: int, ns: int) -> None:
        self._links[first].setdefault(second, ns)
        self._links[second].setdefault(first, -ns)

    def _reached_from(self, root: int) -> dict[int, int]:
        found, pending = {root: 0}, [root]
        for clock in pending:
            for other, ns in self._links[clock].items():
                if other not in found:
                    found[other] = found[clock] + ns
                    pending.append(other)
        return found
