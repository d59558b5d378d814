"""Sums by code path: over the capture, by phase and step, and their means and deviations over the steady steps."""

import re
from collections.abc import Iterator

import numpy as np
import xxhash

from profdb.db.columns import NULL, Columns, Ints, Mask, concatenate, length, take
from profdb.ingest.reader.groups import Sums, summed
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.spool import Spool
from profdb.ingest.rollup import tensors
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.chains import Chain
from profdb.ingest.rollup.paths import Paths
from profdb.ingest.rollup.steps import Steps, Verdicts

PARTS = (None, "prefill", "decode")
"""A server's two sorts of step are summed apart. A key is a path in a part."""
PHASES = ("other", "forward", "backward", "recompute", "optimizer", "input", "prefill", "decode")
FIGURES = ("calls", "host_ns", "device_ns", "elements")
_HANDS_OVER = re.compile(r"^<built-in method run_backward ")


class Gathering:
    """Takes the buckets, before it is known which steps are steady."""

    def __init__(self, recording: Recording, catalog: Catalog, paths: Paths, steps: Steps) -> None:
        self._catalog, self._frames, self._places = catalog, paths.frames, len(steps.steps) + 1
        self._parts: Spool[Columns] = Spool(recording.folder / "paths")
        self._first_places: list[int] = []
        in_paths = catalog.nested | (paths.frames.of_site >= 0)
        # A thread with nothing but Python's frames, such as a progress bar's, waits all the time.
        working = np.unique(catalog.track[in_paths & ~catalog.function])
        self._wanted = in_paths & ~catalog.probe & (np.isin(catalog.track, working) | (not len(working)))
        # With a device, the backward pass has a thread of its own, and its caller only waits.
        self._on_host = ~catalog.on_device & ~(catalog.named(_HANDS_OVER) & catalog.has_launches)

    def add(self, slices: Columns) -> None:
        rows = np.flatnonzero(self._wanted[slices["site_id"]] & (slices["dur_ns"] != NULL))
        sites, paths = slices["site_id"][rows], slices["path"][rows]
        is_call = (self._frames.of_site[sites] >= 0) & (paths != slices["parent_path"][rows]) & (paths > 0)
        part = {
            "place": slices["step_place"][rows] % self._places,
            "path": paths,
            "chain": slices["chain"][rows],
            "calls": (is_call | self._frames.is_function[sites]).astype(np.int64),
            "links": slices["is_link"][rows].astype(np.int64),
            "host_ns": slices["self_ns"][rows] * self._on_host[sites],
            "device_ns": slices["dur_ns"][rows] * self._catalog.on_device[sites],
        }
        if len(rows):
            self._parts.append(summed(part, "place", "path", "chain"))
            self._first_places.append(int(part["place"].min()))

    def whole_steps(self) -> Iterator[Columns]:
        """The sums in batches that keep each step whole."""
        later = np.minimum.accumulate([*self._first_places, self._places][::-1])[::-1][1:]
        waiting: list[Columns] = []
        for part, first_to_come in zip(self._parts, later.tolist(), strict=True):
            rows = summed(concatenate([*waiting, part]), "place", "path", "chain") if waiting else part
            is_whole = rows["place"] < first_to_come
            waiting = [take(rows, ~is_whole)]
            yield take(rows, is_whole)


class PathSums:
    def __init__(
        self, gathered: Gathering, paths: Paths, chains: list[Chain], steps: Steps, verdicts: Verdicts
    ) -> None:
        self.part_of_place = np.array([*(PARTS.index(step.phase) for step in steps.steps), 0], np.int64)
        self.steady: Mask = verdicts.steady
        self.steps = np.bincount(self.part_of_place[self.steady], minlength=len(PARTS))
        """By part."""
        self.elements_by_place = np.zeros(len(self.part_of_place))
        self.unwrapped = paths.unwrapped()
        own = np.array([PHASES.index(path.phase) for path in paths.all], np.int64)
        served = [np.where(own < 2, PHASES.index(part), own) if part else own for part in PARTS]
        self.phase = np.stack(served, axis=1).ravel()
        """By key, as are the arrays below."""
        self._sums, self._squares = ({name: np.zeros(len(self.phase)) for name in FIGURES} for _ in range(2))
        self._present = np.zeros(len(self.phase), np.int64)
        self._lowest_hash, self._highest_hash = np.full(len(self.phase), 2**62), np.full(len(self.phase), -1)
        # An operator without shapes counts as one element. The last place is for no chain.
        self._elements = np.array([*(1 + tensors.elements(chain.shapes) for chain in chains), 0], np.float64)
        self._hashes = np.array([*map(_hash, chains), 0], np.int64)

        totals, phases = Sums("key", "chain"), Sums("place", "phase")
        for rows in filter(length, gathered.whole_steps()):
            place, path = rows.pop("place"), rows.pop("path")
            rows["calls"] *= self.unwrapped[path] == path
            rows["key"] = self.keys(path, place)
            times = {name: rows[name] for name in ("host_ns", "device_ns")}
            phases.add({"place": place, "phase": self.phase[rows["key"]], **times})
            steady = self.steady[place]
            totals.add(rows | {f"steady_{name}": rows[name] * steady for name in ("calls", "links", *times)})
            self._add_steps(take(rows | {"place": place}, steady))
        self.totals, self.phases = totals.result(), phases.result()

    def keys(self, paths: Ints, places: Ints) -> Ints:
        found: Ints = self.unwrapped[paths] * len(PARTS) + self.part_of_place[places]
        return found

    def per_step(self, sums: np.ndarray) -> np.ndarray:
        means: np.ndarray = sums / np.maximum(np.resize(self.steps, len(sums)), 1)
        return means

    def mean(self, figure: str) -> np.ndarray:
        return self.per_step(self._sums[figure])

    def deviation(self, figure: str) -> np.ndarray:
        steps = np.resize(self.steps, len(self.phase))
        spread = np.maximum(steps * self._squares[figure] - self._sums[figure] ** 2, 0)
        deviation: np.ndarray = np.sqrt(spread / np.maximum(steps * (steps - 1), 1))
        return np.where(self.input_hash() == NULL, deviation, 0) if figure == "elements" else deviation

    def input_hash(self) -> Ints:
        always = (self._present == np.resize(self.steps, len(self.phase))) | (self._highest_hash == 0)
        return np.where(always & (self._lowest_hash == self._highest_hash), self._highest_hash, NULL)

    def _add_steps(self, rows: Columns) -> None:
        chain, links = rows.pop("chain"), rows.pop("links")
        rows |= {"elements": links * self._elements[chain], "hash": links * self._hashes[chain]}
        rows = summed(rows, "key", "place")
        keys = rows["key"]
        for name in FIGURES:
            values = rows[name].astype(np.float64)
            np.add.at(self._sums[name], keys, values)
            np.add.at(self._squares[name], keys, values**2)
        np.add.at(self._present, keys, 1)
        np.minimum.at(self._lowest_hash, keys, rows["hash"])
        np.maximum.at(self._highest_hash, keys, rows["hash"])
        np.add.at(self.elements_by_place, rows["place"], rows["elements"])


def _hash(chain: Chain) -> int:
    return xxhash.xxh32_intdigest(ascii((chain.shapes, chain.signature.types)).encode()) if chain.shapes else 0
