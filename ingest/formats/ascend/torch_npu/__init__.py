"""`ASCEND_PROFILER_OUTPUT`, which torch_npu and MindSpore 2 write for each rank and capture."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from profdb.db.errors import InputError
from profdb.ingest.files import InputFile, text_head
from profdb.ingest.formats.ascend import database
from profdb.ingest.formats.ascend.torch_npu import capture, details
from profdb.ingest.reader.chrome.glance import process_of
from profdb.ingest.reader.problems import Problems
from profdb.ingest.reader.source import Inventory, Source

_OUTPUT = "ASCEND_PROFILER_OUTPUT"
_READERS = {
    "trace_view.json": ("torch_npu.trace", capture.read_trace_view),
    "kernel_details.csv": ("torch_npu.kernels", capture.read_kernels_alone),
    "communication.json": ("torch_npu.communication", details.read_communication),
    "communication_matrix.json": ("torch_npu.links", details.read_links),
    "memory_record.csv": ("torch_npu.memory", details.read_memory),
    "npu_module_mem.csv": ("torch_npu.module_memory", details.read_memory),
    "operator_memory.csv": ("torch_npu.allocations", details.read_allocations),
}
_TOTALS = ("op_statistic.csv", "api_statistic.csv", "operator_details.csv", "step_trace_time.csv")
_RAW_FOLDERS = re.compile(r"PROF_.*|FRAMEWORK|logs")


def find(inventory: Inventory) -> Iterator[Source]:
    folders: dict[PurePosixPath, dict[str, InputFile]] = {}
    for file in inventory.free:
        name = file.name.lower()
        is_database = name == database.ANALYSIS or (database.MAIN.fullmatch(name) and not name.startswith("msprof"))
        if file.folder.name == _OUTPUT or is_database or name in (*_READERS, *_TOTALS):
            folders.setdefault(file.folder, {})[name] = file
    for folder, files in folders.items():
        if folder.name == _OUTPUT or _has_timeline(files):
            yield from _sources(inventory, folder, files)


def _has_timeline(files: dict[str, InputFile]) -> bool:
    return any(name in ("trace_view.json", "kernel_details.csv") or database.MAIN.fullmatch(name) for name in files)


def _sources(inventory: Inventory, folder: PurePosixPath, files: dict[str, InputFile]) -> Iterator[Source]:
    top = folder.parent if folder.name == _OUTPUT else folder
    beside = [file for file in inventory.free if file.folder == top]
    rank, found = None, list[Source]()
    for file in beside:
        if match := re.fullmatch(r"profiler_info(?:_([0-9]{1,9}))?\.json", file.name):
            rank = int(match[1]) if match[1] else None
            with suppress(InputError, OSError):
                rank = details.rank_in(file, Problems(file.path), rank)
            found.append(Source("torch_npu.settings", [file], details.read_settings))
        elif file.name == "profiler_metadata.json":
            found.append(
                Source("torch_npu.metadata", [file], reason="it holds the job's environment, which is not stored")
            )
    for name, file in files.items():
        if name in _READERS:
            format_name, read = _READERS[name]
            found.append(Source(format_name, [file], read, fact=database.fact_of(format_name, folder)))
        elif name == database.ANALYSIS or database.MAIN.fullmatch(name):
            found += database.sources(file)
        elif name in _TOTALS:
            found.append(Source("torch_npu.totals", [file], reason="it sums what the trace and the kernel table hold"))
        else:
            found.append(Source("torch_npu.other", [file], status="unsupported", reason="this table is not read."))
        if name in ("trace_view.json", "kernel_details.csv"):
            # The trace's source reads the kernel table too, and the table stands alone only without the trace.
            is_trace, kernels = name == "trace_view.json", files.get("kernel_details.csv")
            found[-1].fact, found[-1].coarseness = f"npu {folder}", 0 if is_trace else 2
            found[-1].process = process_of(text_head(file), name) if is_trace else None
            found[-1].context = {"kernels": [kernels]} if is_trace and kernels else {}
    if _has_timeline(files):
        raw = [
            f
            for f in inventory.free
            if any(p.parent == top and _RAW_FOLDERS.fullmatch(p.name) for p in (f.folder, *f.folder.parents))
        ]
        if raw and folder.name == _OUTPUT:
            found.append(
                Source("torch_npu.raw", raw, reason=f"it and {len(raw) - 1} files more are the same capture again")
            )
    rank = next((source.rank for source in found if source.rank is not None), None) if rank is None else rank
    # The text export names no host, and its sources keep the one that they have without a database beside them.
    host = None if files.keys() & _READERS.keys() else next((source.host for source in found if source.host), None)
    for source in found:
        source.rank, source.host = rank, host
        if source.format == database.FORMAT and "trace_view.json" in files:
            source.process = None
        for file in source.files:
            inventory.take(file)
        yield source
