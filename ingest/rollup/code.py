"""Writes a source's code paths, its modules and phases, and the digest of its work."""

from collections import defaultdict

import numpy as np
import xxhash

from profdb.db.columns import NULL, Columns, Ints, Mask, take
from profdb.ingest.reader.groups import summed
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.chains import Chain
from profdb.ingest.rollup.frames import Frame
from profdb.ingest.rollup.path_sums import PARTS, PHASES, PathSums
from profdb.ingest.rollup.paths import Paths
from profdb.ingest.rollup.steps import Steps, Verdicts

_WIDTH = len(PARTS)
_VARYING_SHAPES_KEPT = 3
# Python code is part of the digest from this share of a step on, which is half of what a comparison reports.
_CODE_OF_STEP = 0.005


class Code:
    def __init__(
        self, recording: Recording, catalog: Catalog, paths: Paths, chains: list[Chain], sums: PathSums
    ) -> None:
        self._collectives = catalog.communicating_keys()
        self._recording, self._paths, self._chains, self._sums = recording, paths, chains, sums
        self._frames: dict[tuple[Frame, str], int] = {}

    def write(self, steps: Steps, verdicts: Verdicts, times: Ints, idle: Columns) -> None:
        """`times` are the steps' by place. `idle` has the steady steps' `idle_ns` and `drained_ns` by key."""
        if not (totals := self._sums.totals):
            return
        own = summed({name: totals[name] for name in ("key", "calls", "host_ns", "device_ns")}, "key")
        keys = self._with_ancestors(own["key"])
        rows = {name: np.zeros(len(keys), np.int64) for name in ("calls", "host_ns", "device_ns")}
        for name, values in rows.items():
            values[np.searchsorted(keys, own["key"])] = own[name]
        rows |= self._places(keys) | self._means(keys)
        rows |= {f"step_{name}": _rounded(self._sums.per_step(values)[keys]) for name, values in idle.items()}
        rows["input_set_id"] = self._write_inputs(keys, rows["input_hash"])
        self._recording.output.append(("code_path", rows))
        self._write_work(keys, rows, verdicts.counted, times)
        self._write_modules(keys, rows)
        for place, phase, host_ns, device_ns in zip(*(v.tolist() for v in self._sums.phases.values()), strict=True):
            step = steps.numbers[place] if place < len(steps.numbers) else None
            counted = bool(verdicts.counted[place])
            self._recording.add(
                "phase_step", step=step, counted=counted, phase=PHASES[phase], host_ns=host_ns, device_ns=device_ns
            )

    def _with_ancestors(self, keys: Ints) -> Ints:
        parents = np.array([max(path.parent, 0) for path in self._paths.all], np.int64)
        wanted = np.zeros(len(parents) * _WIDTH, bool)
        while len(keys):
            wanted[keys] = True
            keys = parents[keys // _WIDTH] * _WIDTH + keys % _WIDTH
            keys = keys[~wanted[keys]]
        return np.flatnonzero(wanted)

    def _places(self, keys: Ints) -> Columns:
        paths = [self._paths.all[number] for number in (keys // _WIDTH).tolist()]
        phases = self._sums.phase[keys].tolist()
        parents = np.array([path.parent for path in paths], np.int64)
        columns = {
            "depth": [path.depth for path in paths],
            "frame_id": [self._frame(path.frame, PHASES[phase]) for path, phase in zip(paths, phases, strict=True)],
            "module_id": [NULL if path.module < 0 else path.module for path in paths],
            "function_id": [self._frame(path.function, "other") if path.function else NULL for path in paths],
            "operator_id": [
                NULL if p.operator < 0 else self._frame(self._paths.all[p.operator].frame, "other") for p in paths
            ],
        }
        return {name: np.array(values, np.int64) for name, values in columns.items()} | {
            "id": np.arange(len(keys)),
            "work_id": keys % _WIDTH,
            "parent_id": np.where(parents < 0, NULL, np.searchsorted(keys, parents * _WIDTH + keys % _WIDTH)),
        }

    def _frame(self, frame: Frame, phase: str) -> int:
        if (frame, phase) not in self._frames:
            number = self._frames[frame, phase] = len(self._frames)
            role = "communication" if frame.name in self._collectives else frame.role
            self._recording.add("frame", id=number, **frame._replace(phase=phase, role=role)._asdict())
        return self._frames[frame, phase]

    def _means(self, keys: Ints) -> Columns:
        sums = self._sums
        rows = {"input_hash": sums.input_hash()[keys]}
        for name in ("calls", "elements"):
            rows |= {f"step_{name}": sums.mean(name)[keys], f"step_{name}_deviation": sums.deviation(name)[keys]}
        for side in ("host", "device"):
            rows[f"step_{side}_ns"] = _rounded(sums.mean(f"{side}_ns")[keys])
            rows[f"step_{side}_deviation"] = _rounded(sums.deviation(f"{side}_ns")[keys])
        return rows

    def _write_inputs(self, keys: Ints, hashes: Ints) -> Ints:
        called = take(self._sums.totals, (self._sums.totals["steady_links"] > 0) & (self._sums.totals["chain"] >= 0))
        found: dict[int, set[tuple[str, tuple[str, ...]]]] = defaultdict(set)
        for row, chain in zip(np.searchsorted(keys, called["key"]).tolist(), called["chain"].tolist(), strict=True):
            if shapes := self._chains[chain].shapes:
                found[row].add((shapes, self._chains[chain].signature.types))
        numbers: dict[tuple[str, str], int] = {}
        ids = np.full(len(keys), NULL)
        for row, inputs in found.items():
            kept = sorted({shapes for shapes, _ in inputs})[: _VARYING_SHAPES_KEPT if hashes[row] == NULL else None]
            texts = ("\n".join(kept), "\n".join(sorted({",".join(types) for _, types in inputs})))
            if texts not in numbers:
                numbers[texts] = len(numbers)
                self._recording.add("input_set", id=numbers[texts], shapes=texts[0], types=texts[1])
            ids[row] = numbers[texts]
        return ids

    def _write_work(self, keys: Ints, rows: Columns, counted: Mask, times: Ints) -> None:
        sums, paths = self._sums, self._paths.all
        stacks: list[int] = []
        for path in paths:
            seed = stacks[path.parent] if stacks else 0
            stacks.append(xxhash.xxh3_64_intdigest(ascii((path.frame.identity, path.phase)).encode(), seed))
        kinds = np.array([path.frame.kind for path in paths])[keys // _WIDTH]
        in_operator = np.array([path.operator >= 0 for path in paths], bool)[keys // _WIDTH]
        for part in np.unique(rows["work_id"]).tolist():
            places = sums.steady & (sums.part_of_place == part)
            step_ns = float(np.maximum(times[places], 0).mean()) if places.any() else 0
            is_work = np.isin(kinds, ("operator", "kernel", "module")) | ((kinds == "sync") & ~in_operator)
            is_work |= np.isin(kinds, ("function", "library")) & (rows["step_host_ns"] >= _CODE_OF_STEP * step_ns)
            chosen = np.flatnonzero(is_work & (rows["work_id"] == part) & (rows["step_calls"] > 0))
            calls = np.where(rows["step_calls_deviation"] > 0, -1, rows["step_calls"])[chosen].tolist()
            numbers, hashes = (keys[chosen] // _WIDTH).tolist(), rows["input_hash"][chosen].tolist()
            told = sorted(zip(map(stacks.__getitem__, numbers), calls, hashes, strict=True))
            elements = sums.elements_by_place[places]
            self._recording.add(
                "work",
                id=part,
                phase=PARTS[part],
                steps=len(elements),
                step_ns=round(step_ns),
                counted=bool(counted[places].any()),
                digest=xxhash.xxh3_64_hexdigest(repr(told).encode()),
                elements=float(elements.mean()) if len(elements) else 0.0,
                elements_deviation=float((elements - elements[0]).std(ddof=1)) if len(elements) > 1 else 0.0,
            )

    def _write_modules(self, keys: Ints, rows: Columns) -> None:
        modules, paths = self._paths.modules, self._paths.all
        times = np.zeros((len(modules) + 1, len(PHASES), 3), np.int64)
        is_call = np.array([path.is_module for path in paths], bool)[keys // _WIDTH]
        own = np.stack([rows["calls"] * is_call, rows["host_ns"], rows["device_ns"]], axis=1)
        np.add.at(times, (np.maximum(rows["module_id"], -1), self._sums.phase[keys]), own)
        for number in reversed(range(len(modules))):
            times[modules[number].parent, :, 1:] += times[number, :, 1:]
        for number, module in enumerate(modules):
            self._recording.add(
                "module",
                id=number,
                parent_id=None if module.parent < 0 else module.parent,
                module=module.path,
                module_class=module.module_class,
                file=module.forward and module.forward.file,
                line=module.forward and module.forward.line,
            )
            for phase, (calls, host_ns, device_ns) in zip(PHASES, times[number].tolist(), strict=True):
                if calls or host_ns or device_ns:
                    figures = {"calls": calls or None, "host_ns": host_ns, "device_ns": device_ns}
                    self._recording.add("module_stat", module_id=number, phase=phase, **figures)


def _rounded(values: np.ndarray) -> Ints:
    found: Ints = np.rint(values).astype(np.int64)
    return found
