"""Turns a piece of a trace's event list into columns. This is the part that runs in worker processes.

A real trace has a million events and a few thousand kinds of them. So the numbers that differ are lifted out first:

    {"name": "aten::mm", "ts": 1000.5, "dur": 8}      {"name": "aten::mm", "?s": 0, "?ur": 0}   1000500, 8000
    {"name": "aten::mm", "ts": 2000.5, "dur": 9}  →   {"name": "aten::mm", "?s": 0, "?ur": 0}   2000500, 9000
    {"name": "aten::add", "ts": 2010, "dur": 3}       {"name": "aten::add", "?s": 0, "?ur": 0}  2010000, 3000

What is left is a template, in which `?` stands for MARK. Only a new template is parsed, here two of three. It gets a
row of a table: its site, its arguments, and which of its lifted numbers is the start, the duration and so on. The
columns of all events then come from that table and the lifted numbers, with no Python code for each event.
"""

import os
import re
from array import array
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_128_digest

from profdb.db.columns import NULL, Columns, Ints
from profdb.ingest.reader.chrome import events as ev
from profdb.ingest.reader.chrome.digits import PADDING
from profdb.ingest.reader.chrome.events import FIELDS, SiteKey, Template
from profdb.ingest.reader.chrome.numbers import MARK, lift
from profdb.ingest.reader.chrome.pieces import Piece

_REMEMBERED_TEMPLATES = 200_000
_REMEMBERED_BYTES = 32 << 20
_SPLIT = msgspec.json.Decoder(list[msgspec.Raw]).decode
_BLANKS = re.compile(rb'(\x7f[^"]*": ?"?0) +')
_TABLE, _LIFTED, _SITE, _ARGS, _SPECIAL, _MEMORY, _SLOTS = range(7)
_VALUES = _SLOTS + len(FIELDS)
_WIDTH = _VALUES + len(FIELDS)
_COLUMNS = {
    ev.SLICE: ("slice", {"start_ns": "ts", "dur_ns": "dur"} | {name: name for name in (*ev.ARGUMENT_COLUMNS, "step")}),
    ev.INSTANT: ("instant", {"ts_ns": "ts", "event_index": "event_index"}),
    ev.FLOW: ("flow_point", {"ts_ns": "ts", "flow_id": "id"}),
}


@dataclass
class Decoded:
    """A piece's events. Sites and argument sets are numbered by the decoder, which sends each of them once."""

    decoder: int
    fresh: bool
    """The decoder has forgotten its earlier numbers."""
    events: int = 0
    new_sites: list[SiteKey] = field(default_factory=list)
    new_args: list[bytes] = field(default_factory=list)
    batches: dict[str, Columns] = field(default_factory=dict)
    singles: list[tuple[int, Template, list[int]]] = field(default_factory=list)
    """Events that need their own look: position in the piece, template, and the values of FIELDS."""
    memory: list[tuple[int, str, int, int | None]] = field(default_factory=list)
    """The time, the device, and the bytes allocated and reserved."""


class Decoder:
    def __init__(self, time_power: int, part: ev.Part) -> None:
        self._settings = (time_power, part)
        self._forget()

    def _forget(self) -> None:
        self._ids: dict[bytes, int] = {}
        self._rows = array("q")
        self._special: dict[int, Template] = {}
        self._memory: list[tuple[str, int, int | None]] = []
        self._sites: dict[SiteKey, int] = {}
        self._args: dict[bytes, int] = {b"": NULL}
        self._bytes = 0
        self._fresh = True

    def decode(self, text: bytes) -> Decoded | None:
        """None unless the text is whole, valid events, each followed by a comma."""
        end = len(text[-256:].rstrip()) + max(0, len(text) - 256) - 1
        if end < 1 or text[end] != ord(","):
            return None
        blanks = b" " * PADDING
        body = bytearray().join((b"[", blanks, memoryview(text)[:end], blanks, b"]"))
        marked = MARK not in text
        numbers = lift(body, self._settings[0]) if marked else np.zeros(0, np.int64)
        try:
            templates = _SPLIT(body)
        except (msgspec.DecodeError, RecursionError):
            return None
        if len(self._ids) > _REMEMBERED_TEMPLATES or self._bytes > _REMEMBERED_BYTES:
            self._forget()
        self._result = Decoded(os.getpid(), self._fresh, len(templates))
        self._fresh = False

        ids = self._identify(templates, marked=marked)
        lifted = self._table()[ids, _LIFTED]
        firsts = np.cumsum(lifted) - lifted
        irregular = np.flatnonzero(self._table()[ids, _TABLE] == ev.IRREGULAR)
        if len(irregular):
            originals = _SPLIT(b"[" + text[:end] + b"]")
            ids[irregular] = self._identify([originals[row] for row in irregular.tolist()], marked=False)
        self._fill(ids, firsts, np.r_[numbers, NULL])
        return self._result

    def _table(self) -> Ints:
        return np.frombuffer(self._rows, np.int64).reshape(-1, _WIDTH)

    def _identify(self, templates: list[Any], *, marked: bool) -> Ints:
        # Text with a MARK of its own must not be taken for a template that looks the same.
        digests = list(map(xxh3_128_digest, templates)) if marked else [xxh3_128_digest(t, 1) for t in templates]
        known = self._ids
        ids = np.frombuffer(array("q", map(known.get, digests, repeat(-1))), np.int64)
        for row in np.flatnonzero(ids < 0).tolist():
            digest = digests[row]
            if digest not in known:
                # Numbers of different lengths leave different blanks, and the same template otherwise.
                text = b"".join(_BLANKS.split(templates[row])) if marked else bytes(templates[row])
                alike = xxh3_128_digest(text, 2 + marked)
                if alike not in known:
                    known[alike] = self._learn(ev.understand(text, *self._settings, marked=marked))
                known[digest] = known[alike]
            ids[row] = known[digest]
        return ids

    def _learn(self, template: Template) -> int:
        number = len(self._rows) // _WIDTH
        site, args = NULL, NULL
        if template.table in _COLUMNS and template.site:
            site, args = self._site(template.site), self._arg_set(template.args)
        special = template.table in (ev.COUNTER, ev.PAIRED, ev.METADATA) or bool(template.problem or template.flow)
        memory = len(self._memory) if template.table == ev.INSTANT and template.detail else -1
        if memory >= 0:
            self._memory.append(template.detail)
            self._bytes += 200
        if template.table == ev.COUNTER:
            template.detail = [(self._site(key), value) for key, value in template.detail]
        if special:
            self._special[number] = template
            self._bytes += 1000 + len(template.args)
        self._rows.extend(
            (template.table, template.lifted, site, args, special, memory, *template.slots, *template.values)
        )
        return number

    def _site(self, key: SiteKey) -> int:
        if key not in self._sites:
            self._sites[key] = len(self._sites)
            self._result.new_sites.append(key)
            self._bytes += 400 + len(key.name)
        return self._sites[key]

    def _arg_set(self, args: bytes) -> int:
        if args not in self._args:
            self._args[args] = len(self._args) - 1
            self._result.new_args.append(args)
            self._bytes += 100 + len(args)
        return self._args[args]

    def _fill(self, ids: Ints, firsts: Ints, numbers: Ints) -> None:
        table, places = self._table().ravel(), ids * _WIDTH

        def values(name: str, rows: Ints) -> Ints:
            cells = places.take(rows) + FIELDS.index(name)
            slots, written = table.take(cells + _SLOTS), table.take(cells + _VALUES)
            return (
                written
                if slots.max(initial=-1) < 0
                else np.where(slots < 0, written, numbers.take(firsts.take(rows) + slots))
            )

        codes = table.take(places + _TABLE)
        for code, (name, columns) in _COLUMNS.items():
            rows = np.flatnonzero(codes == code)
            if len(rows):
                batch = {"site_id": table.take(places[rows] + _SITE), "arg_set": table.take(places[rows] + _ARGS)}
                batch |= {column: values(source, rows) for column, source in columns.items()}
                self._result.batches[name] = {c: v for c, v in batch.items() if v.max() != NULL}

        figures = table.take(places + _MEMORY)
        rows = np.flatnonzero(figures >= 0)
        timed = zip(values("ts", rows).tolist(), figures[rows].tolist(), strict=True)
        self._result.memory = [(ts_ns, *self._memory[number]) for ts_ns, number in timed]

        rows = np.flatnonzero(table.take(places + _SPECIAL))
        if not len(rows):
            return
        samples: list[tuple[int, int, float]] = []
        fields = np.stack([values(name, rows) for name in FIELDS], axis=1).tolist()
        for row, number, found in zip(rows.tolist(), ids[rows].tolist(), fields, strict=True):
            template = self._special[number]
            if template.table == ev.COUNTER:
                samples += [(found[ev.TS], site, value) for site, value in template.detail]
            if template.table != ev.COUNTER or template.problem:
                self._result.singles.append((row, template, found))
        if samples:
            times, sites, sampled = zip(*samples, strict=True)
            batch = {"ts_ns": np.array(times, np.int64), "site_id": np.array(sites, np.int64)}
            self._result.batches["counter_sample"] = {**batch, "value": np.array(sampled, np.float64)}


_in_worker: dict[tuple[int, ev.Part], Decoder] = {}


def decode_in_worker(settings: tuple[int, ev.Part], piece: Piece) -> Decoded | None:
    """A worker serves one trace, and keeps its decoder from piece to piece."""
    if settings not in _in_worker:
        _in_worker[settings] = Decoder(*settings)
    return _in_worker[settings].decode(piece.read())
