"""What a reader writes into: the same few kinds of record, whatever the format."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from profdb.db.columns import NULL, Batch, Columns, Ints, length
from profdb.db.errors import InputError
from profdb.db.limits import COUNTERS_PER_ROW
from profdb.db.names import is_storable, storable
from profdb.ingest.files.limits import TIME_NS
from profdb.ingest.reader.options import Options
from profdb.ingest.reader.problems import Problems
from profdb.ingest.reader.spool import Spool

Row = dict[str, Any]


_BUFFERED_ROWS = 20_000
_REMEMBERED_ARG_SETS = 300_000


@dataclass(slots=True)
class Track:
    pid: str
    tid: str
    process: str
    thread: str
    device: str | None = None


@dataclass(slots=True)
class Site:
    """What many events share. A reader may fill it in later, as when a trace's metadata comes last."""

    track: int
    kind: str
    name: str
    category: str | None = None
    op_type: str | None = None
    shapes: str | None = None
    phase: str | None = None
    role: str | None = None
    """Where the kind and the name do not tell it."""
    op_info: str | None = None
    hwts_stream_id: int | None = None
    hwts_task_id: int | None = None
    marks_step: bool = False
    step: int | None = None
    """The number of the step that it marks; None numbers the steps in order."""
    dropped: bool = False
    """Its slices repeat others and are left out."""
    probe: bool = False
    """Its flow points, or its slices, stand for a launch at a moment on a thread. Such slices are in no view."""
    summed: bool = True
    """False where another source has this operator's totals."""


@dataclass(slots=True)
class Step:
    start_ns: int | None
    dur_ns: int | None
    iteration_interval_ns: int | None = None
    fp_and_bp_ns: int | None = None
    tail_ns: int | None = None
    partial: bool = False
    origin: str = "mark"
    phase: str | None = None
    """`prefill` or `decode`, in a server's step."""


STEP_TIMES = ("start_ns", "dur_ns", "iteration_interval_ns", "fp_and_bp_ns", "tail_ns")


@dataclass
class Facts:
    """What a source says about itself."""

    rank: int | None = None
    host: str | None = None
    device: str | None = None
    device_model: str | None = None
    world_size: int | None = None
    cycle_khz: int | None = None
    started_ns: int | None = None
    """Since the epoch, where the events' own times are not."""
    start_ns: int | None = None
    end_ns: int | None = None
    slices: int = 0
    counted_steps: int = 0
    basis: str = "capture"
    """What its counted steps are: `step`, `decode`, `prefill`, the whole `capture`, or a `graph capture`."""
    own_names: str | None = None
    """Stands for the user's patterns that gave one of its slices a role."""
    timed_as_version: int | None = None
    """The oldest version of the reader that gives this source the same times; by default only the present one."""
    trains: bool = False
    """It may hold a backward pass."""
    replays_graphs: bool = False


class Recording:
    SAMPLE_EVERY = 512

    def __init__(self, path: str, folder: Path, options: Options, jobs: int = 1) -> None:
        self.folder = folder
        self.options = options
        self.jobs = jobs
        """How many processes the reader may use."""
        self.advance: Callable[[int], None] = lambda count: None
        """Tells the progress bar that so many more bytes of the files are read."""
        self.problems = Problems(path)
        self.facts = Facts()
        self.settings: dict[str, str] = {}
        self.settings_only = False
        """The settings are what the source is for, so it is not empty without rows."""
        self.tracks: list[Track] = []
        self.sites: list[Site] = []
        self.steps: dict[int, Step] = {}
        self.owns_steps = True
        """False where another source stores the steps, and this one only sorts its slices into them."""
        self.shares_steps = False
        """Other sources hold the other steps of its capture, so a warm-up step need not stand in for them."""
        self.only_step: int | None = None
        """The step of every slice, where a file holds one."""
        self.totals: dict[int, Row] = {}
        """Figures of `op_stat` by site, from files that have no single calls."""
        self.stored_sites: list[int] = []
        """For a rebuild: the sites that stored rows point to."""
        self.time_offset_ns = 0
        """Added to the times of all events."""
        self.empty_reason = "it holds no profile data"
        self.output: Spool[Batch] = Spool(folder / "output")
        self.events: dict[str, Spool[Columns]] = {
            name: Spool(folder / name) for name in ("slice", "single_slice", "instant", "counter_sample", "flow_point")
        }
        self.start_samples: list[Ints] = []
        """One start time for every so many slices, from which the sort sizes its buckets."""
        self._sample_phase = 0
        self._track_ids: dict[tuple[str, str], int] = {}
        self._arg_set_ids: dict[int, int] = {}
        self._arg_sets = 0
        self._counter_ids: dict[str, int] = {}
        self._counter_rows = 0
        self._rows: dict[str, list[Row]] = {}
        self._singles: dict[str, list[dict[str, Any]]] = {}

    def track(self, pid: object, tid: object, process: str = "", thread: str = "", device: str | None = None) -> int:
        key = (str(pid), str(tid))
        if key not in self._track_ids:
            self._track_ids[key] = len(self.tracks)
            self.tracks.append(Track(*key, process or key[0], thread or key[1], device))
        return self._track_ids[key]

    def site(self, site: Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def arg_set(self, args: Mapping[str, Any] | bytes) -> int:
        """The id of a set of arguments. Bytes must be JSON that both databases take."""
        if not args:
            return NULL
        text = args if isinstance(args, bytes) else storable_json(args)
        digest = xxhash.xxh3_128_intdigest(text)
        found = self._arg_set_ids.get(digest)
        if found is None:
            # Past this many, a set may be stored a second time, which costs space and no exactness.
            if len(self._arg_set_ids) >= _REMEMBERED_ARG_SETS:
                self._arg_set_ids.clear()
            found = self._arg_set_ids[digest] = self._arg_sets
            self._arg_sets += 1
            self._buffer("arg_set", {"args": text.decode()})
        return found

    def add_events(self, table: str, batch: Columns) -> None:
        """Add slices, instants, counter samples or flow points, in the columns of their table."""
        if length(batch):
            self.events[table].append(batch)
        if "start_ns" in batch:
            self.start_samples.append(batch["start_ns"][self._sample_phase :: self.SAMPLE_EVERY].copy())
            self._sample_phase = (self._sample_phase - length(batch)) % self.SAMPLE_EVERY

    def add_event(self, table: str, **values: float | None) -> None:
        """Add one of them, for formats that are read record by record."""
        for name in ("start_ns", "dur_ns", "ts_ns"):
            if abs(values.get(name) or 0) > TIME_NS:
                self.problems.add("bad_event", f"the time {values[name]} ns is out of range.")
                return
        waiting = self._singles.setdefault(table, [])
        waiting.append(values)
        if len(waiting) >= _BUFFERED_ROWS:
            self._flush_events(table)

    def add_counters(self, names: Sequence[str], values: NDArray[np.float64]) -> Ints:
        """Add kernels' counters, a row of `values` for each kernel. Returns the kernels' column `counter_row`."""
        for name in names:
            if name not in self._counter_ids:
                self._counter_ids[name] = len(self._counter_ids)
                self.add("counter_name", name=name)
        rows = np.arange(self._counter_rows, self._counter_rows + len(values))
        self._counter_rows += len(values)
        blocks: dict[int, Columns] = {}
        for name, of_counter in zip(names, values.T, strict=True):
            block, place = divmod(self._counter_ids[name], COUNTERS_PER_ROW)
            batch = blocks.setdefault(block, {"counter_row": rows, "measured": np.zeros(len(rows), np.int64)})
            batch["measured"] |= 1 << place
            batch[f"value_{place}"] = np.ascontiguousarray(of_counter)
        for block, batch in blocks.items():
            first = np.full(len(rows), block * COUNTERS_PER_ROW)
            self.output.append(("kernel_counters", batch | {"first_counter": first}))
        return rows

    def add(self, table: str, /, **row: Any) -> None:
        """Add a row to one of the detail tables."""
        self._buffer(table, {name: self._checked(name, value) for name, value in row.items()})

    def add_many(self, table: str, columns: Mapping[str, Sequence[Any]]) -> None:
        """The same for many rows, as a list for each column."""
        checked = []
        for name, values in columns.items():
            if {*map(type, values)} == {int}:
                self._checked(name, max(values, key=abs))
                checked.append(values)
            else:
                checked.append(
                    list(map({value: self._checked(name, value) for value in {*values}}.__getitem__, values))
                )
        self.output.append((table, [dict(zip(columns, row, strict=True)) for row in zip(*checked, strict=True)]))

    def _checked(self, name: str, value: Any) -> Any:
        if isinstance(value, str) and not is_storable(value):
            self.problems.add("repaired_text")
            return storable(value)
        if isinstance(value, int) and not NULL < value < -NULL:
            raise InputError(f"{self.problems.path}: {name} is {value}, which is out of range.")
        return None if isinstance(value, float) and not math.isfinite(value) else value

    def flush(self) -> None:
        for table in list(self._singles):
            self._flush_events(table)
        for table in list(self._rows):
            self.output.append((table, self._rows.pop(table)))

    @property
    def is_empty(self) -> bool:
        """Whether nothing was added. Call `flush` first."""
        own_steps = self.owns_steps and self.steps
        return not (self.output or own_steps or self.totals or self.settings_only or any(self.events.values()))

    def _buffer(self, table: str, row: Row) -> None:
        waiting = self._rows.setdefault(table, [])
        waiting.append(row)
        if len(waiting) >= _BUFFERED_ROWS:
            self.output.append((table, self._rows.pop(table)))

    def _flush_events(self, table: str) -> None:
        rows = self._singles.pop(table)
        batch: Columns = {}
        for name in dict.fromkeys(name for row in rows for name in row):
            values = [row.get(name) for row in rows]
            if name == "value":
                batch[name] = np.array(values, np.float64)
            else:
                batch[name] = np.array([NULL if value is None else value for value in values], np.int64)
        # Kept apart from batches, so that the order of equal slices does not depend on where batches were cut.
        self.add_events("single_slice" if table == "slice" else table, batch)


_ENCODER = msgspec.json.Encoder(decimal_format="number")


def storable_json(value: Any) -> bytes:
    """JSON that PostgreSQL's jsonb takes: no NUL, no half surrogate, and NaN as a string."""
    try:
        text = _ENCODER.encode(value)
        if b"\\u0000" not in text and b"null" not in text:
            return text
    except UnicodeEncodeError:
        pass
    return _ENCODER.encode(_cleaned(value))


def _cleaned(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, Mapping):
        return {storable(str(key)): _cleaned(item) for key, item in value.items()}
    return [_cleaned(item) for item in value] if isinstance(value, list | tuple) else value
