"""What the writers of Chrome traces mean by their categories, process names and header keys."""

import re
from decimal import Decimal
from typing import Any

from profdb.ingest.reader import kinds
from profdb.ingest.reader.chrome.events import SiteKey, id_text
from profdb.ingest.reader.recording import Recording, Site, Step, Track
from profdb.ingest.reader.text import flatten
from profdb.ingest.reader.values import json_integer

_OLD_CATEGORIES = {
    "operator": "cpu_op",
    "runtime": "cuda_runtime",
    "memcpy": "gpu_memcpy",
    "memset": "gpu_memset",
    "op": "tf_op",
    "enqueue": "host",
    "dequeue": "host",
    "xpu_runtime": "cuda_runtime",
    "mtia_runtime": "cuda_runtime",
    "privateuse1_runtime": "cuda_runtime",
}
_ASCEND_CORES = re.compile(r"(KERNEL_)?(AI_?CORE|AI_VECTOR_CORE|AIVEC|AIV|AI_?CPU|MIX_AI[CV]|DSA_SQE|FFTS_PLUS)")
_STEP = re.compile(r"ProfilerStep#([0-9]{1,18})")
_ITERATION = re.compile(r"Iteration ([0-9]{1,18})")
_TF_STREAM = re.compile(r"(.*)/stream:(all|\d+)")
_SETTINGS = ("with_stack", "with_flops", "with_modules", "record_shapes", "profile_memory")
ASCEND_DEVICE_PROCESSES = ("Ascend Hardware", "HCCL", "Communication")


def classify(recording: Recording, sites: dict[SiteKey, int]) -> None:
    """Give each slice's site its kind, now that every process has its name."""
    streams = {m[1] for t in recording.tracks if (m := _TF_STREAM.match(t.process)) and m[2] != "all"}
    for key, number in sites.items():
        site = recording.sites[number]
        if site.kind:
            continue
        track = recording.tracks[site.track]
        if key.exported:
            kind, role, track.device = key.exported
            site.kind, site.op_type = kind or "other", key.op_type
            site.role = role if role in ("compute", "communication", "memory", "input") else None
            continue
        site.kind = "async" if key.phase == "b" else _kind(key, track)
        if site.kind == "tf_op":
            site.op_type = site.name
            if stream := _TF_STREAM.match(track.process):
                site.kind, track.device = "kernel", stream[1]
                site.dropped = stream[2] == "all" and stream[1] in streams
        if track.process in ASCEND_DEVICE_PROCESSES:
            track.device = recording.facts.device
        elif kinds.kind_of(site.kind).launched and track.device is None:
            track.device = track.pid
        mark_step(site, recording.options.step_marker)


def _kind(key: SiteKey, track: Track) -> str:
    category = (key.category or "").lower()
    if track.process == "Overlap Analysis":
        return "summary"
    if track.process == "CANN":
        return "npu_runtime"
    if track.process == "Ascend Hardware":
        # Rows with a category retell the step: Iteration Time, FP_BP Time, Reduce.
        return "summary" if category else "kernel" if _ASCEND_CORES.fullmatch(key.op_type or "") else "npu_task"
    if track.process in ASCEND_DEVICE_PROCESSES and not category:
        return "kernel" if key.name.lower().startswith("hcom") else "npu_task"
    if category in kinds.KINDS:
        return category
    return _OLD_CATEGORIES.get(category) or ("synapse_call" if key.name.startswith("call:") else "other")


def mark_step(site: Site, marker: str | None) -> None:
    # The device's copy of a marker is not another step.
    if site.kind == "gpu_user_annotation":
        return
    if marker is not None:
        match = re.search(marker, site.name)
    else:
        match = (_ITERATION if site.category == "Iteration Time" else _STEP).fullmatch(site.name)
    if match:
        number = match[1] if match.re.groups else None
        site.marks_step = True
        site.step = int(number) if number and re.fullmatch(r"[0-9]{1,18}", number) else None


def apply_header(recording: Recording, header: dict[str, Any], *, has_memory: bool) -> None:
    facts = recording.facts
    distributed = _object(header.get("distributedInfo"))
    facts.rank = _count(distributed.get("rank"))
    facts.world_size = _count(distributed.get("world_size"))
    facts.host = header["host_name"] if isinstance(header.get("host_name"), str) else None
    recording.time_offset_ns += _count(header.get("baseTimeNanoseconds"), 2**62) or 0

    devices = sorted({track.device for track in recording.tracks if track.device is not None})
    if len(devices) == 1 and facts.device is None:
        facts.device = devices[0]
    properties = header.get("deviceProperties")
    gpus = [_object(gpu) for gpu in properties] if isinstance(properties, list) else []
    gpu = next((gpu for gpu in gpus if id_text(gpu.get("id")) in devices), gpus[0] if gpus and devices else {})
    facts.device_model = str(gpu["name"]) if gpu.get("name") else facts.device_model
    if has_memory and (capacity := _count(gpu.get("totalGlobalMem"), 2**62)):
        recording.add("memory_summary", capacity_bytes=capacity)

    recording.settings.update(flatten({key: _flag(header.get(key)) for key in _SETTINGS}, "profiler"))
    versions = {key.removesuffix("_version"): value for key, value in header.items() if key.endswith("_version")}
    versions = {key: str(value) for key, value in versions.items() if isinstance(value, int | str | Decimal)}
    recording.settings.update(flatten(versions | {"nccl": distributed.get("nccl_version")}, "version"))
    if any(site.kind == "python_function" for site in recording.sites):
        recording.settings.setdefault("profiler.with_stack", "1")
    if any(site.shapes for site in recording.sites):
        recording.settings.setdefault("profiler.record_shapes", "1")
    if has_memory:
        recording.settings.setdefault("profiler.profile_memory", "1")


def exported_sources(header: dict[str, Any]) -> list[dict[str, Any]]:
    """The sources that `profdb export` lists at the head of its file."""
    listed = _object(header.get("profdb")).get("sources")
    found = [_object(source) for source in listed] if isinstance(listed, list) else []
    return [source | {"id": number} for source in found if (number := _count(source.get("id"))) is not None]


def apply_export(recording: Recording, source: dict[str, Any]) -> None:
    facts = recording.facts
    facts.rank, facts.world_size = _count(source.get("rank")), _count(source.get("world_size"))
    facts.host, facts.device, facts.device_model = (
        str(source[key]) if source.get(key) is not None else None for key in ("host", "device", "device_model")
    )
    for step in source["steps"] if isinstance(source.get("steps"), list) else ():
        if (number := _count(_object(step).get("step"), 2**62)) is not None:
            # Exported slices name their step, so no time is given for others to fall into.
            recording.steps[number] = Step(
                None, _count(step.get("dur_ns"), 2**62), partial=step.get("status") == "partial"
            )


def _flag(value: Any) -> Any:
    number = json_integer(value)
    return value if number is None else number


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _count(value: Any, limit: int = 2**31) -> int | None:
    number = json_integer(value)
    return number if number is not None and 0 <= number < limit else None
