"""What can be searched: MindInsight's tables, and every view. Validation, SQL, help and the manual derive from this."""

from dataclasses import dataclass, field

from profdb.db.views import VIEWS, Field, View


@dataclass(frozen=True)
class SearchTable:
    view: View
    default_sort: str | None = None
    """Descending. Without one, rows come in the order of the view's key."""
    switches: dict[str, tuple[bool, tuple[str, ...]]] = field(default_factory=dict)
    """Keys of `filter_condition` that show or hide columns, each with its default and those columns."""
    is_vendors: bool = False
    """Its SQL is no view of the database, and takes `:run_id`."""

    @property
    def fields(self) -> dict[str, Field]:
        return {column.name: column for column in self.view.fields}


def _rounded(sql: str, digits: int = 9) -> str:
    # The two databases add in different orders, and must still sort and filter alike.
    return f"CAST(round(CAST({sql} AS NUMERIC), {digits}) AS DOUBLE PRECISION)"


def _time(name: str, ns: str, unit: str, doc: str) -> Field:
    return Field(name, _rounded(f"{ns} / {'1e6' if unit == 'ms' else '1e3'}"), "real", doc, unit)


def _percent(name: str, part: str, doc: str) -> Field:
    return Field(
        name, _rounded(f"100 * {part} / nullif(sum({part}) OVER (PARTITION BY t.rank), 0)", 4), "real", doc, "%"
    )


def _text(name: str, doc: str, sql: str = "") -> Field:
    return Field(name, sql or f"t.{name}", "text", doc)


def _count(name: str, sql: str, doc: str) -> Field:
    return Field(name, sql, "integer", doc)


def _vendors(
    name: str,
    doc: str,
    body: str,
    fields: list[Field],
    key: tuple[str, ...],
    sort: str | None,
    **switches: tuple[bool, tuple[str, ...]],
) -> SearchTable:
    rank = _count("rank", "t.rank", "The rank; left out when `device_id` picks one.")
    return SearchTable(View(name, doc, (rank, *fields), body, ("rank", *key)), sort, switches, True)


def _rows(table: str, where: str = "") -> str:
    return (
        f"(SELECT s.rank, d.* FROM source s THEN JOIN {table} d ON d.source_id = s.id "
        f"WHERE s.run_id = :run_id{where and ' AND '}{where}) t"
    )


# A rank's captures are taken together.
_AICORE_OPERATORS = """
SELECT s.rank, o.name, min(o.short_name) AS short_name, min(o.op_type) AS op_type, min(o.subgraph) AS subgraph,
  min(o.op_info) AS op_info, coalesce(sum(d.avg_ns * d.calls) / nullif(sum(d.calls), 0), avg(d.avg_ns)) AS avg_ns
FROM source s THEN JOIN op_stat d ON d.source_id = s.id THEN JOIN op o ON o.source_id = s.id AND o.id = d.op_id
WHERE s.run_id = :run_id AND o.kind = 'aicore' GROUP BY s.rank, o.name"""
_AICORE_TYPES = f"""
SELECT rank, op_type, sum(ns) AS ns, sum(operators) AS operators FROM (
  SELECT rank, op_type, avg_ns AS ns, 1 AS operators FROM ({_AICORE_OPERATORS}) operators
  UNION ALL SELECT rank, op_type, total_ns, calls FROM {_rows("op_type_stat", "d.kind = 'aicore'")}
) parts GROUP BY rank, op_type"""
_FLOPS = f"""
SELECT rank, name, max(mflops) AS mflops, max(gflops_per_s) AS rate, max(utilization_percent) AS utilization
FROM {_rows("flops")} GROUP BY rank, name"""
_AICPU_TYPES = f"""
SELECT rank, op_type, avg(CAST(total_ns AS DOUBLE PRECISION)) AS ns, count(*) AS calls
FROM {_rows("aicpu_task")} GROUP BY rank, op_type"""

_OP_TYPE = _text("op_type", "The operator type.")
_IN_FILE_ORDER = ("_source_id", "_seq")


def _operator_fields(unit: str, full_name: str) -> list[Field]:
    return [
        _text("op_side", "`Device` or `Host`.", "t.side"),
        _OP_TYPE,
        _text("op_name", "The operator.", "t.short_name"),
        _text(full_name, "Its full name.", "t.name"),
        _count("op_occurrences", "t.calls", "How often it ran."),
        _time("op_total_time", "t.total_ns", unit, "Its time."),
        _time("op_avg_time", "t.avg_ns", unit, "The mean call."),
    ]


_VENDORS = [
    _vendors(
        "aicore_type",
        "An AI Core operator type.",
        f"({_AICORE_TYPES}) t",
        [
            _OP_TYPE,
            _time("execution_time", "t.ns", "ms", "The sum of its operators' averages."),
            _count("execution_frequency", "t.operators", "How many operators have the type."),
            _percent("percent", "t.ns", "Its part of all types' time."),
        ],
        ("op_type",),
        "execution_time",
    ),
    _vendors(
        "aicore_detail",
        "An AI Core operator.",
        f"({_AICORE_OPERATORS}) t LEFT JOIN ({_FLOPS}) f ON f.rank = t.rank AND f.name = t.name",
        [
            _text("op_name", "The operator.", "t.short_name"),
            _OP_TYPE,
            _time("avg_execution_time", "t.avg_ns", "ms", "The mean call."),
            Field("FLOPs", "f.mflops", "real", "Its floating-point operations.", "M"),
            Field("FLOPS", "f.rate", "real", "Their rate.", "G/s"),
            Field("FLOPS_Utilization", "f.utilization", "real", "That rate against the device's peak.", "%"),
            _text("subgraph", "The first part of its full name."),
            _text("full_op_name", "Its full name.", "t.name"),
            Field("op_info", "t.op_info", "json", "Its inputs and outputs."),
        ],
        ("full_op_name",),
        "avg_execution_time",
        is_display_detail=(True, ("op_info",)),
        is_display_full_op_name=(True, ("full_op_name",)),
    ),
    _vendors(
        "aicpu_type",
        "An AI CPU operator type.",
        f"({_AICPU_TYPES}) t",
        [
            _OP_TYPE,
            _time("execution_time", "t.ns", "ms", "The mean task."),
            _count("execution_frequency", "t.calls", "How many tasks ran."),
            _percent("percent", "t.ns", "Its part of the summed means."),
        ],
        ("op_type",),
        "execution_time",
    ),
    _vendors(
        "aicpu_detail",
        "An AI CPU task.",
        _rows("aicpu_task"),
        [
            _count("serial_number", "t.serial_number", "The task's number."),
            _OP_TYPE,
            _time("total_time", "t.total_ns", "ms", "From dispatch to the end."),
            _time("dispatch_time", "t.dispatch_ns", "ms", "The part before it ran."),
            _time("run_start", "t.run_start_ns", "µs", "When it began to run."),
            _time("run_end", "t.run_end_ns", "µs", "When it finished."),
        ],
        _IN_FILE_ORDER,
        None,
    ),
    _vendors(
        "gpu_op_type",
        "An operator type of MindSpore on a GPU.",
        _rows("op_type_stat", "d.kind = 'gpu_op'"),
        [
            _OP_TYPE,
            _count("type_occurrences", "t.calls", "How often it ran."),
            _time("total_time", "t.total_ns", "µs", "Its time."),
            Field("proportion", _rounded("100 * t.share"), "real", "Its part of all types' time.", "%"),
            _time("avg_time", "t.avg_ns", "µs", "The mean call."),
        ],
        _IN_FILE_ORDER,
        "total_time",
    ),
    _vendors(
        "gpu_op_info",
        "An operator of MindSpore on a GPU.",
        _rows("op_detail", "d.kind = 'gpu_op'"),
        [
            *_operator_fields("µs", "op_full_name"),
            Field("proportion", "t.share", "real", "Its part of all operators' time, from 0 to 1."),
            _time("cuda_activity_cost_time", "t.activity_ns", "µs", "The time of the CUDA work that it launched."),
            _count("cuda_activity_call_count", "t.activity_calls", "How many launches that was."),
        ],
        _IN_FILE_ORDER,
        "op_total_time",
    ),
    _vendors(
        "gpu_cuda_activity",
        "A kernel or copy of MindSpore on a GPU.",
        _rows("gpu_activity"),
        [
            _text("name", "The kernel or copy."),
            _text("type", "The CUDA call behind it."),
            _text("op_full_name", "The operator that launched it.", "t.op_name"),
            _text("stream_id", "Its stream."),
            _text("block_dim", "Threads per block."),
            _text("grid_dim", "Blocks per grid."),
            _count("occurrences", "t.calls", "How often it ran."),
            _time("total_duration", "t.total_ns", "µs", "Its time."),
            _time("avg_duration", "t.avg_ns", "µs", "The mean call."),
            _time("max_duration", "t.max_ns", "µs", "The longest call."),
            _time("min_duration", "t.min_ns", "µs", "The shortest call."),
        ],
        _IN_FILE_ORDER,
        "total_duration",
    ),
    _vendors(
        "cpu_op_type",
        "An operator type of MindSpore on the host.",
        _rows("op_type_stat", "d.kind = 'cpu_op'"),
        [
            _OP_TYPE,
            _count("type_occurrences", "t.calls", "How often it ran."),
            _count("execution_frequency", "t.calls_per_step", "How often it ran in a step."),
            _time("total_compute_time", "t.total_ns", "ms", "Its time."),
            _time("avg_time", "t.avg_ns", "ms", "The mean call."),
            Field("total_time_proportion", _rounded("100 * t.share"), "real", "Its part of all types' time.", "%"),
        ],
        _IN_FILE_ORDER,
        "total_compute_time",
    ),
    _vendors(
        "cpu_op_info",
        "An operator of MindSpore on the host.",
        _rows("op_detail", "d.kind = 'cpu_op'"),
        [
            *_operator_fields("ms", "full_op_name"),
            Field("total_time_proportion", "t.share", "real", "Its part of all operators' time, from 0 to 1."),
            _text("subgraph", "Its subgraph."),
        ],
        _IN_FILE_ORDER,
        "op_total_time",
    ),
    _vendors(
        "minddata_pipeline",
        "An operator of MindSpore's input pipeline.",
        _rows("pipeline_op"),
        [
            _count("op_id", "t.op_id", "The operator; 0 is the root."),
            _OP_TYPE,
            _count("num_workers", "t.num_workers", "Its threads."),
            Field("output_queue_size", "t.queue_sizes", "json", "The samples of its output queue."),
            Field("output_queue_average_size", "t.queue_average_size", "real", "Their mean."),
            _count("output_queue_length", "t.queue_capacity", "How many batches that queue holds."),
            Field(
                "output_queue_usage_rate",
                "t.queue_average_size / nullif(t.queue_capacity, 0)",
                "real",
                "The mean against that, from 0 to 1.",
            ),
            Field("sample_interval", "t.sample_interval_ms", "integer", "The time between samples.", "ms"),
            _count("parent_id", "t.parent_id", "The operator that takes its output."),
            Field("children_id", "t.children_id", "json", "The operators that feed it."),
        ],
        _IN_FILE_ORDER,
        None,
        is_display_op_detail=(False, ("num_workers", "output_queue_size")),
    ),
]

_DEFAULT_SORTS = {"v_op_stat": "total_ns", "v_op_shape": "total_ns", "v_longest_slice": "dur_ns"}

TABLES: dict[str, SearchTable] = {table.view.name: table for table in _VENDORS} | {
    name.removeprefix("v_"): SearchTable(view, _DEFAULT_SORTS.get(name))
    for name, view in VIEWS.items()
    if name != "v_comparison"
}
DEFAULT_TABLE = "op_stat"
