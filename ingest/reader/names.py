"""What names tell: the role of a slice, and which operator it is across builds."""

import re
import sys
import tomllib
from functools import cache
from importlib.resources import files

import msgspec

from profdb.db import config
from profdb.db.errors import UsageError
from profdb.ingest.reader.kinds import DEVICE_ROLES, kind_of

_GENERATED = [
    (re.compile(r"^(?:\w+::)*(ProfilerStep)#\d+$|^(PyTorch Profiler) \(\d+\)$"), r"\1\2"),
    (re.compile(r"^(execute_)(?:\d+_)?(context)_\d+\(.*\)_generation_\d+\(.*\)$"), r"\1\2"),
    (re.compile(r"^(step\[[A-Z_]+) .*(\])$"), r"\1\2"),
    (re.compile(r"^(## Call CompiledFxGraph) \w+ ##$"), r"\1 ##"),
    (re.compile(r"-op\d+"), ""),
    (re.compile(r"\b0x[0-9a-fA-F]{4,}"), "0x"),
    (re.compile(r", (op_id|seq) = \d+"), ""),
    (re.compile(r"^(hcom_[A-Za-z]+)_+\d+_\d+_\d+$"), r"\1"),
    (
        re.compile(
            r"^((?:triton|CudaCodeGen::|nvfuser|fused|Fused|trans_|cpp_fused)\w*?)(?:_\d+|_(?:\d+[dec]*)+|\d+)$"
        ),
        r"\1",
    ),
    (re.compile(r"^(%?[\w-]*fusion)[._]\d+$|^(%?[a-z][a-z_-]*)\.\d+$"), r"\1\2"),
    (re.compile(r"(\.py)\(\d+\)"), r"\1"),
    (re.compile(r"(_GLOBAL__N__)[0-9a-f_]+"), r"\1"),
    (re.compile(r"^(Torch-Compiled Region): \d+/\d+$"), r"\1"),
]


def op_key(name: str, op_type: str | None = None) -> str:
    """The name without the parts that a compiler or a process numbers anew."""
    # Ascend numbers its kernels by appending a count to the type: Conv2D1, Conv2D17.
    if op_type and name.startswith(op_type) and name[len(op_type) :].lstrip("_").isdigit():
        return op_type
    for pattern, replacement in _GENERATED:
        name = pattern.sub(replacement, name)
    return name


class _Lists(msgspec.Struct, forbid_unknown_fields=True):
    compute: list[str] = []
    communication: list[str] = []
    memory: list[str] = []
    input: list[str] = []
    host_communication: list[str] = []
    collective_operators: list[str] = []
    library_files: list[str] = []
    own_files: list[str] = []


Patterns = dict[str, list[re.Pattern[str]]]


def _compiled(lists: object) -> Patterns:
    checked = msgspec.structs.asdict(msgspec.convert(lists, _Lists))
    return {name: [re.compile(pattern, re.IGNORECASE) for pattern in patterns] for name, patterns in checked.items()}


@cache
def _built_in() -> Patterns:
    return _compiled(tomllib.loads((files(__package__) / "names.toml").read_text())["names"])


class Names:
    """`names.toml`, and the user's additions to it."""

    def __init__(self) -> None:
        path, own = config.section("names")
        try:
            self._own = _compiled(own or {})
        except (msgspec.ValidationError, re.error) as error:
            lists = ", ".join(_Lists.__struct_fields__)
            raise UsageError(f"{path}, [names]: {error}. It takes lists of regular expressions: {lists}.") from None
        self.own_used: set[str] = set()
        """The user's patterns that have matched."""

    def own_role(self, kind: str, name: str) -> str | None:
        return self._role(self._own, kind, name)

    def role(self, kind: str, name: str) -> str | None:
        """What the built-in names, or else its kind, make of a slice."""
        usual = kind_of(kind).role
        # A copy is a copy, whatever it is called.
        return usual if usual == "memory" else self._role(_built_in(), kind, name) or usual

    def starts_collective(self, name: str) -> bool:
        return any(self._matches(table, "collective_operators", name) for table in (self._own, _built_in()))

    def is_library(self, file: str) -> bool:
        """Whether a Python file, without its install prefix, belongs to a framework or to Python itself."""
        if self._matches(self._own, "own_files", file):
            return False
        is_listed = any(self._matches(table, "library_files", file) for table in (self._own, _built_in()))
        return is_listed or file.partition("/")[0].removesuffix(".py") in sys.stdlib_module_names

    def _role(self, table: Patterns, kind: str, name: str) -> str | None:
        if kind_of(kind).role:
            return next((role for role in DEVICE_ROLES if self._matches(table, role, name)), None)
        if not kind_of(kind).host:
            return None
        if self._matches(table, "input", name):
            return "input"
        is_range = kind_of(kind).call in ("operator", "annotation")
        return "communication" if is_range and self._matches(table, "host_communication", name) else None

    def _matches(self, table: Patterns, which: str, name: str) -> bool:
        found = next((pattern for pattern in table[which] if pattern.search(name)), None)
        if found and table is self._own:
            self.own_used.add(f"{which} {found.pattern}")
        return found is not None
