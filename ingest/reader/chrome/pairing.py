"""Pairs begins with ends by their times, wherever in the file they stand."""

import heapq
from collections.abc import Iterator
from itertools import chain
from typing import Any

from profdb.ingest.reader.chrome import events as ev
from profdb.ingest.reader.chrome.events import Template
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.spool import Spool

Event = tuple[Template, list[int]]
_EVENTS_PER_RUN = 100_000
_EVENTS_PER_CHUNK = 1000


def _time(event: Event) -> int:
    return event[1][ev.TS]


class Pairing:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._waiting: list[Event] = []
        self._runs: list[Spool[list[Event]]] = []

    def add(self, template: Template, values: list[int]) -> None:
        self._waiting.append((template, values))
        if len(self._waiting) >= _EVENTS_PER_RUN:
            self._waiting.sort(key=_time)
            self._runs.append(Spool(self._recording.folder / f"pairs-{len(self._runs)}"))
            for first in range(0, len(self._waiting), _EVENTS_PER_CHUNK):
                self._runs[-1].append(self._waiting[first : first + _EVENTS_PER_CHUNK])
            self._waiting = []

    def pairs(self) -> Iterator[tuple[Event, Event | None]]:
        """Each begin with its end, if it has one. Events of one time keep their order in the file."""
        runs = [*map(chain.from_iterable, self._runs), iter(sorted(self._waiting, key=_time))]
        begun: dict[tuple[Any, ...], list[Event]] = {}
        for event in heapq.merge(*runs, key=_time):
            template, values = event
            site = template.site
            assert site
            on_thread = site.phase in "BE"
            key = (site.pid, site.tid) if on_thread else (site.category, template.scope, values[ev.ID], site.name)
            if site.phase in "BbS":
                begun.setdefault(key, []).append(event)
            elif key in begun:
                yield begun[key].pop(), event
                if not begun[key]:
                    del begun[key]
            else:
                self._recording.problems.add("unmatched_end")
        yield from ((event, None) for stack in begun.values() for event in stack)
        for run in self._runs:
            run.clear()
