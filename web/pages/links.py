"""Where a run's operators, modules, functions and findings lead."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

import profdb

Row = Mapping[str, Any]
Ways = dict[str, str]
"""Links by their words. A name itself leads to the first."""

# For each kind of finding: the section that shows it, and the metric that follows it.
_FINDINGS = {
    "input_starvation": ("idle", "input_wait_ns"),
    "idle_device": ("idle", "idle_ns"),
    "synchronisation": ("idle", "idle_ns"),
    "allocator_calls": ("idle", "idle_ns"),
    "garbage_collection": ("idle", "idle_ns"),
    "exposed_copies": ("split", "step_ns"),
    "outside_operators": ("code", "idle_ns"),
    "exposed_communication": ("ranks", "exposed_communication_ns"),
    "slow_rank": ("ranks", "step_ns"),
    "slow_link": ("ranks", "exposed_communication_ns"),
    "below_roofline": ("roofline", "compute_ns"),
    "dominant_operator": ("operator-table", "compute_ns"),
    "memory_near_capacity": ("memory", "peak_memory_bytes"),
    "not_finite": ("tensors", None),
    "recompilation": ("ipu", None),
    "lost_input": ("sources", None),
    "not_examined": ("operator-table", None),
}
_LONGEST_IN_URL = 2000
_INSTANCE = re.compile(r"_(\d+|\*)(?=/|$)")


def link(path: str, /, **query: Any) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "", [])}
    return f"{path}?{urlencode(given, doseq=True, errors='replace')}" if given else path


class Links:
    def __init__(self, db: "profdb.Database", run: "profdb.Run", rank: int | None = None) -> None:
        self.run, self._rank = run, rank
        known = db.sql(
            "SELECT kind, name, op_key, sum(total_ns) FROM v_op_stat WHERE run = :run GROUP BY 1, 2, 3",
            {"run": run.run},
        ).rows
        self.kinds = sorted({kind for kind, *_ in known})
        self._operators: dict[tuple[str | None, str], tuple[str, str]] = {}
        for kind, name, key, _ in sorted(known, key=lambda row: (row[3] or 0, row[:3])):
            self._operators |= {(of_kind, text): (kind, key) for of_kind in (kind, None) for text in (name, key)}
        self._has_loader = bool(db.search(run.run, where="role=input", limit=1))
        modules = db.sql("SELECT DISTINCT module FROM v_module_stat WHERE run = :run", {"run": run.run}).rows
        self._modules = {_INSTANCE.sub("", module) for (module,) in modules}
        self.has_events = bool(db.search(run.run, "source", where=["slices>0", "has_events=true"], limit=1))

    def timeline(self, **place: Any) -> Ways:
        return (
            {"timeline": link("/timeline", run=self.run.run, **{"rank": self._rank} | place)} if self.has_events else {}
        )

    def history(self, **series: Any) -> Ways:
        return {"history": link("/history", workload=self.run.workload, **series)} if self.run.workload else {}

    def resolve(self, name: str | None, kind: str | None = None) -> tuple[str, str] | None:
        """The kind and the key of the operator with this name or key; of several kinds, the one that takes longest."""
        return None if name is None else self._operators.get((kind, name))

    def operator(self, name: str | None, kind: str | None = None) -> Ways:
        if name is None or not (found := self.resolve(name, kind)):
            return {}
        kind, key = found
        name = name if len(name) <= _LONGEST_IN_URL else key
        page = {"operator": link("/operator", run=self.run.run, kind=kind, name=name or [""])}
        return page | (self.history(operator=key, kind=kind) | self.timeline(find=name, kind=kind) if name else {})

    def module(self, path: str | None) -> Ways:
        if not path or _INSTANCE.sub("", path) not in self._modules:
            return {}
        return self.history(module=path) | self.timeline(find=path.rpartition("/")[2].removesuffix("*"))

    def function(self, name: str | None, line: int | None) -> Ways:
        return self.timeline(find=f"({line}): {name}" if line else name) if name else {}

    def finding(self, finding: "profdb.Finding") -> Ways:
        section, metric = _FINDINGS.get(finding.code, ("split", "step_ns"))
        metric = "step_ns" if metric == "input_wait_ns" and not self._has_loader else metric
        of_rank = {"rank": finding.ranks[0]} if finding.ranks else {}
        general = self.history(metric=metric) | self.timeline(path=1, **of_rank) if metric else {}
        return {"details": f"#{section}"} | general | self.operator(finding.operator)

    def cause(self, cause: "profdb.Cause") -> Ways:
        operator = self.operator(cause.operator or cause.kernel)
        return (
            self.function(cause.function, cause.line)
            | self.module(cause.module)
            | ({"operator": operator["operator"]} if operator else {})
            or operator
        )
