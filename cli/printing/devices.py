"""The analyses of what a device held and did."""

from dataclasses import replace
from typing import Any

import profdb
from profdb.cli.output import nothing, print_section, sparkline, write

__all__ = ["aicore", "flops", "memory"]


def aicore(found: "profdb.AicoreReport", run: str, **_: object) -> None:
    print_section("Operator types", found.types)
    print_section("Operators", found.operators)
    if not found.types:
        nothing(run, "AI Core operators that match")


def memory(found: "profdb.Memory", run: str, node: int | None, **_: object) -> None:
    from profdb.text import size

    print_section("Peak", found.ranks)
    print_section("Components", found.components[:20])
    for of_rank in dict.fromkeys(holder.rank for holder in found.holders):
        own = [
            replace(h, operator=h.operator or ("(outside any call)" if h.tensors else "(before the capture)"))
            for h in found.holders
            if h.rank == of_rank
        ]
        columns = ["size_bytes", "peak_percent", "phase", "operator", "module", "tensors"]
        print_section(f"Who holds the peak on rank {of_rank}, device {own[0].device}", own[:10], columns)
    curves: dict[tuple[int, int | None], list[Any]] = {}
    for point in found.curve:
        curves.setdefault((point.rank, point.graph_id), []).append(point)
    for (of_rank, graph_id), points in curves.items():
        peak = max(points, key=lambda point: point.used_bytes or 0)
        where = "over time" if graph_id is None else f"graph {graph_id}, at most at node {peak.node} ({peak.name})"
        write()
        write(f"Rank {of_rank}, {where}: {size(peak.used_bytes or 0)}")
        write(sparkline([point.used_bytes or 0 for point in points], pick=max))
    print_section(f"Tensors alive at node {node}", found.tensors)
    if not (found.ranks or found.curve):
        nothing(run, "memory profile")


def flops(found: "profdb.Flops", run: str, **_: object) -> None:
    print_section("The whole model", found.ranks)
    print_section("Operators with the most", found.operators[:20])
    if not (found.ranks or found.operators):
        nothing(run, "FLOPs counts")
