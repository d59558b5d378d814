"""A source's code paths as a tree of means for one step."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from profdb.db.tables import code

_PATH = code.code_path.c
_FIGURES = (
    *("step_calls", "step_calls_deviation", "step_elements", "step_elements_deviation", "input_hash"),
    *(
        "step_host_ns",
        "step_host_deviation",
        "step_device_ns",
        "step_device_deviation",
        "step_idle_ns",
        "step_drained_ns",
    ),
)


class Work(NamedTuple):
    """What one source did in its steady steps."""

    source_id: int
    id: int
    rank: int
    format: str
    basis: str
    device_model: str | None
    steps: int
    step_ns: int
    digest: str
    elements: float
    elements_deviation: float


class Place(NamedTuple):
    module: str | None = None
    function: str | None = None
    file: str | None = None
    line: int | None = None


class Spread(NamedTuple):
    mean: float = 0
    variance: float = 0

    def plus(self, other: "Spread") -> "Spread":
        return Spread(self.mean + other.mean, self.variance + other.variance)


@dataclass(slots=True)
class Node:
    kind: str
    name: str
    file: str | None
    phase: str
    role: str | None
    place: Place
    calls: Spread
    elements: Spread
    input_hash: int | None
    shapes: frozenset[str]
    types: frozenset[str]
    # From here on the figures include the children's.
    host_ns: float
    host_variance: float
    device_ns: float
    device_variance: float
    idle_ns: float
    drained_ns: float
    operations: float
    """Calls of operators and kernels."""
    children: list["Node"] = field(default_factory=list)

    def absorb(self, other: "Node", sign: int = 1) -> None:
        """Add the other's times to its own."""
        self.host_ns += sign * other.host_ns
        self.host_variance += sign * other.host_variance
        self.device_ns += sign * other.device_ns
        self.device_variance += sign * other.device_variance
        self.idle_ns += sign * other.idle_ns
        self.drained_ns += sign * other.drained_ns
        self.operations += sign * other.operations

    def alone(self) -> "Node":
        """Without its children and their times."""
        own = replace(self, children=[])
        for child in self.children:
            own.absorb(child, -1)
        return own


def merged(nodes: Sequence[Node]) -> Node:
    if len(nodes) == 1:
        return nodes[0]
    whole = replace(nodes[0], children=[child for node in nodes for child in node.children])
    for node in nodes[1:]:
        whole.absorb(node)
        whole.calls, whole.elements = whole.calls.plus(node.calls), whole.elements.plus(node.elements)
        whole.shapes, whole.types = whole.shapes | node.shapes, whole.types | node.types
        varies = whole.input_hash is None or node.input_hash is None
        whole.input_hash = None if varies else (whole.input_hash or 0) + (node.input_hash or 0)
    return whole


@dataclass(frozen=True)
class Tree:
    work: Work
    root: Node
    kinds: frozenset[str]
    """Of its frames; also `shapes`, if it has any."""


def load(connection: sa.Connection, work: Work) -> Tree:
    def rows(table: sa.Table, *names: str) -> Sequence[Any]:
        return connection.execute(sa.select(*table.c[names]).where(table.c.source_id == work.source_id)).all()

    frames = {row[0]: tuple(row[1:]) for row in rows(code.frame, "id", "kind", "name", "file", "phase", "role", "line")}
    modules = {row.id: row.module for row in rows(code.module, "id", "module")}
    nothing = (frozenset[str](), frozenset[str]())
    inputs = {
        row[0]: [frozenset(text.split("\n")) for text in row[1:]]
        for row in rows(code.input_set, "id", "shapes", "types")
    }
    functions = {number: (frame[1], frame[2], frame[5]) for number, frame in frames.items()}
    query = sa.select(*_PATH[("id", "parent_id", "frame_id", "module_id", "function_id", "input_set_id", *_FIGURES)])
    query = query.where(_PATH.source_id == work.source_id, _PATH.work_id == work.id).order_by(_PATH.id.desc())
    below: dict[int | None, list[Node]] = {}
    kinds = {"shapes"} if inputs else set()
    for number, parent, frame, module, function, input_set, *figures in connection.execute(query).all():
        calls, calls_off, elements, elements_off, input_hash, host, host_off, device, device_off, idle, drained = (
            figures
        )
        children = below.pop(number, [])
        if not (calls or children or parent is None):
            continue
        kind, name, file, phase, role, _ = frames[frame]
        shapes, types = inputs.get(input_set, nothing)
        node = Node(
            *(kind, name, file, phase, role),
            Place(modules.get(module), *functions.get(function, ())),
            Spread(calls, calls_off**2),
            Spread(elements, elements_off**2),
            input_hash,
            *(shapes, types),
            *(host, host_off**2, device, device_off**2, idle, drained),
            calls if kind in ("operator", "kernel") else 0,
            children[::-1],
        )
        for child in children:
            node.absorb(child)
        below.setdefault(parent, []).append(node)
        kinds.add(kind)
    return Tree(work, below[None][0], frozenset(kinds))
