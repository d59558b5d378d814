"""Writes a source's code paths, its modules and phases, and the digest of its work."""

from collections import defaultdict

import numpy as np
import xxhash

from profdb.db.columns import NULL, Columns, Floats, Ints, Mask
from profdb.db.meanings.steps import STEP_PHASES
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.code import Code
from profdb.ingest.rollup.code.frames import Frame
from profdb.ingest.rollup.code.paths import Paths
from profdb.ingest.rollup.steps import Steps
from profdb.ingest.rollup.sums.idle import IdleByPath
from profdb.ingest.rollup.sums.path_sums import PHASES, PathSums

_VARYING_SHAPES_KEPT = 3
# Python code is part of the digest from this share of a step on, which is half of what a comparison reports.
_CODE_OF_STEP = 0.005


def write_code(
    recording: Recording, catalog: Catalog, steps: Steps, code: Code, sums: PathSums, idle: IdleByPath
) -> None:
    if not len(sums.totals):
        return
    row_ids = _row_ids(code.paths, sums)
    path, kind = np.nonzero(row_ids != NULL)
    parents = np.array([of.parent for of in code.paths.all])[path]
    rows: Columns = {
        "id": row_ids[path, kind],
        "path_id": path,
        "work_id": kind,
        "parent_id": np.where(parents < 0, NULL, row_ids[parents, kind]),
        "input_set_id": _write_inputs(recording, code, sums, row_ids),
        **_write_frames(recording, catalog, code.paths, path, sums.phase[path, kind]),
        **{name: values[path, kind] for name, values in _figures(sums, idle).items()},
    }
    recording.output.append(("code_path", rows))
    _write_work(recording, steps, code.paths, sums, rows)
    _write_modules(recording, code.paths, sums.phase[path, kind], rows)
    counted = steps.status.counted
    for step, phase, host_ns, device_ns in sums.phase_totals.rows():
        times = {"phase": PHASES[phase], "host_ns": host_ns, "device_ns": device_ns}
        recording.add("phase_step", step=steps.spans.number_of(step), counted=bool(counted[step]), **times)


def _row_ids(paths: Paths, sums: PathSums) -> Ints:
    """By path and kind of step. A path has a row if it, or one below it, ran in such a step; else NULL."""
    parents = np.array([max(path.parent, 0) for path in paths.all])
    has_row = np.zeros(sums.phase.shape, bool)
    path, kind = sums.totals.path, sums.totals.kind
    while len(path):
        has_row[path, kind] = True
        lacks_parent = ~has_row[parents[path], kind]
        path, kind = parents[path][lacks_parent], kind[lacks_parent]
    return np.where(has_row, np.cumsum(has_row).reshape(has_row.shape) - 1, NULL)


def _figures(sums: PathSums, idle: IdleByPath) -> Columns:
    """Columns of `code_path`, by path and kind of step."""
    figures: Columns = {"input_hash": sums.input_hash}
    for name in ("calls", "host_ns", "device_ns"):
        figures[name] = np.zeros(sums.phase.shape, np.int64)
        np.add.at(figures[name], (sums.totals.path, sums.totals.kind), getattr(sums.totals, name))
    for name in ("calls", "elements"):
        figures[f"step_{name}"] = sums.means[name]
        figures[f"step_{name}_deviation"] = sums.deviations[name]
    for side in ("host", "device"):
        figures[f"step_{side}_ns"] = _rounded(sums.means[f"{side}_ns"])
        figures[f"step_{side}_deviation"] = _rounded(sums.deviations[f"{side}_ns"])
    steady_steps = np.maximum(sums.steady_steps, 1)
    figures["step_idle_ns"] = _rounded(idle.idle_ns / steady_steps)
    figures["step_drained_ns"] = _rounded(idle.drained_ns / steady_steps)
    return figures


def _write_frames(recording: Recording, catalog: Catalog, paths: Paths, numbers: Ints, phases: Ints) -> Columns:
    """Returns the columns of `code_path` that say where each path is."""
    collectives, frame_ids = catalog.communicating_keys(), dict[tuple[Frame, str], int]()

    def frame_id(frame: Frame, phase: str) -> int:
        if (frame, phase) not in frame_ids:
            frame_ids[frame, phase] = len(frame_ids)
            role = "communication" if frame.name in collectives else frame.role
            recording.add("frame", id=frame_ids[frame, phase], **frame._replace(phase=phase, role=role)._asdict())
        return frame_ids[frame, phase]

    columns: dict[str, list[int]] = defaultdict(list)
    for number, phase in zip(numbers.tolist(), phases.tolist(), strict=True):
        path = paths.all[number]
        operator = paths.all[path.operator] if path.operator >= 0 else None
        columns["depth"].append(path.depth)
        columns["frame_id"].append(frame_id(path.frame, PHASES[phase]))
        columns["module_id"].append(NULL if path.module < 0 else path.module)
        columns["function_id"].append(frame_id(path.function, "other") if path.function else NULL)
        columns["function_is_caller"].append(path.function_is_caller)
        columns["operator_id"].append(frame_id(operator.frame, operator.phase) if operator else NULL)
    return {name: np.array(values, np.int64) for name, values in columns.items()}


def _write_inputs(recording: Recording, code: Code, sums: PathSums, row_ids: Ints) -> Ints:
    """Returns each row's set of inputs."""
    called = sums.totals[(sums.totals.steady_operator_calls > 0) & (sums.totals.operator_call >= 0)]
    inputs: dict[tuple[int, int], set[tuple[str, str]]] = defaultdict(set)
    for path, kind, number in zip(
        called.path.tolist(), called.kind.tolist(), called.operator_call.tolist(), strict=True
    ):
        if shapes := (call := code.operator_calls[number]).shapes:
            inputs[path, kind].add((shapes, ",".join(call.signature.types)))
    set_ids: dict[tuple[str, str], int] = {}
    of_rows = np.full(int(row_ids.max()) + 1, NULL)
    for cell, of_cell in inputs.items():
        most = _VARYING_SHAPES_KEPT if sums.input_hash[cell] == NULL else None
        shapes = "\n".join(sorted({shapes for shapes, _ in of_cell})[:most])
        types = "\n".join(sorted({types for _, types in of_cell}))
        if (shapes, types) not in set_ids:
            set_ids[shapes, types] = len(set_ids)
            recording.add("input_set", id=set_ids[shapes, types], shapes=shapes, types=types)
        of_rows[row_ids[cell]] = set_ids[shapes, types]
    return of_rows


def _write_work(recording: Recording, steps: Steps, paths: Paths, sums: PathSums, rows: Columns) -> None:
    stack_hashes: list[int] = []
    for path in paths.all:
        seed = stack_hashes[path.parent] if stack_hashes else 0
        stack_hashes.append(xxhash.xxh3_64_intdigest(ascii((path.frame.identity, path.phase)).encode(), seed))
    frame_kinds = np.array([path.frame.kind for path in paths.all])[rows["path_id"]]
    in_operator = np.array([path.operator >= 0 for path in paths.all], bool)[rows["path_id"]]
    is_work = np.isin(frame_kinds, ("operator", "kernel", "module", "compile")) | (
        (frame_kinds == "sync") & ~in_operator
    )
    is_python = np.isin(frame_kinds, ("function", "library"))
    for kind in np.unique(rows["work_id"]).tolist():
        of_kind = steps.status.steady & (steps.kinds == kind)
        step_ns = float(np.maximum(steps.timing.time_ns[of_kind], 0).mean()) if of_kind.any() else 0
        counts = is_work | (is_python & (rows["step_host_ns"] >= _CODE_OF_STEP * step_ns))
        chosen = np.flatnonzero(counts & (rows["work_id"] == kind) & (rows["step_calls"] > 0))
        stacks = [stack_hashes[path] for path in rows["path_id"][chosen].tolist()]
        calls = np.where(rows["step_calls_deviation"] > 0, -1, rows["step_calls"])[chosen].tolist()
        work = sorted(zip(stacks, calls, rows["input_hash"][chosen].tolist(), strict=True))
        elements = sums.elements_by_step[of_kind]
        recording.add(
            "work",
            id=kind,
            phase=STEP_PHASES[kind],
            steps=len(elements),
            step_ns=round(step_ns),
            counted=bool(steps.status.counted[of_kind].any()),
            digest=xxhash.xxh3_64_hexdigest(repr(work).encode()),
            **_mean_sizes(steps, of_kind),
            elements=float(elements.mean()) if len(elements) else 0.0,
            elements_deviation=float((elements - elements[0]).std(ddof=1)) if len(elements) > 1 else 0.0,
        )


def _mean_sizes(steps: Steps, chosen: Mask) -> dict[str, float | None]:
    sizes = {name: values[chosen] for name, values in vars(steps.sizes).items()}
    return {name: float(of.mean()) if len(of) and (of != NULL).all() else None for name, of in sizes.items()}


def _write_modules(recording: Recording, paths: Paths, phases: Ints, rows: Columns) -> None:
    # By module, last for none, and phase.
    calls, host_ns, device_ns = np.zeros((3, len(paths.modules) + 1, len(PHASES)), np.int64)
    cells = (np.maximum(rows["module_id"], -1), phases)
    np.add.at(calls, cells, rows["calls"] * np.array([path.is_module for path in paths.all])[rows["path_id"]])
    for times, name in ((host_ns, "host_ns"), (device_ns, "device_ns")):
        np.add.at(times, cells, rows[name])
        for number in reversed(range(len(paths.modules))):
            times[paths.modules[number].parent] += times[number]
    for number, module in enumerate(paths.modules):
        recording.add(
            "module",
            id=number,
            parent_id=None if module.parent < 0 else module.parent,
            module=module.path,
            module_class=module.module_class,
            file=module.forward and module.forward.file,
            line=module.forward and module.forward.line,
        )
        for phase in np.flatnonzero(calls[number] | host_ns[number] | device_ns[number]).tolist():
            recording.add(
                "module_stat",
                module_id=number,
                phase=PHASES[phase],
                calls=int(calls[number, phase]) or None,
                host_ns=int(host_ns[number, phase]),
                device_ns=int(device_ns[number, phase]),
            )


def _rounded(values: Floats) -> Ints:
    return np.rint(values).astype(np.int64)
