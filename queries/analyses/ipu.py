"""What an IPU compiled, ran and moved."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from profdb.db.tables import details
from profdb.queries.results import Tabular
from profdb.queries.scope import (
    SOURCE,
    Query,
    Scope,
    grouped,
)

_EVENT, _TENSOR = details.ipu_event.c, details.ipu_tensor.c


@dataclass(frozen=True)
class Module:
    rank: int
    module: str | None
    compilations: int
    compile_ns: int
    recompile_ns: int
    """The time of all but its first compilation on each device."""
    executions: int


@dataclass(frozen=True)
class Ipu(Tabular):
    events: int
    compilations: int
    """Every `COMPILE_END`, with a report or without."""
    compile_ns: int
    recompiled: list[str]
    """The modules that one device compiled more than once."""
    to_device_bytes: int
    to_host_bytes: int
    modules: list[Module]


def _events(scope: Scope, *columns: Any) -> Query:
    query = scope.select(details.ipu_event, *columns).where(scope.at_step(details.ipu_event))
    return query.order_by(SOURCE.rank, SOURCE.id, _EVENT.seq)


def ipu(scope: Scope) -> Ipu:
    events = scope.rows(_events(scope, SOURCE.rank, _EVENT.ordinal, _EVENT.type, _EVENT.module, _EVENT.dur_ns))
    modules, recompiled = [], set()
    for (rank, module), found in grouped(
        (e for e in events if e["module"]), lambda e: (e["rank"], e["module"])
    ).items():
        compiled = [event for event in found if event["type"] == "COMPILE_END"]
        again = [event for of_device in grouped(compiled, "ordinal").values() for event in of_device[1:]]
        first_ns, again_ns = (sum(event["dur_ns"] or 0 for event in some) for some in (compiled, again))
        modules.append(
            Module(rank, module, len(compiled), first_ns, again_ns, Counter(e["type"] for e in found)["EXECUTE"])
        )
        recompiled |= {module} if again else set()
    query = scope.select(details.ipu_tensor, _EVENT.type, sa.func.sum(_TENSOR.size_bytes).label("size"))
    query = query.join(details.ipu_event, (_EVENT.source_id == _TENSOR.source_id) & (_EVENT.seq == _TENSOR.event_seq))
    moved = scope.rows(query.where(scope.at_step(details.ipu_event)).group_by(_EVENT.type))
    sizes = {row["type"]: row["size"] or 0 for row in moved}
    ends = [event["dur_ns"] or 0 for event in events if event["type"] == "COMPILE_END"]
    to_device, to_host = (sizes.get(f"{way}_TRANSFER", 0) for way in ("HOST_TO_DEVICE", "DEVICE_TO_HOST"))
    return Ipu(len(events), len(ends), sum(ends), sorted(recompiled), to_device, to_host, modules)


def records(scope: Scope) -> list[bytes]:
    return scope.values(_events(scope, _EVENT.record))
