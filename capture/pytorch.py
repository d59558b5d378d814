"""A handler for `torch.profiler`."""

import os
import time
from collections.abc import Callable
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
        except Exception as error:
            log.warning("profdb could not write %s: %s", path, error)
            return
        destination.store(path)

    return on_trace_ready
