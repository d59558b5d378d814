"""The temporary folder of an ingest. The next ingest removes one that a killed process left."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "profdb-ingest-"
_SETTLED_S = 60


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name:
        if sys.platform == "win32":
            yield Path(name)
            return
        with _locked(Path(name), wait=True):
            for other in Path(name).parent.glob(f"{_PREFIX}*"):
                with suppress(OSError):
                    status = other.lstat()
                    if status.st_uid == os.getuid() and status.st_mtime < time.time() - _SETTLED_S:
                        with _locked(other, wait=False):
                            shutil.rmtree(other)
            yield Path(name)


@contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[None]:
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError:
            # Where folders cannot be locked, ours is still usable, and no other is removed.
            if not wait:
                raise
        yield
    finally:
        os.close(descriptor)
