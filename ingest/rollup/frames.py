"""What a slice is in a code path: a module, the user's function, an operator, a kernel, or nothing at all."""

import re
from typing import NamedTuple

import numpy as np

from profdb.db.columns import Mask
from profdb.db.names import storable
from profdb.ingest.reader.kinds import kind_of
from profdb.ingest.reader.names import op_key
from profdb.ingest.reader.recording import Site
from profdb.ingest.rollup.catalog import ROLES, Catalog

_FUNCTION = re.compile(
    r"(?P<file>.*)\((?P<line>-?\d{1,9})\): (?P<name>.*)|\$(?P<file2>.+):(?P<line2>\d{1,9}) (?P<name2>.+)"
)
_INSTALL_PREFIX = re.compile(r"^.*/(?:(?:site|dist)-packages|lib(?:64)?/python3[.\d]*t?)/")
_MODULE = "nn.Module: "
_PAUSES = {
    "sync": re.compile(r"Synchronize|^(cu|hip|AscendCL@aclrt)\w*Memcpy(?!.*Async)"),
    "allocator": re.compile(r"^(cu|hip|AscendCL@aclrt)\w*(Malloc|MemAlloc|HostAlloc|Free|MemCreate|MemMap)(?!.*Async)"),
    "gc": re.compile(r"^Python GC$|^<built-in function collect>$"),
}
_BACKWARD = re.compile(r"^autograd::engine::evaluate_function: |Backward\d*$|^torch::autograd::\w+$")
_OPTIMIZER = re.compile(r"^Optimizer\.(step|zero_grad)#")
_PHASE_WORDS = {"forward": "forward|fwd", "backward": "backward|bwd", "optimizer": "optimizer"}
# A range with a step's number in its name would give each step paths of its own.
_STEP_RANGE = re.compile(
    r"^(execute_context|step\[[A-Z_]+\]|ProfilerStep|PyTorch Profiler)$"
    r"|(?i:(step|iter(ation)?|batch|epoch)[ _#:=-]*\d+$)"
)
_NUMBERED = re.compile(r"\d+\W*$")
_NVTX_OPERATOR = re.compile(r"^(aten|autograd|c10d|torch)::|Backward\d*$")
_SCOPED_KINDS = ("aicore", "aicpu", "gpu_op", "tf_op")
_TRANSFORM = re.compile(r"\[.*\]|\b(?:transpose|jvp|vmap|p?jit|pmap|xla_pmap)\(|\)|:[^/]*$")
_NO_MODULE = ("Default", "Gradients", "gradients", "gradient_tape", "main", "checkpoint", "rematted_computation", "")
_SCOPE_PHASES = {
    "optimizer": re.compile(r"(^|/)(optimizer-|(Adam\w*|SGD|RMSprop)/)|Apply(Adam|Momentum|Ftrl|Gradient)"),
    "recompute": re.compile(r"rematted_computation|^recompute_"),
    "backward": re.compile(r"(^|/)([Gg]radients(_\d+)?|gradient_tape)/|transpose\(jvp"),
}


class Frame(NamedTuple):
    kind: str
    name: str
    file: str | None = None
    line: int | None = None
    phase: str | None = None
    """The phase that begins with it."""
    role: str | None = None

    @property
    def identity(self) -> tuple[str, str, str | None]:
        """The same in every build and wherever the code is installed."""
        return self.kind, self.name, self.file and self.file.rpartition("/")[2]


ROOT = Frame("root", "")


class Frames:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.all: list[Frame] = []
        self._ids: dict[Frame, int] = {}
        self._libraries: dict[str, bool] = {}
        roles = np.zeros(len(catalog.ops), np.int64)
        roles[catalog.op] = catalog.role
        of_ops = [
            self._frame(op, key, ROLES[role]) for op, key, role in zip(catalog.ops, catalog.keys, roles, strict=True)
        ]
        self.of_op = np.array([-1 if frame is None else self.id(frame) for frame in of_ops], np.int64)
        self.of_site = np.where((catalog.marker & catalog.named(_NUMBERED)) | catalog.probe, -1, self.of_op[catalog.op])
        """-1 for a slice whose time belongs to the frame around it."""
        self.is_library, self.is_function = self._of_kind("library"), self._of_kind("function")
        self.holds_own_code = (
            self.is_function | self._of_kind("annotation") | (catalog.marker | catalog.annotation) & (self.of_site < 0)
        )
        """A library's function that is called directly within one of these is called by the user."""
        self.is_sync = self._of_kind("sync")
        is_backward = np.array([bool(_BACKWARD.search(key)) for key in catalog.keys], bool)[catalog.op]
        self.is_backward = self._of_kind("operator") & is_backward
        self.has_modules = bool(self._of_kind("module").any())
        self.names_forward = any(frame.phase == "forward" for frame in self.all)

    def id(self, frame: Frame) -> int:
        if frame not in self._ids:
            self._ids[frame] = len(self.all)
            self.all.append(frame)
        return self._ids[frame]

    def scoped(self, site: Site, leaf: Frame, stated: str | None) -> list[Frame]:
        """The frames that a name such as `Default/net-Net/fc-Dense/MatMul-op3` spells out, down to the slice's own."""
        is_scoped = site.kind in _SCOPED_KINDS or site.name.startswith(("Default/", "Gradients/"))
        if not (scope := stated or (site.name if is_scoped and "/" in site.name else None)):
            return [leaf]
        phase = next((name for name, pattern in _SCOPE_PHASES.items() if pattern.search(scope)), "forward")
        *parts, last = _TRANSFORM.sub("", storable(scope)).split("/")
        # MindSpore puts a gradient's kernels under the name of the operator that it differentiates.
        frames = [
            Frame("operator", part) if re.match("[gG]rad_?[A-Z]", part) else Frame("scope", part)
            for part in parts
            if part not in _NO_MODULE
        ]
        leaf = leaf._replace(phase=leaf.phase or phase)
        if stated:
            return [*frames, Frame("operator", op_key(last), phase=phase), leaf]
        return [*frames, leaf._replace(name=op_key(last))]

    def in_text(self, stack: str) -> list[Frame]:
        """The user's functions in a stack that an operator states. Its lines are not where they begin."""
        frames = (self._function(storable(line.strip())) for line in reversed(stack.split(";")))
        return [frame._replace(line=None) for frame in frames if frame.kind == "function" and frame.file]

    def _of_kind(self, kind: str) -> Mask:
        found: Mask = np.array([*(frame.kind == kind for frame in self.all), False], bool)[self.of_site]
        return found

    def _frame(self, op: Site, key: str, role: str | None) -> Frame | None:
        call = kind_of(op.kind).call
        if role not in (None, "input") and call not in ("operator", "annotation"):
            return Frame("kernel", storable(key))
        pause = next((kind for kind, pattern in _PAUSES.items() if pattern.search(key)), None)
        if pause and (call == "launch" or op.kind == "npu_runtime" or (pause == "gc" and call)):
            return Frame(pause, storable(key))
        phase = "input" if role == "input" else "optimizer" if _OPTIMIZER.search(key) else None
        if call == "function":
            return self._function(storable(op.name))._replace(phase=phase)
        if call == "launch" or op.kind == "npu_runtime" or (call and _STEP_RANGE.search(key)):
            return None
        if call == "annotation" and not (role == "communication" or self._is_operator(op, key)):
            return Frame("annotation", storable(key), phase=phase or _phase_in(key), role=role)
        if call in ("annotation", "operator") or op.kind == "tf_op" or (op.kind == "xla_op" and not self._has_device):
            # PyTorch 1 files the program's own ranges among its operators.
            if call == "operator" and (phase or key.startswith("## ")) and "CompiledFxGraph" not in key:
                return Frame("annotation", storable(key), phase=phase or _phase_in(key), role=role)
            return Frame("operator", storable(key), phase=phase, role=role)
        return Frame("call", storable(key), phase=phase, role=role) if call else None

    @property
    def _has_device(self) -> bool:
        return bool(self._catalog.device_names)

    def _is_operator(self, op: Site, key: str) -> bool:
        return bool(_NVTX_OPERATOR.search(key)) or self._catalog.names.starts_collective(op.name)

    def _function(self, name: str) -> Frame:
        if name.startswith(_MODULE):
            return Frame("module", name.removeprefix(_MODULE))
        if not (found := _FUNCTION.fullmatch(name)):
            return Frame("library" if name.startswith(("<", "$")) else "function", op_key(name))
        file, line, name = (found[part] or found[f"{part}2"] or "" for part in ("file", "line", "name"))
        file = _INSTALL_PREFIX.sub("", file.replace("\\", "/"))
        if file not in self._libraries:
            self._libraries[file] = self._catalog.names.is_library(file)
        return Frame("library" if self._libraries[file] else "function", name, file, int(line))


def module_class(frame: Frame) -> str:
    """`Linear_3` is a `Linear`, and so is MindSpore's `fc1-Linear`."""
    if frame.kind == "annotation":
        return frame.name
    return re.sub(r"_\d+$", "", frame.name if frame.kind == "module" else frame.name.rpartition("-")[2])


def _phase_in(name: str) -> str | None:
    """A range that the program calls its forward pass, say, and nothing else."""
    told = [phase for phase, words in _PHASE_WORDS.items() if re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower())]
    return told[0] if len(told) == 1 else None
