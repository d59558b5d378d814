"""The database export of torch_npu, MindSpore and msprof. A text export beside it tells the same, and goes first."""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import PurePosixPath

from profdb.ingest.files import InputFile
from profdb.ingest.formats.ascend.database import details, timeline
from profdb.ingest.reader import Process, Source, databases

FORMAT = "torch_npu.db"
MAIN = re.compile(r"ascend_(?:pytorch|mindspore)_profiler(?:_([0-9]{1,9}))?\.db|msprof_[0-9]+\.db", re.IGNORECASE)
ANALYSIS = "analysis.db"

# By the format of the text file that holds the same.
_PARTS = {
    "torch_npu.memory": (("MEMORY_RECORD", "NPU_MEM"), details.read_memory),
    "torch_npu.module_memory": (("NPU_MODULE_MEM",), details.read_module_memory),
    "torch_npu.allocations": (("OP_MEMORY",), details.read_allocations),
    "torch_npu.communication": (("CommAnalyzerTime",), details.read_communication),
    "torch_npu.links": (("CommAnalyzerMatrix",), details.read_links),
}


def fact_of(format_name: str, folder: PurePosixPath) -> str | None:
    return f"{format_name} {folder}" if format_name in _PARTS else None


def sources(file: InputFile) -> Iterator[Source]:
    if file.compressed:
        yield Source(FORMAT, [file], status="unsupported", reason=databases.COMPRESSED)
        return
    present = process = rank = host = None
    # The reader meets the same fault, and reports it.
    with suppress(*databases.FAULTS), closing(databases.connect(file.location)) as connection:
        present = databases.tables(connection)
        rank, host = timeline.rank_in(connection), timeline.host_in(connection)
        for table in filter(present.__contains__, ("CANN_API", "PYTORCH_API")):
            for pid, start in connection.execute(f"SELECT globalTid >> 32, startNs + 0 FROM {table} LIMIT 1"):
                process = Process(int(pid), int(start), rank=rank) if 0 < start < 2**62 else None
    if named := MAIN.fullmatch(file.name):
        rank = int(named[1]) if rank is None and named[1] else rank
        fact = f"npu {file.folder}"
        yield Source(FORMAT, [file], timeline.read, fact=fact, coarseness=1, rank=rank, host=host, process=process)
    for name, (tables, read) in _PARTS.items():
        if present and present.intersection(tables):
            path, same = f"{file.path}#{name.partition('.')[2]}", fact_of(name, file.folder)
            yield Source(name, [file], read, path=path, fact=same, coarseness=1, rank=rank, host=host)
    if not named and not present:
        yield Source("torch_npu.communication", [file], details.read_communication)
