"""Code paths: the stack of each slice, with a backward operator under the forward one that it differentiates."""

from dataclasses import dataclass

import numpy as np

from profdb.db.columns import Columns, Ints, Mask, column
from profdb.ingest.reader.groups import map_distinct
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.spool import Lookup
from profdb.ingest.rollup.arguments import Arguments
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.forests import depths, descend
from profdb.ingest.rollup.frames import ROOT, Frame, Frames, module_class

MOST_PATHS, MOST_DEPTH = 200_000, 200
_DEEPEST_BACKWARD = 3
_PLAIN, _RECORDS_GRADIENT, _BEGINS_BACKWARD = range(3)


@dataclass(slots=True)
class Path:
    parent: int
    frame: Frame
    phase: str
    depth: int = 0
    module: int = -1
    is_module: bool = False
    function: Frame | None = None
    """The innermost one that is the user's."""
    operator: int = -1
    """The outermost operator within that function or module."""
    in_autograd: bool = False
    wraps: bool = False
    """A library's function that only leads to other frames. It is no path of its own."""


@dataclass(slots=True)
class Module:
    parent: int
    path: str
    module_class: str
    forward: Frame | None = None


class Paths:
    def __init__(self, recording: Recording, catalog: Catalog, arguments: Arguments) -> None:
        self._recording, self._catalog, self._arguments = recording, catalog, arguments
        self.frames = Frames(catalog)
        self.all = [Path(-1, ROOT, "other")]
        """A path comes after its parent."""
        self.modules: list[Module] = []
        self._children: dict[tuple[int, ...], int] = {}
        self._ids: dict[tuple[object, ...], int] = {}
        self._module_ids: dict[tuple[int, str], int] = {}
        self._modules_by_name: dict[str, int] = {}
        self._leaves: dict[tuple[int, int, int], int] = {}
        self._forward = Lookup(recording.folder / "forward", "path")
        self._has_scope = arguments.where(lambda signature: signature.scope)
        self._has_stack = arguments.where(lambda signature: signature.stack) & ~catalog.function.any()
        self._all_is_forward = not (self.frames.has_modules or self.frames.names_forward)

    def observe(self, slices: Columns) -> None:
        """Before `descend`, in any order. Where autograd numbers its operators, the others are no forward pass."""
        if "sequence_number" in slices and (slices["sequence_number"] >= 0).any():
            self._all_is_forward = False

    def descend(self, calls: Columns, parent: Ints, new: Mask) -> None:
        """Set `path`, and `passes`: how many backward passes lie around a call. Those of calls not `new` stand."""
        frames, sites = self.frames, calls["site_id"]
        parent_sites = np.where(parent < 0, -1, sites[parent])
        labelled = new & (frames.of_site[sites] >= 0)
        labelled &= ~frames.is_library[sites] | np.r_[frames.holds_own_code, False][parent_sites]
        begins = new & frames.is_backward[sites] & ~np.r_[frames.is_backward, False][parent_sites]
        autograd = {"site_id": sites} | self._arguments.of(column(calls, "arg_set"), "forward_thread")
        sequence = np.clip(column(calls, "sequence_number"), -1, 2**61)
        records = labelled & (sequence >= 0) & (column(autograd, "forward_thread") <= 0) & ~frames.is_backward[sites]
        # torch_npu numbers only the node within autograd's call.
        nodes = np.flatnonzero(frames.is_backward[sites] & ~begins & (parent >= 0))
        np.maximum.at(sequence, parent[nodes], np.where(sequence[parent[nodes]] < 0, sequence[nodes], -1))
        marks = np.where(begins, _BEGINS_BACKWARD, np.where(records, _RECORDS_GRADIENT, _PLAIN))
        stacks = self._arguments.signature(column(calls, "arg_set"))
        stacks *= self._has_stack[stacks]
        if begins.any() or calls["passes"].any():
            calls["passes"] = depths(parent, calls["passes"] + begins, begins.astype(np.int64))
        passes = np.minimum(calls["passes"], _DEEPEST_BACKWARD)
        # A backward pass needs its forward pass's paths, and that may be a recomputation in another backward pass.
        for level in range(int(passes.max()) + 1):
            here = new & (passes == level)
            roots = np.flatnonzero(here & begins & (calls["passes"] == level))
            start, above = calls["path"].copy(), np.where(here, parent, -1)
            # Each thread counts its own sequence numbers, and a recomputation runs on autograd's thread.
            forward = self._forward.find(sequence[roots] * 2 + (level > 1), before=calls["seq"][roots])
            start[roots] = np.where(parent[roots] < 0, 0, start[parent[roots]])
            start[roots[forward["found"]]] = self._outermost(forward["path"][forward["found"]])
            above[roots] = -1
            calls["path"] = descend(above, start, here & labelled, self._child, frames.of_site[sites], marks, stacks)
            rows = np.flatnonzero(here & records)
            self._forward.add(sequence[rows] * 2 + (level > 0), position=calls["seq"][rows], path=calls["path"][rows])

    def add_leaves(self, slices: Columns) -> None:
        """Continue the paths of device work, and of operators that no thread nests, through their scopes."""
        sites = slices["site_id"]
        rows = np.flatnonzero(((self.frames.of_site >= 0) & ~self._catalog.nested)[sites])
        signatures = self._arguments.signature(column(slices, "arg_set")[rows])
        keys = [slices["path"][rows], self._catalog.op[sites[rows]], signatures * self._has_scope[signatures]]
        slices["path"][rows] = map_distinct(self._leaf, *keys)

    def _leaf(self, above: int, op: int, signature: int) -> int:
        key = (above, op, signature)
        if key not in self._leaves:
            leaf, scope = self.frames.all[self.frames.of_op[op]], self._arguments.signatures[signature].scope
            for frame in self.frames.scoped(self._catalog.ops[op], leaf, scope):
                above = self._child(above, self.frames.id(frame))
            self._leaves[key] = above
        return self._leaves[key]

    def _outermost(self, paths: Ints) -> Ints:
        return map_distinct(lambda path: max(self.all[path].operator, 0) or path, paths)

    def _child(self, above: int, frame: int, mark: int = _PLAIN, stack: int = 0) -> int:
        key = (above, frame, mark, stack)
        if (found := self._children.get(key)) is None:
            if stack and self.all[above].operator < 0:
                for caller in self.frames.in_text(self._arguments.signatures[stack].stack or ""):
                    above = self._find(above, caller, _PLAIN)
            found = self._children[key] = self._find(above, self.frames.all[frame], mark)
        return found

    def _find(self, above: int, frame: Frame, mark: int) -> int:
        if frame.kind == "library" and not self.all[above].function:
            return above
        if self.all[above].frame.kind == "library":
            self.all[above].wraps = True
            above = self.all[above].parent
        if frame.kind == "function" and (again := self._recursion(above, frame)) is not None:
            return again
        parent = self.all[above]
        key = (above, frame.identity, phase := self._phase(parent, frame, mark))
        if key in self._ids:
            return self._ids[key]
        # Kernels keep their paths, so that device time is never taken for the host's.
        if (len(self.all) >= MOST_PATHS or parent.depth >= MOST_DEPTH) and frame.kind != "kernel":
            if "paths_cut" not in self._recording.problems.found:
                self._recording.problems.add("paths_cut")
            return above
        number = self._ids[key] = len(self.all)
        path = Path(above, frame, phase, parent.depth + 1, parent.module, False, parent.function, parent.operator)
        path.in_autograd = parent.in_autograd or mark == _BEGINS_BACKWARD
        if frame.kind == "function":
            path.function, path.operator = frame, -1
            if parent.frame.kind == "module" and frame.name == "forward":
                self.modules[parent.module].forward = frame
        elif frame.kind in ("module", "scope") or (frame.kind == "annotation" and not self.frames.has_modules):
            path.module, path.is_module, path.operator = self._module(parent.module, frame, phase), True, -1
        elif frame.kind == "operator" and parent.operator < 0:
            path.operator = number
        self.all.append(path)
        return number

    def _recursion(self, above: int, frame: Frame) -> int | None:
        """The path on which this function already runs, within the same module."""
        while (path := self.all[above]).frame.kind == "function":
            if path.frame == frame:
                return above
            above = path.parent
        return None

    def _phase(self, parent: Path, frame: Frame, mark: int) -> str:
        if mark == _BEGINS_BACKWARD:
            return "backward"
        is_forward = frame.kind == "module" or mark == _RECORDS_GRADIENT
        if parent.phase in ("other", "forward"):
            is_forward |= frame.kind == "operator" and self._all_is_forward
            return frame.phase or ("forward" if is_forward else parent.phase)
        if parent.phase == "backward" and ((is_forward and parent.in_autograd) or frame.phase == "optimizer"):
            return frame.phase or "recompute"
        return parent.phase

    def _module(self, parent: int, frame: Frame, phase: str) -> int:
        # A module that is run again for its gradient is called from autograd, and not from its parent.
        if phase == "recompute" and frame.kind == "module" and frame.name in self._modules_by_name:
            return self._modules_by_name[frame.name]
        if (parent, frame.name) not in self._module_ids:
            self._module_ids[parent, frame.name] = len(self.modules)
            self._modules_by_name.setdefault(frame.name, len(self.modules))
            path = frame.name if parent < 0 else f"{self.modules[parent].path}/{frame.name}"
            self.modules.append(Module(parent, path, module_class(frame)))
        return self._module_ids[parent, frame.name]

    def unwrapped(self) -> Ints:
        """For each path, the one that its time belongs to."""
        return np.array([path.parent if path.wraps else n for n, path in enumerate(self.all)], np.int64)

    def module_id(self, path: int) -> int | None:
        return None if self.all[path].module < 0 else self.all[path].module

    def doing(self, number: int) -> str | None:
        """What the host does on a path, in a word: the operator that the user called, else the innermost frame."""
        path = self.all[number]
        if path.operator >= 0:
            outermost = self.all[path.operator]
            return outermost.frame.name + " (backward)" * (path.phase == "backward" != outermost.phase)
        return module_class(path.frame) if path.frame.kind == "module" else path.frame.name or None
