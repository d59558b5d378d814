"""What filled the device's memory."""

from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from profdb.db.errors import NotFoundError, UsageError
from profdb.db.tables import code, details, efficiency
from profdb.db.units import size, sparkline
from profdb.queries.causes.matching import common_module, pattern
from profdb.queries.layout import Layout, table
from profdb.queries.results import Tabular
from profdb.queries.scope import (
    SOURCE,
    Query,
    Row,
    Scope,
    by_id,
    grouped,
    percent,
)

CURVE_POINTS = 400
_NODE, _SAMPLE = details.memory_node.c, details.memory_sample.c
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
class Holder:
    rank: int
    device: str | None
    module: str | None
    """A `*` stands for the numbers of like instances, which are summed."""
    operator: str | None
    """None for memory from before the capture, or from outside any recorded call."""
    phase: str | None
    tensors: int | None
    size_bytes: int
    peak_percent: float | None


@dataclass(frozen=True)
class Memory(Tabular):
    ranks: list[RankMemory]
    components: list[Component]
    curve: list[MemoryPoint]
    """Every node of each graph; of samples over time, the highest of each of 400 stretches."""
    tensors: list[Tensor]
    """Alive at the node that was asked for, the largest first."""
    holders: list[Holder] = field(default_factory=list)
    """Who holds each rank's peak, the largest first. They add up to it."""

    def layout(self) -> Layout:
        opening = []
        for (rank, graph), points in grouped(self.curve, lambda point: (point.rank, point.graph_id)).items():
            peak = max(points, key=lambda point: point.used_bytes or 0)
            where = "over time" if graph is None else f"graph {graph}, at most at node {peak.node} ({peak.name})"
            opening.append(f"Rank {rank}, {where}: {size(peak.used_bytes or 0)}")
            opening.append(f"  {sparkline([point.used_bytes or 0 for point in points], pick=max)}")
        tables = [
            table("memory", "Peak", self.ranks, headings={"used_percent": "of the capacity"}),
            table("components", "Components", self.components, most=20),
            table(
                "holders",
                "Who holds the peak",
                self.holders,
                "rank size_bytes peak_percent phase operator module tensors",
                headings={"peak_percent": "of the peak"},
                labels={"operator": _holder_label},
                most=20,
            ),
            table("alive", "Tensors alive at that node", self.tensors),
        ]
        return Layout(opening, tables, lacking=None if self.ranks or self.curve else "memory profile")


def _holder_label(row: Row) -> str:
    return str(row["operator"] or ("(outside any call)" if row["tensors"] else "(before the capture)"))


def memory(scope: Scope, graph: int | None = None, node: int | None = None) -> Memory:
    components = _components(scope)
    graphs = sorted({row["graph_id"] for row in scope.all(details.memory_graph)})
    if graph is not None and graph not in graphs:
        raise NotFoundError(f"{scope.run.name} has no graph {graph}. It has {', '.join(map(str, graphs)) or 'none'}.")
    if node is not None and graph is None and len(graphs) != 1:
        raise UsageError(f"Name the node's graph too. {scope.run.name} has {', '.join(map(str, graphs)) or 'none'}.")
    nodes = scope.rows(
        scope.select(details.memory_node, SOURCE.rank, *_NODE["graph_id", "position", "name", "used_bytes"]).order_by(
            SOURCE.rank, SOURCE.id, _NODE.seq
        )
    )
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
        tensors = _alive(scope, graphs[0] if graph is None else graph, node)
    curve += [point for whole in _wholes(components).values() for point in _over_time(scope, whole)]
    return Memory(per_rank(scope, components), components, curve, tensors, _holders(scope, _wholes(components)))


def _holders(scope: Scope, wholes: dict[int, Component]) -> list[Holder]:
    table = efficiency.memory_holder
    query = scope.select(table, SOURCE.rank, table, code.module.c.module).outerjoin(
        code.module, by_id(code.module, table.c.module_id)
    )
    rows = scope.rows(query)
    rows += [row for rank in wholes.keys() - {row["rank"] for row in rows} for row in _allocations(scope, wholes[rank])]
    found = []
    for rank, own in sorted(grouped(rows, "rank").items()):
        # Of a rank's captures and devices, the highest peak; the host's only if there is no other.
        peaks = grouped(own, lambda row: (row["source_id"], row["device"])).values()
        peak = max(peaks, key=lambda of: (of[0]["device"] != "cpu", sum(row["size_bytes"] for row in of)))
        whole, holders = sum(row["size_bytes"] for row in peak), []
        for (_, operator, phase), of in grouped(
            peak, lambda r: (pattern(r["module"]), r["operator"], r["phase"])
        ).items():
            size, count = sum(row["size_bytes"] for row in of), sum(row["tensors"] or 0 for row in of) or None
            module = common_module([row["module"] for row in of])
            holders.append(Holder(rank, of[0]["device"], module, operator, phase, count, size, percent(size, whole)))
        found += sorted(holders, key=lambda each: (-each.size_bytes, each.module or "", each.operator or ""))
    return found


def _allocations(scope: Scope, whole: Component) -> list[Row]:
    """Ascend lists each allocation with its operator, and no stack."""
    scope, made = replace(scope, rank=whole.rank), details.memory_allocation.c
    peak = scope.select(details.memory_sample, sa.func.min(_SAMPLE.ts_ns))
    (at,) = scope.values(
        peak.where(_SAMPLE.component == whole.component, _SAMPLE.allocated_bytes == whole.peak_allocated_bytes)
    )
    if at is None or not whole.peak_allocated_bytes:
        return []
    sums = (sa.func.count().label("tensors"), sa.func.sum(made.size_bytes).label("size_bytes"))
    query = scope.select(details.memory_allocation, made.op_name.label("operator"), *sums).group_by(made.op_name)
    alive = scope.rows(
        query.where(made.allocated_ns <= at, sa.func.coalesce(made.released_ns > at, sa.true()), made.size_bytes > 0)
    )
    rest = whole.peak_allocated_bytes - sum(row["size_bytes"] for row in alive)
    plain = {"rank": whole.rank, "source_id": None, "device": whole.device, "module": None, "phase": None}
    earlier = [{"operator": None, "tensors": None, "size_bytes": rest}] * (rest > 0)
    return [plain | row for row in (*alive, *earlier)] if alive and rest >= 0 else []


def _alive(scope: Scope, graph: int, node: int) -> list[Tensor]:
    tensor = details.memory_tensor.c
    query = scope.select(
        details.memory_tensor,
        SOURCE.rank,
        *tensor["name", "size_bytes", "type", "shape", "data_type"],
        tensor.first_position.label("first_node"),
        tensor.last_position.label("last_node"),
    ).where(tensor.graph_id == graph, tensor.first_position <= node, tensor.last_position >= node)
    largest = sa.func.coalesce(tensor.size_bytes, 0).desc()
    return [Tensor(**row) for row in scope.rows(query.order_by(SOURCE.rank, largest, tensor.seq))]


def _components(scope: Scope) -> list[Component]:
    keys = (SOURCE.rank, _SAMPLE.component, _SAMPLE.device)
    peaks = (sa.func.max(_SAMPLE[name]).label(f"peak_{name}") for name in ("allocated_bytes", "reserved_bytes"))
    rows = scope.rows(scope.select(details.memory_sample, *keys, *peaks).group_by(*keys))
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
    columns = (sa.func.max(details.memory_summary.c[name]).label(name) for name in names)
    query = scope.select(details.memory_summary, SOURCE.rank, *columns).group_by(SOURCE.rank)
    stated = {row["rank"]: row for row in scope.rows(query)}
    found = []
    for rank in sorted(stated.keys() | wholes.keys()):
        row, whole = stated.get(rank) or {"rank": rank, **dict.fromkeys(names)}, wholes.get(rank)
        if row["peak_bytes"] is None and whole:
            row["peak_bytes"] = whole.peak_allocated_bytes or whole.peak_reserved_bytes
            row["capacity_bytes"] = None if whole.device == "cpu" else row["capacity_bytes"]
        found.append(RankMemory(**row, used_percent=percent(row["peak_bytes"], row["capacity_bytes"])))
    return found


def _over_time(scope: Scope, whole: Component) -> list[MemoryPoint]:
    def samples(*columns: Any) -> Query:
        query = replace(scope, rank=whole.rank).select(details.memory_sample, *columns)
        return query.where(_SAMPLE.component == whole.component, _SAMPLE.device.is_not_distinct_from(whole.device))

    earliest, latest = scope.connection.execute(samples(sa.func.min(_SAMPLE.ts_ns), sa.func.max(_SAMPLE.ts_ns))).one()
    used = _SAMPLE.allocated_bytes if whole.peak_allocated_bytes else _SAMPLE.reserved_bytes
    stretch = ((_SAMPLE.ts_ns - earliest) // ((latest - earliest) // CURVE_POINTS + 1)).label("stretch")
    query = samples(stretch, sa.func.min(_SAMPLE.ts_ns).label("ts_ns"), sa.func.max(used).label("used"))
    rows = scope.rows(query.group_by("stretch").order_by("stretch"))
    return [MemoryPoint(whole.rank, None, None, None, row["ts_ns"], row["used"]) for row in rows]
