"""Where a step's time went, on the device and on the host. Every figure is a mean for one step."""

from dataclasses import dataclass

from profdb.queries.analyses.scope import Row, Scope, grouped, mean, percent

HOST_KINDS = (
    "cpu_op",
    "user_annotation",
    "python_function",
    "cuda_runtime",
    "cuda_driver",
    "npu_runtime",
    "tf_op",
    "synapse_call",
    "host",
    "other",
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
    rows = scope.rows("step_breakdown", "s.rank, t.*", f"t.span_ns IS NOT NULL AND {scope.counted()}")
    for rank, steps in grouped(rows, "rank").items():
        names = ("span_ns", "compute_ns", "exposed_communication_ns", "memory_ns", "idle_ns", "communication_ns")
        means = {name: mean(row[name] for row in steps) or 0.0 for name in names}
        hidden = percent(means["communication_ns"] - means["exposed_communication_ns"], means["communication_ns"])
        step_ns, input_wait_ns = (mean(row[name] for row in steps) for name in ("dur_ns", "input_wait_ns"))
        found.append(DeviceTime(rank, len(steps), step_ns, **means, hidden_percent=hidden, input_wait_ns=input_wait_ns))
    return found


def operator_times(scope: Scope) -> tuple[list[OperatorTime], list[OperatorTime], list[OperatorTime]]:
    """Host operators, launchers and kernels."""
    covered = scope.rows("step_breakdown", "s.format, count(*) AS steps", f"{scope.counted()} GROUP BY 1", "")
    steps = {row["format"]: row["steps"] for row in covered}
    rows = scope.rows(
        "op_step JOIN op o ON o.source_id = t.source_id AND o.id = t.op_id "
        "LEFT JOIN op b ON b.source_id = t.source_id AND b.id = t.launched_by_op_id",
        "s.format, o.kind, o.role, coalesce(o.op_key, o.name) AS name, coalesce(b.op_key, b.name) AS launcher, "
        "sum(t.calls) AS calls, sum(t.self_ns) AS ns",
        f"{scope.counted('t.counted = 1')} GROUP BY 1, 2, 3, 4, 5",
        "",
    )
    on_device = [row for row in rows if row["role"] in ("compute", "communication", "memory")]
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
