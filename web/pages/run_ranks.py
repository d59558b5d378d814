"""The tab of a run's page that sets its ranks side by side."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from profdb.web.pages.run_view import ALL_ROWS, RunView

_FIGURES = ("step_ns", "compute_ns", "exposed_communication_ns", "transfer_ns", "wait_ns", "peak_memory_bytes")
_WAITING = ("exposed_communication_ns", "wait_ns")


def ranks(view: RunView) -> None:
    cluster, collectives = view.cluster, view.db.collectives(view.run, **view.chosen, top=ALL_ROWS)
    shades = {column: _shades(cluster.ranks, column) for column in _FIGURES} if len(cluster.ranks) > 1 else {}
    shades = {column: found for column, found in shades.items() if found}
    links = [each for each in cluster.links if view.rank in (None, each.rank)]
    of_ranks = {
        "size": 8,
        "named": "rank",
        "ways": lambda row: view.links.of_rank(row["rank"]),
        "style": lambda row, column: f"heat{shades.get(column, {}).get(row['rank'], 0)}",
    }
    view.add(replace(cluster, ranks=cluster.ranks if shades else [], links=links).layout(), ranks=of_ranks)
    view.add(collectives.layout())
    view.values |= {"cluster": cluster, "collectives": collectives, "shades": shades}


def _shades(times: Sequence[Any], column: str) -> dict[int, int]:
    """From 0 to 4, by how much more a rank works than the usual one, or how much less it waits. A little stays pale."""
    values = {each.rank: getattr(each, column) for each in times if getattr(each, column) is not None}
    if not any(values.values()):
        return {}
    usual, sign = median(values.values()), -1 if column in _WAITING else 1
    beyond = {rank: max(0, sign * (value - usual)) for rank, value in values.items()}
    step_ns = max(each.step_ns or 0 for each in times) if column.endswith("_ns") else 0
    darkest = max(*beyond.values(), max(values.values()) / 4, step_ns / 10)
    return {rank: round(4 * value / darkest) for rank, value in beyond.items()}
