"""Where a step's time went, on the device and on the host. Every figure is a mean for one step."""

from dataclasses import dataclass

import sqlalchemy as sa

from profdb.db.tables import events, rollups
from profdb.ingest.reader.kinds import DEVICE_ROLES, HOST_KINDS
from profdb.queries.scope import (
    OP,
    OP_KEY,
    SOURCE,
    Row,
    Scope,
    by_id,
    grouped,
    mean,
    percent,
)


@dataclass(frozen=True)
class DeviceTime:
    """Compute, exposed communication, memory and idle add up to the span."""

    rank: int
    steps: int
    step_ns: float | None
    span_ns: float
    """From the start of the step's first device work to the end of its last."""
    compute_ns: float
    exposed_communication_ns: float
    memory_ns: float
    idle_ns: float
    communication_ns: float
    """Hidden or not."""
    hidden_percent: float | None
    """The part of communication during which something computed."""
    input_wait_ns: float | None

    @property
    def busy_ns(self) -> float:
        return self.span_ns - self.idle_ns


@dataclass(frozen=True)
class OperatorTime:
    kind: str
    name: str | None
    """The operator's key. Among launchers, None stands for device work whose launch is unknown."""
    calls: float
    time_ns: float
    """Self time on the host. For a launcher, the device time of what it launched."""


@dataclass(frozen=True)
class Breakdown:
    ranks: list[DeviceTime]
    host: list[OperatorTime]
    launchers: list[OperatorTime]
    kernels: list[OperatorTime]
    """The three lists are means over the ranks too, the longest first."""


def breakdown(scope: Scope, top: int = 15) -> Breakdown:
    host, launchers, kernels = operator_times(scope)
    return Breakdown(device_times(scope), host[:top], launchers[:top], kernels[:top])


def device_times(scope: Scope) -> list[DeviceTime]:
    found = []
    rows = scope.all(
        rollups.step_breakdown, rollups.step_breakdown.c.span_ns.is_not(None), scope.counted(rollups.step_breakdown)
    )
    for rank, steps in grouped(rows, "rank").items():
        names = ("span_ns", "compute_ns", "exposed_communication_ns", "memory_ns", "idle_ns", "communication_ns")
        means = {name: mean(row[name] for row in steps) or 0.0 for name in names}
        hidden = percent(means["communication_ns"] - means["exposed_communication_ns"], means["communication_ns"])
        step_ns, input_wait_ns = (mean(row[name] for row in steps) for name in ("dur_ns", "input_wait_ns"))
        found.append(DeviceTime(rank, len(steps), step_ns, **means, hidden_percent=hidden, input_wait_ns=input_wait_ns))
    return found


def operator_times(scope: Scope) -> tuple[list[OperatorTime], list[OperatorTime], list[OperatorTime]]:
    """Host operators, launchers and kernels."""
    covered = scope.select(rollups.step_breakdown, SOURCE.format, sa.func.count().label("steps"))
    covered = covered.where(scope.counted(rollups.step_breakdown)).group_by(SOURCE.format)
    steps = {row["format"]: row["steps"] for row in scope.rows(covered)}
    spent, launcher = rollups.op_step, events.op.alias("launcher")
    keys = (
        *(SOURCE.format, OP.kind, OP.role, OP_KEY.label("name")),
        sa.func.coalesce(launcher.c.op_key, launcher.c.name).label("launcher"),
    )
    sums = (sa.func.sum(spent.c.calls).label("calls"), sa.func.sum(spent.c.self_ns).label("ns"))
    query = scope.select_with_op(spent, *keys, *sums).outerjoin(launcher, by_id(launcher, spent.c.launched_by_op_id))
    rows = scope.rows(query.where(scope.counted(spent)).group_by(*keys))
    on_device = [row for row in rows if row["role"] in DEVICE_ROLES]
    on_host = [row for row in rows if row["kind"] in HOST_KINDS and row["name"] != "ProfilerStep"]

    def ranked(groups: dict[tuple[str, str | None], list[Row]]) -> list[OperatorTime]:
        times = [
            OperatorTime(*key, *(sum(row[c] / steps[row["format"]] for row in found) for c in ("calls", "ns")))
            for key, found in groups.items()
        ]
        return sorted(times, key=lambda time: (-round(time.time_ns, 3), time.name or ""))

    launched = on_device if any(row["launcher"] for row in on_device) else []
    return (
        ranked(grouped(on_host, lambda row: (row["kind"], row["name"]))),
        ranked(grouped(launched, lambda row: ("launcher", row["launcher"]))),
        ranked(grouped(on_device, lambda row: (row["kind"], row["name"]))),
    )
