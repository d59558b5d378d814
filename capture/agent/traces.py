"""Writes a profiler's trace, with what PyTorch leaves out of it under the key `profdb_job`."""

from __future__ import annotations

import gzip
import json
import time
from pathlib import Path
from typing import Any

from . import environment, provenance

_BLOCK = 1 << 20


def write_trace(profiler: Any, folder: Path, rank: int | None, settings: dict[str, str]) -> Path:
    plain = folder / f"{'' if rank is None else f'rank{rank}.'}{time.time_ns()}.pt.trace.json"
    folder.mkdir(parents=True, exist_ok=True)
    profiler.export_chrome_trace(str(plain))
    job = {"settings": {**environment.settings(), **settings}, **provenance.collect()}
    packed = plain.with_name(f"{plain.name}.gz")
    try:
        # PyTorch's own compression takes the slowest level, and the job waits for it.
        with plain.open("rb") as trace, gzip.open(packed, "wb", compresslevel=1) as stream:
            # It goes last, since a trace is recognised by its first bytes.
            block = trace.read(_BLOCK)
            while following := trace.read(_BLOCK):
                stream.write(block[:-_BLOCK])
                block = block[-_BLOCK:] + following
            stream.write(block.rstrip().removesuffix(b"}") + b', "profdb_job": %b}' % json.dumps(job).encode())
    except OSError:
        packed.unlink(missing_ok=True)
        return plain
    plain.unlink()
    return packed
