"""What filled the device's memory."""

from dataclasses import dataclass

from profdb.db.errors import NotFoundError, UsageError
from profdb.queries.analyses.scope import Scope, grouped, percent

CURVE_POINTS = 400
# The first of these that a rank has stands for its whole use.
_WHOLE = ("PTA+GE", "MindSpore+GE", "PyTorch", "PTA", "MindSpore", "GE", "APP")


@dataclass(frozen=True)
class RankMemory:
    rank: int
    peak_bytes: int | None
    capacity_bytes: int | None
    used_percent: float | None
    static_bytes: int | None
    allocations: int | None
    deallocations: int | None


@dataclass(frozen=True)
class Component:
    rank: int
    component: str
    device: str | None
    peak_allocated_bytes: int | None
    peak_reserved_bytes: int | None


@dataclass(frozen=True)
class MemoryPoint:
    rank: int
    graph_id: int | None
    node: int | None
    name: str | None
    ts_ns: int | None
    """A point has a graph and a node, or a time."""
    used_bytes: int | None


@dataclass(frozen=True)
class Tensor:
    rank: int
    name: str | None
    size_bytes: int | None
    type: str | None
    shape: str | None
    data_type: str | None
    first_node: int
    last_node: int


@dataclass(frozen=True)
class Memory:
    ranks: list[RankMemory]
    components: list[Component]
    curve: list[MemoryPoint]
    """Every node of each graph; of samples over time, the highest of each of 400 stretches."""
    tensors: list[Tensor]
    """Alive at the node that was asked for, the largest first."""


def memory(scope: Scope, graph: int | None = None, node: int | None = None) -> Memory:
    components = _components(scope)
    graphs = sorted({row["graph_id"] for row in scope.rows("memory_graph")})
    if graph is not None and graph not in graphs:
        raise NotFoundError(f"{scope.run.name} has no graph {graph}. It has {', '.join(map(str, graphs)) or 'none'}.")
    if node is not None and graph is None and len(graphs) != 1:
        raise UsageError(f"Name the node's graph too. {scope.run.name} has {', '.join(map(str, graphs)) or 'none'}.")
    nodes = scope.rows("memory_node", "s.rank, t.graph_id, t.position, t.name, t.used_bytes")
    curve = [
        MemoryPoint(row["rank"], row["graph_id"], row["position"], row["name"], None, row["used_bytes"])
        for row in nodes
        if graph in (None, row["graph_id"])
    ]
    tensors = []
    if node is not None:
        if not any(point.node == node for point in curve):
            raise NotFoundError(
                f"The graph has no node {node}. Its nodes count from 0 to {len({p.node for p in curve}) - 1}."
            )
        tensors = [
            Tensor(**row)
            for row in scope.rows(
                "memory_tensor",
                "s.rank, t.name, t.size_bytes, t.type, t.shape, t.data_type, t.first_position AS first_node, "
                "t.last_position AS last_node",
                "t.graph_id = :graph AND :node BETWEEN t.first_position AND t.last_position",
                "s.rank, coalesce(t.size_bytes, 0) DESC, t.seq",
                graph=graphs[0] if graph is None else graph,
                node=node,
            )
        ]
    curve += [point for whole in _wholes(components).values() for point in _over_time(scope, whole)]
    return Memory(per_rank(scope, components), components, curve, tensors)


def _components(scope: Scope) -> list[Component]:
    peaks = "max(t.allocated_bytes) AS peak_allocated_bytes, max(t.reserved_bytes) AS peak_reserved_bytes"
    rows = scope.rows("memory_sample", f"s.rank, t.component, t.device, {peaks}", "GROUP BY 1, 2, 3", "")
    found = [Component(**row) for row in rows if row["peak_allocated_bytes"] or row["peak_reserved_bytes"]]
    return sorted(found, key=lambda c: (c.rank, -(c.peak_reserved_bytes or c.peak_allocated_bytes or 0), c.component))


def _wholes(components: list[Component]) -> dict[int, Component]:
    def preference(component: Component) -> tuple[bool, int]:
        known = component.component in _WHOLE
        return "cpu" in (component.device or "").lower(), _WHOLE.index(component.component) if known else len(_WHOLE)

    return {rank: min(found, key=preference) for rank, found in grouped(components, lambda c: c.rank).items()}


def per_rank(scope: Scope, components: list[Component] | None = None) -> list[RankMemory]:
    wholes = _wholes(_components(scope) if components is None else components)
    names = ("peak_bytes", "capacity_bytes", "static_bytes", "allocations", "deallocations")
    columns = ", ".join(f"max(t.{name}) AS {name}" for name in names)
    stated = {row["rank"]: row for row in scope.rows("memory_summary", f"s.rank, {columns}", "GROUP BY 1", "")}
    found = []
    for rank in sorted(stated.keys() | wholes.keys()):
        row, whole = stated.get(rank) or {"rank": rank, **dict.fromkeys(names)}, wholes.get(rank)
        if row["peak_bytes"] is None and whole:
            row["peak_bytes"] = whole.peak_allocated_bytes or whole.peak_reserved_bytes
            row["capacity_bytes"] = None if whole.device == "cpu" else row["capacity_bytes"]
        found.append(RankMemory(**row, used_percent=percent(row["peak_bytes"], row["capacity_bytes"])))
    return found


def _over_time(scope: Scope, whole: Component) -> list[MemoryPoint]:
    where = "s.rank = :of AND t.component = :component AND coalesce(t.device, '') = :device"
    values = {"of": whole.rank, "component": whole.component, "device": whole.device or ""}
    (extent,) = scope.rows("memory_sample", "min(t.ts_ns) AS earliest, max(t.ts_ns) AS latest", where, "", **values)
    used = "allocated_bytes" if whole.peak_allocated_bytes else "reserved_bytes"
    stretches = {"earliest": extent["earliest"], "width": (extent["latest"] - extent["earliest"]) // CURVE_POINTS + 1}
    columns = f"(t.ts_ns - :earliest) / :width, min(t.ts_ns) AS ts_ns, max(t.{used}) AS used"
    rows = scope.rows("memory_sample", columns, f"{where} GROUP BY 1", "1", **values, **stretches)
    return [MemoryPoint(whole.rank, None, None, None, row["ts_ns"], row["used"]) for row in rows]
