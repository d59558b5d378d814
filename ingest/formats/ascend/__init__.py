"""Huawei's profilers: torch_npu's folders, Ascend's raw logs, MindSpore's parsed files and msprof's exports."""

from collections.abc import Iterator

from profdb.ingest.formats.ascend import database, layout, torch_npu
from profdb.ingest.reader import Inventory, Source


def find(inventory: Inventory) -> Iterator[Source]:
    yield from torch_npu.find(inventory)
    databases = [file for file, _ in inventory.take_named(r"msprof_[0-9]+\.db")]
    others = list(layout.find(inventory))
    texts = [source for source in others if source.format in ("msprof.timeline", "msprof.kernels")]
    # Exporting again writes the same data under a later time.
    newest = {file.folder: file for file in databases}
    for file in databases:
        better = next((text.file for text in texts if file.folder in text.file.folder.parents), newest[file.folder])
        if better is not file:
            yield Source(database.FORMAT, [file], ranked=False, reason=f"{better.path} tells the same")
            continue
        yield from database.sources(file)
        for source in others:
            if source.read and file.folder in source.file.folder.parents:
                source.read, source.reason = None, f"{file.path} was made from it"
    yield from others
