"""Every kind of file that Ascend and MindSpore write: its name, its reader, and the fact that it tells."""

from collections.abc import Callable
from dataclasses import dataclass

from profdb.ingest.formats.ascend import (
    aicpu,
    clock,
    cluster,
    framework,
    hwts,
    memory,
    minddata,
    op_tables,
    op_times,
    steps,
)
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.source import Source


@dataclass(frozen=True)
class FileKind:
    format: str
    name: str
    """A pattern. `{d}` is the device id, and `{slice}` the ending of a raw file."""
    read: Callable[[Source, Recording], None] | None
    fact: str | None = None
    """Kinds with one fact stand in the order of their exactness."""
    role: str | None = None
    """The name under which other sources ask for it."""
    needs: tuple[str, ...] = ()
    reason: str = ""
    """Why a kind without a reader is skipped."""

    @property
    def pattern(self) -> str:
        raw_ending = r"(?:\.(?P<device>\d{1,9}))?(?:\.slice_\d{1,9})?"
        return (
            self.name.replace(".", r"\.")
            .replace("*", ".*")
            .replace("{d}", r"(?P<device>\d{1,9})")
            .replace("{slice}", raw_ending)
        )

    @property
    def is_raw(self) -> bool:
        return "{slice}" in self.name or self.role in ("info", "start")


_CLOCK = ("info", "start")
_NAMES = ("task_desc", "graph_desc", "framework")
_STEPS = (*_CLOCK, "training_trace", "step_trace")
_TIMES = (*_NAMES, *_STEPS)
_DISPLAY = (*_TIMES, "origin")

KINDS = [
    FileKind(
        "ascend.hwts", "hwts.log.data.45.dev.profiler_default_tag{slice}", hwts.read_binary, "aicore", needs=_TIMES
    ),
    FileKind("ascend.hwts_text", "output_format_data_hwts_{d}.txt", hwts.read_text, "aicore", needs=_TIMES),
    FileKind("mindspore.tasks", "output_timeline_data_{d}.txt", op_times.read_task_table, "aicore", needs=_TIMES),
    FileKind(
        "mindspore.timeline",
        "(ascend_)?timeline_detail_{d}.json",
        op_times.read_display_timeline,
        "aicore",
        needs=_DISPLAY,
    ),
    FileKind(
        "mindspore.timeline",
        "(ascend_)?timeline_display_{d}.json",
        op_times.read_display_timeline,
        "aicore",
        needs=_DISPLAY,
    ),
    FileKind(
        "mindspore.averages", "aicore_intermediate_{d}_detail.csv", op_times.read_average_table, "aicore", needs=_NAMES
    ),
    FileKind(
        "mindspore.averages", "output_op_compute_time_{d}.txt", op_times.read_average_text, "aicore", needs=_NAMES
    ),
    FileKind(
        "mindspore.averages",
        "output_op_compute_time_detail_{d}.txt",
        op_times.read_average_report,
        "aicore",
        needs=_NAMES,
    ),
    FileKind("mindspore.type_totals", "aicore_intermediate_{d}_type.csv", op_times.read_type_table, "aicore"),
    FileKind("mindspore.timeline", "gpu_timeline_detail_{d}.json", op_times.read_display_timeline, "gpu_timeline"),
    FileKind("mindspore.timeline", "gpu_timeline_display_{d}.json", op_times.read_display_timeline, "gpu_timeline"),
    FileKind("mindspore.timeline_summary", "(ascend_|gpu_)?timeline_summary_{d}.json", op_times.read_timeline_summary),
    FileKind("mindspore.timeline_origin", "min_cycle_counter_{d}.txt", op_times.read_origin, role="origin"),
    FileKind(
        "ascend.framework",
        "Framework.host.(vm.)?task_desc_info{slice}",
        framework.read_raw,
        "framework",
        "task_desc",
        ("task_desc", "graph_desc"),
    ),
    FileKind(
        "ascend.framework",
        "Framework.host.(vm.)?graph_desc_info{slice}",
        framework.read_raw,
        "framework",
        "graph_desc",
        ("graph_desc",),
    ),
    FileKind("mindspore.framework", "framework_raw_{d}.csv", framework.read_parsed, "framework", "framework"),
    FileKind(
        "ascend.training_trace",
        "training_trace.46.dev.profiler_default_tag{slice}",
        steps.read_binary,
        "steps",
        "training_trace",
        _CLOCK,
    ),
    FileKind(
        "mindspore.step_trace", "step_trace_raw_{d}_detail_time.csv", steps.read_table, "steps", "step_trace", _CLOCK
    ),
    FileKind("ascend.step_points", "Framework.host.(vm.)?point{slice}", steps.read_points, "points"),
    FileKind("mindspore.step_points", "step_trace_point_info(_{d})?.json", steps.read_point_info, "points"),
    FileKind("ascend.aicpu", "DATA_PREPROCESS.(dev.)?AICPU{slice}", aicpu.read_log, "aicpu", needs=_STEPS),
    FileKind("mindspore.aicpu", "aicpu_intermediate_{d}.csv", aicpu.read_table, "aicpu", needs=_STEPS),
    FileKind("mindspore.aicpu", "output_data_preprocess_aicpu_{d}.txt", aicpu.read_text, "aicpu", needs=_STEPS),
    FileKind("minddata.device_queue", "device_queue_profiling_{d}.txt", minddata.read_queue),
    FileKind("minddata.dataset_iterator", "dataset_iterator_profiling_{d}.txt", minddata.read_queue),
    FileKind("minddata.get_next", "DATA_PREPROCESS.(dev.)?AICPUMI{slice}", minddata.read_get_next, "get_next"),
    FileKind("minddata.get_next", "minddata_(aicpu|getnext_profiling)_{d}.txt", minddata.read_get_next, "get_next"),
    FileKind("minddata.pipeline", "pipeline_profiling_{d}.json", minddata.read_pipeline_json, "pipeline"),
    FileKind("minddata.pipeline", "minddata_pipeline_raw_{d}.csv", minddata.read_pipeline_table, "pipeline"),
    FileKind("minddata.cpu_use", "minddata_cpu_utilization_{d}.json", minddata.read_cpu_use),
    FileKind("mindspore.gpu_ops", "gpu_op_detail_info_{d}.csv", op_tables.read_details),
    FileKind("mindspore.gpu_op_types", "gpu_op_type_info_{d}.csv", op_tables.read_types),
    FileKind("mindspore.gpu_activity", "gpu_activity_data_{d}.csv", op_tables.read_activities),
    FileKind("mindspore.cpu_ops", "cpu_op_detail_info_{d}.csv", op_tables.read_details),
    FileKind("mindspore.cpu_op_types", "cpu_op_type_info_{d}.csv", op_tables.read_types),
    FileKind("mindspore.flops", "flops_{d}.txt", op_tables.read_flops),
    FileKind("mindspore.flops_summary", "flops_summary_{d}.json", op_tables.read_flops_summary),
    FileKind("mindspore.memory_summary", "memory_usage_summary_{d}.json", memory.read_summary),
    FileKind("mindspore.memory", "memory_usage_details_{d}.json", memory.read_details),
    FileKind("mindspore.hccl", "hccl_raw_{d}.csv", cluster.read_hccl),
    FileKind("mindspore.stages", "ascend_cluster_analyse_*_{d}.csv", cluster.read_stages),
    FileKind("ascend.info", "info.json.{d}", clock.read_info, role="info"),
    FileKind("ascend.start", "(host_start.log|start_info).{d}", None, role="start", reason="it only dates the capture"),
    FileKind("ascend.end", "end_info.{d}", None, reason="it only dates the capture"),
    FileKind(
        "ascend.transfer_log",
        "DATA_PREPROCESS.(dev.)?TDT{slice}",
        None,
        reason="the device queue file has these batches",
    ),
]
