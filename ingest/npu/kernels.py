"""`kernel_details.csv` and msprof's `op_summary_*.csv`: one row to a kernel, with its shapes and counters."""

import math
import re
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice

import numpy as np

from profdb.db.columns import NULL, Columns, Records, length, numbered
from profdb.db.errors import InputError
from profdb.db.figures import MOST_FIGURES, Cuts, moved, pack, rows
from profdb.ingest.chrome.pieces import Piece
from profdb.ingest.files import InputFile
from profdb.ingest.npu.rows import Kernels, Layout, Shared, cells_of, pieces, split_piece, with_figures
from profdb.ingest.recording import Recording, Site
from profdb.ingest.text import Row, Table, column_name
from profdb.ingest.values import MISSING, is_cut
from profdb.ingest.workers import mapped

_ALIASES = {
    "op_name": "name",
    "op_type": "type",
    "task_type": "accelerator_core",
    "task_start_time": "start_time",
    "task_duration": "duration",
    "step": "step_id",
}
_IS_FIGURE = re.compile(r"task_id|.*(_time|_ratio|_rate|_cycles|_bw|_fops|utilization|_hit|_miss|_allocate|_exe_ratio)")
_TITLES = (
    *("Model ID", "Task ID", "Stream ID", "Infer ID", "Context ID", "Model Name", "Device_id"),
    *("OP State", "Accelerator Core", "Task Type", "Block Dim", "Mix Block Dim", "HF32 Eligible"),
    *("Wait Time", "Task Wait Time"),
    *(f"{side} {what}" for side in ("Input", "Output") for what in ("Shapes", "Data Types", "Formats")),
)
_SPELLINGS = {column_name(title)[0]: title for title in _TITLES}
_ROWS_PER_BATCH = 50_000


def kernel_batches(file: InputFile, recording: Recording) -> Iterator[Columns]:
    table = Table(file, recording.problems, ["name", "start_time", "duration"], _ALIASES)
    header = table.header
    if not header.headings:
        return
    if not (header.units.get("start_time") and header.units.get("duration")):
        raise InputError(f"{file.path}, line {table.header_line}: the start or the duration has no unit, such as (us).")
    try:
        layout = _layout(table)
    except ValueError as error:
        raise InputError(f"{file.path}, line {table.header_line}: {error}.") from None
    describer = _Describer(recording, table, layout)
    for kernels in chain(_quickly(table, layout, recording), _carefully(table, layout, recording)):
        yield describer.batch(kernels)


def _layout(table: Table) -> Layout:
    header = table.header
    own = [header.places.get(name) for name in ("step_id", "start_time", "duration")]
    others = [place for place in range(len(header.headings)) if place not in own]
    names = [column_name(heading)[0] for heading in header.headings]
    figures = [place for place in others if _IS_FIGURE.fullmatch(names[place])]
    del figures[MOST_FIGURES:]
    return Layout(
        width=len(header.headings),
        name=header.places["name"],
        step=own[0],
        start=header.places["start_time"],
        duration=header.places["duration"],
        powers=(header.power("start_time", "us"), header.power("duration", "us")),
        figures=figures,
        shared=[place for place in others if place not in figures],
        cores=[name[:3] if name.startswith(("aic", "aiv")) else "" for name in names],
    )


def _spelling(heading: str) -> str:
    """A heading as the vendor writes it, so that a counter has one name however the table was saved."""
    name, unit = column_name(heading)
    if name not in _SPELLINGS and not _IS_FIGURE.fullmatch(name):
        return heading
    return _SPELLINGS.get(name, name) + (f"({unit.replace('gb/s', 'GB/s')})" if unit else "")


def _quickly(table: Table, layout: Layout, recording: Recording) -> Iterator[Kernels]:
    """By column operations, as far as the file is just as the profiler writes it. The table is left at the rest."""
    if table.header_line != 1 or table.header.separator != "," or table.file.compressed:
        return
    parts, taken = list(pieces(table.file.location)), 0
    split = partial(split_piece, layout, recording.folder)
    with closing(mapped(split, parts, recording.jobs if len(parts) > 2 else 1)) as results:
        for kernels in results:
            if kernels is None or _looks_rounded(kernels):
                table.skip(taken)
                return
            taken += length(kernels.columns)
            recording.advance(table.file.size // len(parts))
            yield kernels
    if taken:
        table.close()


def _looks_rounded(kernels: Kernels) -> bool:
    """A spreadsheet keeps 15 digits, which of epoch microseconds leaves tens."""
    starts = kernels.columns["start_ns"]
    return len(starts) > 3 and bool(starts[0] % 10_000 == 0 and starts.min() > 10**18 and not (starts % 10_000).any())


def _carefully(table: Table, layout: Layout, recording: Recording) -> Iterator[Kernels]:
    names = {place: name for name, place in table.header.places.items()}

    def figure(row: Row, name: str | None) -> bytes:
        value = None if name is None else row.real(name)
        if value is not None and math.isinf(value):
            cause = f"{name} is infinite, or too large for a double. It is kept as NULL."
            recording.problems.add("infinite_counter", cause, place=f"line {table.line}", path=table.file.path)
        return b"%r," % value if value is not None and math.isfinite(value) else b"N/A,"

    def parse(row: Row) -> tuple[tuple[str, ...], int, int, int, bytes]:
        if is_cut(row.text("start_time") or ""):
            raise InputError(
                f"{table.file.path}, line {table.line}: a spreadsheet has cut the start times to "
                f"{row.text('start_time')}, "
                "so the kernels cannot be placed. Use the profiler's own file."
            )
        row.name("name")
        start, dur = (row.needed(name, row.ns(name, "us")) for name in ("start_time", "duration"))
        step = row.integer("step_id")
        figures = b"".join(figure(row, names.get(place)) for place in layout.figures)
        return tuple(row.cells[place] for place in layout.shared), NULL if step is None else step, start, dur, figures

    parsed = table.parse(parse)
    while found := list(islice(parsed, _ROWS_PER_BATCH)):
        shared, steps, starts, durs, figures = zip(*found, strict=True)
        distinct, which = numbered(shared)
        columns = {"shared": which, "step": steps, "start_ns": starts, "dur_ns": durs}
        kernels = with_figures(
            distinct,
            {name: np.array(values, np.int64) for name, values in columns.items()},
            pack(b"".join(figures), from_doubles=True),
            np.array(list(map(len, figures)), np.int64),
            recording.folder,
        )
        if _looks_rounded(kernels):
            cause = "a spreadsheet rounded the start times to 10 µs. Durations are whole; overlap and idle are not."
            recording.problems.add("rounded_times", cause, count=len(found), path=table.file.path)
        yield kernels


def _figure_rows(packed: Piece, cuts: Cuts, first_row: int) -> Records:
    return rows(packed.read(), cuts, first_row)


class _Describer:
    """Turns the cells that kernels share into sites and argument sets, and stores the figures of each."""

    def __init__(self, recording: Recording, table: Table, layout: Layout) -> None:
        self._recording = recording
        header = table.header
        names = {place: name for name, place in header.places.items()}
        self._shared = [(names.get(place), _spelling(header.headings[place])) for place in layout.shared]
        self._known: dict[Shared, tuple[int, int]] = {}
        self._sites: dict[tuple[object, ...], int] = {}
        self._has_figures = bool(layout.figures)
        figure_names = [_spelling(header.headings[place]) for place in layout.figures]
        if recording.figure_names and recording.figure_names != figure_names:
            raise InputError(f"{table.file.path}, line 1: its counters differ from those of the table before it.")
        if not recording.figure_names:
            recording.figure_names = figure_names
            for name in figure_names:
                recording.add("figure_name", name=name)

    def batch(self, kernels: Kernels) -> Columns:
        recording, batch = self._recording, dict(kernels.columns)
        if len(self._known) > 200_000:
            self._known.clear()
        described = [self._known.get(c) or self._known.setdefault(c, self._describe(c)) for c in kernels.shared]
        sites, args = np.array(described, np.int64).T
        which, figures = batch.pop("shared"), batch.pop("figures")
        batch |= {"site_id": sites[which], "arg_set": args[which]}
        if self._has_figures:
            first_row = recording.figure_rows
            recording.output.append(("figure_row", partial(_figure_rows, kernels.packed, kernels.cuts, first_row)))
            batch["figures"], recording.figure_rows = moved(figures, first_row), first_row + max(kernels.cuts) + 1
        return batch

    def _describe(self, shared: Shared) -> tuple[int, int]:
        values = [cell.strip().strip('"') for cell in cells_of(shared)]
        given = [(*names, v) for names, v in zip(self._shared, values, strict=True) if v and v.lower() not in MISSING]
        row = {name: value for name, _, value in given}
        communicates = row.get("accelerator_core", "").upper() in ("HCCL", "COMMUNICATION")
        stream, device = row.get("stream_id", "HCCL" if communicates else "?"), row.get("device_id")
        key = (device, stream, row.get("name"), row.get("type"), row.get("input_shapes"), communicates)
        if key not in self._sites:
            recording = self._recording
            device = device or recording.facts.device
            track = recording.track(f"NPU {device or ''}".strip(), stream, thread=f"Stream {stream}", device=device)
            role = "communication" if communicates else "compute"
            site = Site(
                track, "kernel", row.get("name", ""), "kernel", row.get("type"), row.get("input_shapes"), role=role
            )
            self._sites[key] = recording.site(site)
        args = {heading: value for name, heading, value in given if name not in ("name", "type")}
        return self._sites[key], self._recording.arg_set(args)
