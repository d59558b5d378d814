"""What an event's name, categories and annotations mean: the same as in the Chrome event that they stand for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from profdb.db.columns import NULL
from profdb.ingest.formats.perfetto.schema import STEP_ANNOTATION, signed, text
from profdb.ingest.formats.perfetto.sequences import Generation
from profdb.ingest.reader import Recording
from profdb.ingest.reader.chrome import events as ev
from profdb.ingest.reader.chrome.numbers import ID_KEYS
from profdb.ingest.reader.recording import storable_json

LIFTED = (*ev.ARGUMENT_COLUMNS, "step")
"""The arguments that are ids. They differ among like events, and each has a column."""
_PLACES = {name: LIFTED.index(column) for name, column in ID_KEYS.items() if column in LIFTED}
_PLACES |= {STEP_ANNOTATION: LIFTED.index("step"), "corr_id": LIFTED.index("correlation")}
_PLACES_OF_INSTANTS = {name: place for name, place in _PLACES.items() if LIFTED[place] == "event_index"}
_REMEMBERED_BYTES = 32 << 20
_NESTED_DICT, _NESTED_ARRAY = 1, 2


class Templates:
    def __init__(self, recording: Recording, arguments: IO[bytes]) -> None:
        self.keys: list[ev.SiteKey] = []
        self._problems, self._arguments = recording.problems, arguments
        self._key_numbers: dict[ev.SiteKey, int] = {}
        self._known: dict[tuple[Generation, str, bytes], tuple[int, ...]] = {}
        self._bytes = 0

    def of(self, event: Any, generation: Generation, phase: str) -> Sequence[int]:
        """Its site without a track, where its arguments are kept, and its ids. Raises ValueError for a bad event."""
        ids = self._take_ids(event, generation, phase) if event.debug_annotations else None
        template = (generation, phase, event.SerializeToString())
        if (found := self._known.get(template)) is None:
            if self._bytes > _REMEMBERED_BYTES:
                self._known, self._bytes = {}, 0
            self._bytes += 400 + len(template[2])
            try:
                found = self._known[template] = self._learn(self._event(event, generation) | {"ph": phase})
            except RecursionError:
                raise ValueError("it is nested too deep") from None
        if not ids:
            return found
        with_ids = list(found)
        for place, value in ids.items():
            with_ids[place - len(LIFTED)] = value
        return with_ids

    def _take_ids(self, event: Any, generation: Generation, phase: str) -> dict[int, int]:
        """Remove them from the event. Returns them by their place in `LIFTED`."""
        places = _PLACES if phase in "BX" else _PLACES_OF_INSTANTS if phase in "iIn" else {}
        interned = generation.interned["debug_annotation_names"]
        annotations, ids = event.debug_annotations, dict[int, int]()
        names = [interned.get(iid, "") if (iid := a.name_iid) else a.name.decode("latin-1") for a in annotations[:]]
        for number in reversed([number for number, name in enumerate(names) if name in places]):
            annotation, name = annotations[number], names[number]
            if (which := annotation.WhichOneof("value")) in ("int_value", "uint_value"):
                value = getattr(annotation, which)
                # Of two values for one id, the other stays an argument.
                if NULL < value < -NULL and ids.setdefault(places[name], value) == value:
                    del annotations[number]
        return ids

    def arguments(self, place: int) -> bytes:
        """Once all events are read."""
        if place == NULL:
            return b""
        self._arguments.seek(place)
        return self._arguments.readline()[:-1]

    def _learn(self, event: dict[str, Any]) -> tuple[int, ...]:
        template = ev.understand(storable_json(event), 0, None, marked=False)
        if not template.site:
            raise ValueError(template.problem and template.problem[1])
        if self._key_numbers.setdefault(template.site, len(self.keys)) == len(self.keys):
            self.keys.append(template.site)
        place = self._arguments.tell() if template.args else NULL
        self._arguments.write(template.args and template.args + b"\n")
        return self._key_numbers[template.site], place, *template.values[-len(LIFTED) :]

    def _event(self, event: Any, generation: Generation) -> dict[str, Any]:
        categories = [_interned(generation, "event_categories", iid) for iid in event.category_iids]
        categories += [text(category, self._problems) for category in event.categories]
        args = self._entries(event.debug_annotations, generation)
        return {
            "name": self._name(event, generation, "event_names"),
            "cat": ",".join(categories) if categories else None,
            "ts": 0,
            "profdb": args.pop("profdb") if isinstance(args.get("profdb"), dict) else None,
            "args": args,
        }

    def _name(self, message: Any, generation: Generation, table: str) -> str:
        return (
            _interned(generation, table, message.name_iid) if message.name_iid else text(message.name, self._problems)
        )

    def _entries(self, annotations: Any, generation: Generation) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for annotation in annotations:
            name = self._name(annotation, generation, "debug_annotation_names")
            entry = {name: self._value(annotation, generation)}
            entries |= ev.merged(entries, entry, "earlier") if name in entries else entry
        return entries

    def _value(self, annotation: Any, generation: Generation) -> Any:
        which = annotation.WhichOneof("value")
        if which is None and annotation.dict_entries:
            return self._entries(annotation.dict_entries, generation)
        if which is None:
            return [self._value(item, generation) for item in annotation.array_values] or None
        value = getattr(annotation, which)
        if which == "string_value_iid":
            return _interned(generation, "debug_annotation_string_values", value)
        if which == "legacy_json_value":
            return ev.parse_json(value)[0]
        if which == "nested_value":
            return self._nested(value)
        return hex(value) if which == "pointer_value" else self._plain(value)

    def _nested(self, nested: Any) -> Any:
        if nested.nested_type == _NESTED_DICT:
            return dict(zip(map(self._plain, nested.dict_keys), map(self._nested, nested.dict_values), strict=True))
        if nested.nested_type == _NESTED_ARRAY:
            return list(map(self._nested, nested.array_values))
        return (which := nested.WhichOneof("value")) and self._plain(getattr(nested, which))

    def _plain(self, value: Any) -> Any:
        return text(value, self._problems) if isinstance(value, bytes) else value


def _interned(generation: Generation, table: str, iid: int) -> str:
    try:
        return generation.interned[table][signed(iid)]
    except KeyError:
        raise ValueError(f"it uses the id {iid} of {table}, which no packet before it defines") from None


@contextmanager
def open_templates(recording: Recording) -> Iterator[Templates]:
    with (recording.folder / "arguments").open("w+b") as arguments:
        yield Templates(recording, arguments)
