"""What an IPU compiled, ran and moved."""

from collections import Counter
from dataclasses import dataclass

from profdb.queries.analyses.scope import Scope, grouped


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
class Ipu:
    events: int
    compilations: int
    """Every `COMPILE_END`, with a report or without."""
    compile_ns: int
    recompiled: list[str]
    """The modules that one device compiled more than once."""
    to_device_bytes: int
    to_host_bytes: int
    modules: list[Module]


def _only(scope: Scope, alias: str = "t") -> str:
    return "1 = 1" if scope.step is None else f"{alias}.step = :step"


def ipu(scope: Scope) -> Ipu:
    events = scope.rows("ipu_event", "s.rank, t.ordinal, t.type, t.module, t.dur_ns", _only(scope))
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
    moved = scope.rows(
        "ipu_tensor JOIN ipu_event e ON e.source_id = t.source_id AND e.seq = t.event_seq",
        "e.type, sum(t.size_bytes) AS size",
        f"{_only(scope, 'e')} GROUP BY 1",
        "",
    )
    sizes = {row["type"]: row["size"] or 0 for row in moved}
    ends = [event["dur_ns"] or 0 for event in events if event["type"] == "COMPILE_END"]
    to_device, to_host = (sizes.get(f"{way}_TRANSFER", 0) for way in ("HOST_TO_DEVICE", "DEVICE_TO_HOST"))
    return Ipu(len(events), len(ends), sum(ends), sorted(recompiled), to_device, to_host, modules)


def records(scope: Scope) -> list[bytes]:
    return [row["record"] for row in scope.rows("ipu_event", "t.record", _only(scope))]
