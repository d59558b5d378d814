"""What one trace event means. Its lifted numbers are not looked at, so the answer holds for its whole template."""

import json
import re
from dataclasses import dataclass
from decimal import Decimal, DecimalException
from typing import Any, NamedTuple

import msgspec
import xxhash

from profdb.db.columns import NULL
from profdb.ingest.files.limits import NESTING
from profdb.ingest.reader.chrome.numbers import ID_KEYS, MARK, TIME_KEYS
from profdb.ingest.reader.recording import storable_json
from profdb.ingest.reader.values import json_integer, scaled

ARGUMENT_COLUMNS = ("correlation", "external_id", "event_index", "sequence_number", "python_id", "python_parent_id")
FIELDS = (*TIME_KEYS, "id", *ARGUMENT_COLUMNS, "step")
"""The numbers of an event. Each is either lifted or written in the template."""
TS, DUR, ID = range(3)
STEP = len(FIELDS) - 1
MEMORY = "[memory]"

IGNORED, SLICE, INSTANT, FLOW, COUNTER, PAIRED, METADATA, IRREGULAR = range(8)
_TABLES = {"X": SLICE, "C": COUNTER, "M": METADATA} | dict.fromkeys("iInTp", INSTANT)
_TABLES |= dict.fromkeys("stf", FLOW) | dict.fromkeys("BEbeSF", PAIRED)

_ARGUMENT_FIELDS = {key: FIELDS.index(column) for key, column in ID_KEYS.items() if key != "id"}
_MARKED_FIELDS = {chr(MARK) + key[1:]: f for key, f in ({"ts": TS, "dur": DUR, "id": ID} | _ARGUMENT_FIELDS).items()}
_MARKED_KEY = re.compile(rb'"(\x7f[^"]*)"')
_ALL_ARGUMENTS = frozenset(_ARGUMENT_FIELDS.values())
_COLUMNS_OF = {"X": _ALL_ARGUMENTS, "B": _ALL_ARGUMENTS} | {ph: {FIELDS.index("event_index")} for ph in "iIn"}
_HAS_ID = frozenset("stfbeSF")
_DRAWING_HINTS = ("s", "bp", "cname")
_NO_SLOTS = (-1,) * len(FIELDS)


class SiteKey(NamedTuple):
    phase: str
    pid: str
    tid: str
    category: str | None
    name: str
    shapes: str | None = None
    op_type: str | None = None
    full_name: str | None = None
    exported: tuple[str | None, ...] | None = None
    """The kind, role and device that profdb's own export wrote."""
    step: int | None = None
    """XProf's `step_num`."""


Part = int | tuple[str, str] | None
"""Which events of a file to read: all, one exported source's, or one rank's by its `pid` label or its `rank`."""


@dataclass(slots=True)
class Template:
    table: int = IGNORED
    lifted: int = 0
    """How many numbers were lifted out of it."""
    slots: tuple[int, ...] = _NO_SLOTS
    """For each of FIELDS, which of those it is, or -1."""
    values: tuple[int, ...] = (NULL,) * len(FIELDS)
    """For each of FIELDS, its value if that stands in the template."""
    site: SiteKey | None = None
    args: bytes = b""
    detail: Any = None
    """A counter's series, a metadata event's arguments, or a memory event's figures."""
    scope: str | None = None
    """Of an async event's id."""
    flow: tuple[SiteKey, int] | None = None
    """The site and the id of the flow point that a slice's `bind_id` stands for."""
    problem: tuple[str, str] | None = None


def _decimal(text: str) -> Decimal | str:
    # PostgreSQL's numeric refuses huge exponents.
    try:
        number = Decimal(text)
    except DecimalException:
        return text
    return number if len(text) < 400 and abs(number.adjusted()) < 400 else text


_DECODER = msgspec.json.Decoder(float_hook=_decimal)


def parse_json(text: bytes) -> tuple[Any, bool]:
    """The value with exact decimals, and whether its text had to be mended."""
    try:
        return _DECODER.decode(text), b"\\u0000" in text
    except (UnicodeDecodeError, msgspec.DecodeError):
        return json.loads(text.decode(errors="replace"), parse_float=_decimal), True


def understand(text: bytes, time_power: int, part: Part, *, marked: bool) -> Template:
    keys = _MARKED_KEY.findall(text) if marked else ()
    try:
        event, mended = parse_json(text)
        if not isinstance(event, dict):
            raise ValueError("it is not an object")
        if len(text) > 2 * NESTING and text.count(b"[") + text.count(b"{") > NESTING and _depth(event) > NESTING:
            raise RecursionError
        template = _template(event, [key.decode() for key in keys], time_power, part)
    except (ValueError, RecursionError) as error:
        if keys:
            return Template(IRREGULAR, len(keys))
        cause = str(error) if isinstance(error, ValueError) else f"it is nested more than {NESTING} deep"
        return Template(problem=("bad_event", f"{cause}: {excerpt(text)}"))
    if mended and not template.problem:
        template.problem = ("repaired_text", "")
    template.lifted = len(keys)
    return template


def _template(event: dict[str, Any], keys: list[str], time_power: int, part: Part) -> Template:
    """Raises ValueError for a bad event, and for a lifted number that was not the event's own."""
    phase = event.pop("ph", None)
    table = _TABLES.get(phase, IGNORED) if isinstance(phase, str) else IGNORED
    if table == IGNORED:
        # Gaudi writes `reference` entries without a phase, and TensorFlow ends its list with {}.
        expected = phase is None and event.get("name", "reference") == "reference"
        return Template(problem=None if expected else ("unknown_event", f"the phase {phase!r:.20} is not stored."))
    args = event.pop("args", None)
    args = args if isinstance(args, dict) else {} if args is None else {"args": args}
    ours = event.pop("profdb", None)
    ours = ours if isinstance(ours, dict) else {}
    if part is not None and not _is_in(part, event, args, ours, is_metadata=table == METADATA):
        return Template()

    columns = _COLUMNS_OF.get(phase, ())
    slots, values = list(_NO_SLOTS), [NULL] * len(FIELDS)
    for slot, key in enumerate(keys):
        field = _MARKED_FIELDS.get(key, STEP)
        belongs = field in columns or field < ID or (field == ID and phase in _HAS_ID)
        if not belongs or slots[field] >= 0 or (event if field <= ID else args).pop(key, None) is None:
            raise ValueError("misplaced number")
        slots[field] = slot
    for key in sorted(args.keys() & _ARGUMENT_FIELDS.keys()):
        field = _ARGUMENT_FIELDS[key]
        if slots[field] >= 0:
            raise ValueError("repeated number")
        if field in columns and values[field] == NULL and (number := json_integer(args[key])) is not None:
            values[field] = number
            del args[key]
    for field, key in enumerate(TIME_KEYS):
        if (time := event.pop(key, None)) is not None and table != METADATA:
            if isinstance(time, bool) or not isinstance(time, int | str | Decimal):
                raise ValueError(f"{key} is not a number")
            values[field] = scaled(time, time_power)
    if table != METADATA and slots[TS] < 0 and values[TS] == NULL:
        raise ValueError("it has no ts")
    if (step := json_integer(ours.get("step"))) is not None:
        values[STEP] = step
    if phase in _HAS_ID and slots[ID] < 0:
        values[ID] = _take_id(event)

    site = _site(phase, event, args, ours)
    template = Template(table, 0, tuple(slots), tuple(values), site, scope=_text(event.get("scope")))
    if "bind_id" in event and phase in "XB" and (event.get("flow_in") or event.get("flow_out")):
        way = "f" if not event.get("flow_out") else "t" if event.get("flow_in") else "s"
        # The two ends need agree in nothing but the id.
        template.flow = SiteKey(way, site.pid, site.tid, "bind_id", site.name), _number_for(event["bind_id"])[0]
    if table == COUNTER:
        name = f"{site.name}[{id_text(event['id'])}]" if "id" in event else site.name
        template.detail, template.problem = _series(site, name, args, exported=bool(ours))
    elif table == METADATA:
        template.detail = args
    else:
        for key in _DRAWING_HINTS:
            event.pop(key, None)
        template.args = storable_json(merged(event, args, "event")) if event or args else b""
        if site.name == MEMORY and table == INSTANT:
            template.detail = memory_figures(args)
    return template


def _is_in(part: Part, event: dict[str, Any], args: dict[str, Any], ours: dict[str, Any], *, is_metadata: bool) -> bool:
    """A label is taken off the process id."""
    if not isinstance(part, tuple):
        return json_integer(ours.get("source")) == part
    if part[0] == "rank":
        return is_metadata or id_text(args.get("rank")) == part[1]
    label, _, event["pid"] = id_text(event.get("pid")).partition(" ")
    return label == part[1]


def merged(first: dict[str, Any], second: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Both sets of keys. Where they disagree, the first one's value stays under `prefix.key`."""
    both = first | second
    for key in sorted(first.keys() & second.keys()):
        if first[key] != second[key]:
            spare = f"{prefix}.{key}"
            while spare in both:
                spare = f"{prefix}.{spare}"
            both[spare] = first[key]
    return both


def memory_figures(args: dict[str, Any]) -> tuple[str, int, int | None] | None:
    """A memory event's device, and the bytes allocated and reserved there."""
    allocated = json_integer(args.get("Total Allocated"))
    if allocated is None:
        return None
    device = "cpu" if id_text(args.get("Device Type")) in ("", "0") else id_text(args.get("Device Id"))
    return device, allocated, json_integer(args.get("Total Reserved"))


def _site(phase: str, event: dict[str, Any], args: dict[str, Any], ours: dict[str, Any]) -> SiteKey:
    category, name = event.pop("cat", None), event.pop("name", None)
    plain = (
        phase,
        id_text(event.pop("pid", None)),
        id_text(event.pop("tid", None)),
        _text(category),
        _text(name) or "",
    )
    if phase not in "XB":
        return SiteKey(*plain)
    dims = args.get("Input Dims")
    shapes = storable_json(dims).decode() if dims and isinstance(dims, list) and any(dims) else None
    if ours:
        exported = tuple(_text(ours.get(key)) for key in ("kind", "role", "device"))
        return SiteKey(*plain, shapes, _text(ours.get("op_type")), None, exported)
    from_mindspore = "fullname" in args or "op_full_name" in args
    op_type = args.get("type") if from_mindspore else args.get("Task Type") or args.get("hlo_category")
    op_type = args.get("op_name") if category == "Node" else op_type
    step = json_integer(args.get("step_num"))
    return SiteKey(*plain, shapes, _text(op_type), _text(args.get("fullname")), step=step)


def _take_id(event: dict[str, Any]) -> int:
    """The text of an id that is no integer stays with the arguments."""
    given = event.pop("id", None)
    if given is None and "id2" in event:
        given = event.pop("id2")
        if isinstance(given, dict):
            local = f"{id_text(event.get('pid'))}:{id_text(given.get('local'))}"
            given = local if "local" in given else given.get("global", given)
    number, is_hash = _number_for(given)
    if is_hash and given is not None:
        event["id"] = given
    return number


def _number_for(given: Any) -> tuple[int, bool]:
    """An id as an integer, and whether that is a hash."""
    is_hex = isinstance(given, str) and re.fullmatch(r"0x[0-9a-fA-F]{1,16}", given)
    if (number := json_integer(int(given, 16) if is_hex else given)) is not None:
        return number, False
    return -1 - (xxhash.xxh3_64_intdigest(str(given).encode(errors="replace")) >> 2), True


def _series(
    site: SiteKey, name: str, args: dict[str, Any], *, exported: bool
) -> tuple[list[tuple[SiteKey, float]], tuple[str, str] | None]:
    series, problem = [], None
    for key, value in args.items():
        try:
            number = float("nan") if value is None else float(value)
        except (TypeError, ValueError, OverflowError):
            problem = ("unknown_event", f"the series {key!r:.60} of the counter {name!r:.60} is not a number.")
            continue
        series.append((site._replace(name=name if exported else f"{name}.{key}"), number))
    return series, problem


def id_text(value: Any) -> str:
    """The id of a process, thread or device, which is the same when saved as `7.0`."""
    number = None if isinstance(value, str) else json_integer(value)
    return "" if value is None else str(value if number is None else number)


def _text(value: Any) -> str | None:
    return None if value is None else value if isinstance(value, str) else storable_json(value).decode()


def _depth(value: Any) -> int:
    level, depth = [value], 0
    while level := [v for v in level if isinstance(v, dict | list)]:
        level = [item for v in level for item in (v.values() if isinstance(v, dict) else v)]
        depth += 1
    return depth


def excerpt(text: bytes) -> str:
    return " ".join(text[:300].decode(errors="replace").split())[:100]
