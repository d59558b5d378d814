"""`kernel_details.csv` and msprof's `op_summary_*.csv`: one row to a kernel, with its shapes and counters."""

import math
import re
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from operator import itemgetter

import msgspec
import numpy as np

from profdb.db.columns import NULL, Columns, Ints
from profdb.db.errors import InputError
from profdb.ingest.files import InputFile
from profdb.ingest.reader.recording import Recording, Site
from profdb.ingest.reader.text import Row, Table, column_name
from profdb.ingest.reader.values import MISSING, is_cut

_ALIASES = {
    "op_name": "name",
    "op_type": "type",
    "task_type": "accelerator_core",
    "task_start_time": "start_time",
    "task_duration": "duration",
    "step": "step_id",
}
_IS_COUNTER = re.compile(
    r"task_id|.*(_time|_ratio|_rate|_cycles|_bw|_fops|utilization|_hit|_miss|_allocate|_exe_ratio)"
)
_TITLES = (
    *("Model ID", "Task ID", "Stream ID", "Infer ID", "Context ID", "Model Name", "Device_id"),
    *("OP State", "Accelerator Core", "Task Type", "Block Dim", "Mix Block Dim", "HF32 Eligible"),
    *("Wait Time", "Task Wait Time"),
    *(f"{side} {what}" for side in ("Input", "Output") for what in ("Shapes", "Data Types", "Formats")),
)
_SPELLINGS = {column_name(title)[0]: title for title in _TITLES}
_decode_numbers = msgspec.json.Decoder(list[float], strict=False).decode
_ROWS_PER_BATCH = 20_000
_COLUMNS = ("site_id", "arg_set", "step", "start_ns", "dur_ns")


def kernel_batches(file: InputFile, recording: Recording) -> Iterator[Columns]:
    table = Table(file, recording.problems, ["name", "start_time", "duration"], _ALIASES)
    header = table.header
    if not header.headings:
        return
    if not (header.units.get("start_time") and header.units.get("duration")):
        raise InputError(f"{file.path}, line {table.header_line}: the start or the duration has no unit, such as (us).")
    try:
        header.power("start_time", "us"), header.power("duration", "us")
    except ValueError as error:
        raise InputError(f"{file.path}, line {table.header_line}: {error}.") from None
    kernels = _Kernels(table, recording)
    parsed = table.parse(kernels.parse, is_total=_sums_others)
    while found := list(islice(parsed, _ROWS_PER_BATCH)):
        numbers, counters = zip(*found, strict=True)
        batch = dict(zip(_COLUMNS, np.array(numbers, np.int64).T.copy(), strict=True))
        if _look_rounded(batch["start_ns"]):
            cause = "a spreadsheet rounded the start times to 10 µs. Durations are whole; overlap and idle are not."
            recording.problems.add("rounded_times", cause, count=len(found), path=file.path)
        if kernels.counter_names:
            values = np.frombuffer(b"".join(counters)).reshape(len(found), -1)
            batch["counter_row"] = recording.add_counters(kernels.counter_names, values)
        yield batch


def _sums_others(row: Row) -> bool:
    """A kernel may be called Total too, but it has a type, and a start that is a time."""
    try:
        return row.ns("start_time", "us") is None or ("type" in row.header.places and not row.text("type"))
    except ValueError:
        return True


def _look_rounded(starts: Ints) -> bool:
    """A spreadsheet keeps 15 digits, which of epoch microseconds leaves tens."""
    return len(starts) > 3 and bool(starts.min() > 10**18 and not (starts % 10_000).any())


def _spelling(heading: str) -> str:
    """A heading as the vendor writes it, so that a counter has one name however the table was saved."""
    name, unit = column_name(heading)
    if name not in _SPELLINGS and not _IS_COUNTER.fullmatch(name):
        return heading
    return _SPELLINGS.get(name, name) + (f"({unit.replace('gb/s', 'GB/s')})" if unit else "")


def _picker(places: list[int]) -> Callable[[list[str]], tuple[str, ...]]:
    return itemgetter(*places) if len(places) > 1 else lambda cells: tuple(cells[place] for place in places)


class _Kernels:
    """Turns a row into a site, an argument set, times and counters."""

    def __init__(self, table: Table, recording: Recording) -> None:
        self._table = table
        self._recording = recording
        header = table.header
        self._names = {place: name for name, place in header.places.items()}
        own = [header.places.get(name) for name in ("step_id", "start_time", "duration")]
        others = [place for place in range(len(header.headings)) if place not in own]
        self._counters = [place for place in others if _IS_COUNTER.fullmatch(self._names.get(place, ""))]
        self._shared = [place for place in others if place not in self._counters]
        self._shared_cells, self._counter_cells = _picker(self._shared), _picker(self._counters)
        self._headings = [_spelling(heading) for heading in header.headings]
        self.counter_names = [self._headings[place] for place in self._counters]
        self._pack = struct.Struct(f"{len(self._counters)}d").pack
        self._sites: dict[tuple[object, ...], int] = {}
        self._described = lru_cache(200_000)(self._describe)

    def parse(self, row: Row) -> tuple[tuple[int, ...], bytes]:
        try:
            start = row.ns("start_time", "us")
        except ValueError:
            if is_cut(start_text := row.text("start_time") or ""):
                raise InputError(
                    f"{self._table.file.path}, line {self._table.line}: a spreadsheet has cut the start times to "
                    f"{start_text}, so the kernels cannot be placed. Use the profiler's own file."
                ) from None
            raise
        row.name("name")
        times = row.needed("start_time", start), row.needed("duration", row.ns("duration", "us"))
        step, counters = row.integer("step_id"), self._values(row)
        return (*self._described(self._shared_cells(row.cells)), NULL if step is None else step, *times), counters

    def _values(self, row: Row) -> bytes:
        """The counters as doubles. Plain numbers are read as one JSON list, which is four times as quick."""
        cells = ",".join(self._counter_cells(row.cells))
        # Beside semicolons a point may separate thousands, which `Row.real` looks out for.
        if row.header.separator != ";" and '"' not in cells:
            try:
                return self._pack(*_decode_numbers(f"[{cells}]".replace("N/A", '"nan"')))
            except (msgspec.DecodeError, struct.error):
                pass
        return self._pack(*(self._value(row, self._names[place]) for place in self._counters))

    def _value(self, row: Row, name: str) -> float:
        value = row.real(name)
        if value is not None and math.isinf(value):
            cause, table = f"{name} is infinite, or too large for a double. It is kept as NULL.", self._table
            self._recording.problems.add("infinite_counter", cause, place=f"line {table.line}", path=table.file.path)
        return math.nan if value is None or math.isinf(value) else value

    def _describe(self, shared: tuple[str, ...]) -> tuple[int, int]:
        cells = zip(self._shared, (cell.strip().strip('"') for cell in shared), strict=True)
        given = {place: cell for place, cell in cells if cell and cell.lower() not in MISSING}
        row = {self._names.get(place): cell for place, cell in given.items()}
        communicates = row.get("accelerator_core", "").upper() in ("HCCL", "COMMUNICATION")
        stream, device = row.get("stream_id", "HCCL" if communicates else "?"), row.get("device_id")
        key = (device, stream, row.get("name"), row.get("type"), row.get("input_shapes"), communicates)
        if key not in self._sites:
            recording = self._recording
            device = device or recording.facts.device
            track = recording.track(f"NPU {device or ''}".strip(), stream, thread=f"Stream {stream}", device=device)
            role = "communication" if communicates else None
            site = Site(
                track, "kernel", row.get("name", ""), "kernel", row.get("type"), row.get("input_shapes"), role=role
            )
            self._sites[key] = recording.site(site)
        args = {self._headings[p]: cell for p, cell in given.items() if self._names.get(p) not in ("name", "type")}
        return self._sites[key], self._recording.arg_set(args)
