"""Huawei's profilers: torch_npu's folders, Ascend's raw logs, MindSpore's parsed files and msprof's exports."""

from collections.abc import Iterator

from profdb.ingest.formats.ascend import layout, torch_npu
from profdb.ingest.reader import Inventory, Source


def find(inventory: Inventory) -> Iterator[Source]:
    yield from torch_npu.find(inventory)
    yield from layout.find(inventory)
