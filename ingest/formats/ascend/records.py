"""Fixed-size binary records in a log that is cut into slices at any byte."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from profdb.ingest.files import InputFile
from profdb.ingest.reader.problems import Problems

BLOCK_BYTES = 8 << 20


def slice_number(file: InputFile) -> int:
    found = re.search(r"slice_([0-9]+)$", file.name)
    return int(found[1]) if found else 0


def records(files: list[InputFile], layout: np.dtype[Any], problems: Problems) -> Iterator[NDArray[Any]]:
    """The records in blocks. After a missing slice the next record's start is unknown, so the log ends there."""
    for place, (file, following) in enumerate(pairwise(files), 1):
        if slice_number(following) != slice_number(file) + 1:
            cause = f"slice {slice_number(file) + 1} is missing, so the {len(files) - place} after it were not read."
            problems.add("lost_records", cause, path=file.path)
            files = files[:place]
            break
    rest, offset = b"", 0
    for file in files:
        for block in file.kept_blocks(problems, BLOCK_BYTES):
            block = rest + block if rest else block
            whole = len(block) - len(block) % layout.itemsize
            rest, offset = block[whole:], offset + whole
            if whole:
                yield np.frombuffer(block, layout, whole // layout.itemsize)
    if rest:
        cause = f"the last record has {len(rest)} of its {layout.itemsize} bytes. Those before it were kept."
        problems.add("truncated", cause, place=f"byte {offset}")
