"""Nsight Systems' SQLite exports. Each process that uses a GPU is a source, and a rank."""

from collections.abc import Iterator
from contextlib import closing

from profdb.ingest.formats.nsys import export, reader
from profdb.ingest.reader import databases
from profdb.ingest.reader.source import Inventory, Process, Source

FORMAT = "nsys.sqlite"


def find(inventory: Inventory) -> Iterator[Source]:
    for file in inventory.free:
        head = file.head()
        if not head.startswith(databases.MAGIC):
            if file.name.endswith(".sqlite") and file.size and not file.name.startswith("profdb"):
                yield Source(FORMAT, [inventory.take(file)], reader.read, details={"process": None})
            continue
        if file.compressed:
            if b"StringIds" in head:
                reason = databases.COMPRESSED
                yield Source(FORMAT, [inventory.take(file)], ranked=False, status="unsupported", reason=reason)
            continue
        began_ns = None
        try:
            with closing(databases.connect(file.location)) as connection:
                if "StringIds" not in databases.tables(connection):
                    continue
                processes, began_ns = export.processes(connection), export.began_ns(connection)
        except databases.FAULTS:
            if b"StringIds" not in head:
                continue
            processes = []  # The reader meets the same fault, and reports it.
        inventory.take(file)
        listed: list[tuple[int | None, int | None]] = [*processes] or [(None, None)]
        for rank, (process, device) in enumerate(listed):
            several = len(processes) > 1
            yield Source(
                FORMAT,
                [file],
                reader.read,
                path=f"{file.path}#pid{(process or 0) & 0xFFFFFF}" if several else file.path,
                details={"process": process, "all": [process for process, _ in processes]},
                rank=rank if several else None,
                # An export's processes are one job, so all go by the first.
                process=Process((processes[0][0] or 0) & 0xFFFFFF, began_ns) if processes and began_ns else None,
                device=None if device is None else str(device),
            )
