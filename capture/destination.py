"""Which rank this process is, and storing its files without ever raising."""

import logging
import os
import sys
import time
from pathlib import Path
from typing import Any

import profdb

log = logging.getLogger("profdb")

WRAPPED = "PROFDB_RUN_FOLDER"
"""Set by `profdb run`, which ingests that folder itself when the job ends."""


def current_rank() -> int | None:
    """Horovod's if it is running, else `RANK`."""
    for name in ("horovod.tensorflow", "horovod.tensorflow.keras", "horovod.torch"):
        horovod: Any = sys.modules.get(name)
        if horovod and horovod.is_initialized():
            return int(horovod.rank())
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isascii() and rank.isdigit() else None


class Destination:
    def __init__(
        self, folder: str | os.PathLike[str] | None, run: str | None, db: str | None, options: dict[str, Any]
    ) -> None:
        # The ranks of one job have to agree on a name, which a scheduler's job id gives them.
        job = next(
            (
                os.environ[name]
                for name in ("SLURM_JOB_ID", "TORCHELASTIC_RUN_ID")
                if os.environ.get(name, "none") != "none"
            ),
            None,
        )
        self.run = run or os.environ.get("PROFDB_RUN") or f"job-{job or time.strftime('%Y%m%d-%H%M%S')}"
        self.folder = Path(
            folder or os.environ.get(WRAPPED) or Path("profiles") / self.run.replace("/", "-")
        ).absolute()
        self._db = db
        self._options = options
        wrapped = os.environ.get(WRAPPED)
        self._left_to_wrapper = bool(wrapped and not (run or db or options) and self.folder.is_relative_to(wrapped))

    def store(self, *paths: Path, **options: Any) -> None:
        if self._left_to_wrapper:
            return
        try:
            with profdb.connect(self._db) as db:
                # No worker is forked from a process that holds an accelerator.
                report = db.ingest(*paths, run=self.run, **{"jobs": 1, **options, **self._options})
            causes = [source.reason for source in report.failed] + report.unreadable or ["nothing was recognised"]
            if not report.ok:
                log.warning("profdb did not store all of %s: %s", self.folder, "; ".join(causes))
        except Exception as error:
            log.warning("profdb could not store the profile (%s). Later, run: profdb ingest %s", error, self.folder)
