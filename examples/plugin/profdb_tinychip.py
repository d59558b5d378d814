"""Reads `tinychip_RANK.csv`, the log of a made-up accelerator:

Step,Kernel,Queue,Start(us),Duration(us)
1,matmul,0,100,40
"""

from collections.abc import Iterator

from profdb.ingest.reader import Inventory, Recording, Row, Site, Source, Table


def find(inventory: Inventory) -> Iterator[Source]:
    for file, match in inventory.take_named(r"tinychip_(\d{1,6})\.csv"):
        yield Source("tinychip", [file], read, version=1, rank=int(match[1]))


def read(source: Source, recording: Recording) -> None:
    recording.facts.device_model = "TinyChip"
    sites: dict[tuple[str, str], int] = {}
    table = Table(source.file, recording.problems, ["kernel", "queue", "start", "duration"])
    for name, queue, step, start_ns, dur_ns in table.parse(_parse):
        if (name, queue) not in sites:
            track = recording.track("TinyChip", queue, thread=f"queue {queue}", device="0")
            sites[name, queue] = recording.site(Site(track, "kernel", name))
        recording.add_event("slice", site_id=sites[name, queue], step=step, start_ns=start_ns, dur_ns=dur_ns)


def _parse(row: Row) -> tuple[str, str, int | None, int, int]:
    start_ns, dur_ns = (row.needed(column, row.ns(column, "us")) for column in ("start", "duration"))
    return row.name("kernel"), row.name("queue"), row.integer("step"), start_ns, dur_ns
