"""A handler for `torch.profiler`."""

import gzip
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from profdb.capture.destination import Destination, current_rank, log


def torch_handler(
    folder: str | os.PathLike[str] | None = None, *, run: str | None = None, db: str | None = None, **options: Any
) -> Callable[[Any], None]:
    """For `torch.profiler.profile(on_trace_ready=…)`. `options` are those of `Database.ingest`."""
    destination = Destination(folder, run, db, options)

    def on_trace_ready(profiler: Any) -> None:
        rank = current_rank()
        path = destination.folder / f"{'' if rank is None else f'rank{rank}.'}{time.time_ns()}.pt.trace.json"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            profiler.export_chrome_trace(str(path))
            path = _compressed(path)
        except Exception as error:
            log.warning("profdb could not write %s: %s", path, error)
            return
        destination.store(path)

    return on_trace_ready


def _compressed(path: Path) -> Path:
    """PyTorch's own compression takes the slowest level, and the job waits for it."""
    packed = path.with_name(f"{path.name}.gz")
    try:
        with path.open("rb") as plain, gzip.open(packed, "wb", compresslevel=1) as stream:
            shutil.copyfileobj(plain, stream, 1 << 20)
    except OSError:
        packed.unlink(missing_ok=True)
        return path
    path.unlink()
    return packed
