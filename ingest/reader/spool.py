"""Temporary storage on disk, which is what keeps memory flat."""

import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, length, take

T = TypeVar("T")


class _Pickler(pickle.Pickler):
    """An unpickled array would get a copy of its dtype, and `np.add.at` takes twenty times as long with such a one."""

    dispatch_table = {type(np.dtype(np.int64)): lambda dtype: (np.dtype, (dtype.str,))}  # noqa: RUF012


class Spool(Generic[T]):
    """A list of items in a file of our own temporary folder. It can be sent to another process."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets: list[int] = []
        self.on_append: Callable[[int], None] | None = None
        """Is told each new item's offset, once another process can read it there."""

    def __len__(self) -> int:
        return len(self._offsets)

    def append(self, item: T) -> None:
        with self._path.open("ab") as stream:
            self._offsets.append(stream.tell())
            _Pickler(stream, protocol=5).dump(item)
        if self.on_append:
            self.on_append(self._offsets[-1])

    def __getitem__(self, place: int) -> T:
        return self.read_at(self._offsets[place])

    def read_at(self, offset: int) -> T:
        with self._path.open("rb") as stream:
            stream.seek(offset)
            item: T = pickle.load(stream)
            return item

    def __iter__(self) -> Iterator[T]:
        return (self[place] for place in range(len(self)))

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
        self._offsets = []


class Lookup:
    """Finds rows by an integer key, among sorted runs on disk.

    Profilers count their ids up, so a batch of keys falls into one or two runs however long the trace is.
    """

    def __init__(self, path: Path, *values: str) -> None:
        self._runs: Spool[Columns] = Spool(path)
        self._ranges: list[tuple[int, int]] = []
        self._values = values

    def __bool__(self) -> bool:
        return bool(self._ranges)

    def add(self, keys: Ints, **values: Ints) -> None:
        """Add rows. With a `position` column they must come in its order."""
        if len(keys):
            run = take({"key": keys, **values}, np.argsort(keys, kind="stable"))
            self._runs.append(run)
            self._ranges.append((int(run["key"][0]), int(run["key"][-1])))

    def find(self, keys: Ints, before: Ints | None = None) -> Columns:
        """The values for each key, and `found`. Of equal keys, the last whose `position` is not past `before`."""
        result: Columns = {name: np.full(len(keys), NULL) for name in self._values}
        result["found"] = np.zeros(len(keys), bool)
        for place, (lowest, highest) in enumerate(self._ranges):
            asking = np.flatnonzero((keys >= lowest) & (keys <= highest))
            if not len(asking):
                continue
            run = self._runs[place]
            rows = np.searchsorted(run["key"], keys[asking])
            hit = run["key"][rows] == keys[asking]
            asking, rows = asking[hit], rows[hit]
            if before is not None:
                rows = _last_before(run, rows, before[asking])
                better = ~result["found"][asking] | (run["position"][rows] <= before[asking])
                asking, rows = asking[better], rows[better]
            result["found"][asking] = True
            for name in self._values:
                result[name][asking] = run[name][rows]
        return result


def _last_before(run: Columns, firsts: Ints, before: Ints) -> Ints:
    repeats = np.r_[False, run["key"][1:] == run["key"][:-1]]
    if not repeats.any():
        return firsts
    group = np.maximum.accumulate(np.where(repeats, 0, np.arange(length(run))))
    latest = np.searchsorted(group << 32 | run["position"], firsts << 32 | before, "right") - 1
    return np.maximum(latest, firsts)
