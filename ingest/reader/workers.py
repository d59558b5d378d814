"""Worker processes."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.context import SpawnContext, SpawnProcess
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MOST_FOR_ONE_FILE = 6
"""More readers of one file would only wait for the process that takes their results."""

_STARTING = threading.Lock()

WORKER_DIED = "A worker process was killed, perhaps for memory. Run the same command again."


class _Spawned(SpawnProcess):
    """It does not import the user's script, which therefore needs no `if __name__ == "__main__"`."""

    def start(self) -> None:
        with _STARTING:
            script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
            try:
                super().start()
            finally:
                sys.modules["__main__"] = script


class _Spawning(SpawnContext):
    Process = _Spawned


def can_fork() -> bool:
    """A fork starts at once, but is safe only in a process without other threads."""
    return sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1


@contextmanager
def process_pool(size: int) -> Iterator[ProcessPoolExecutor]:
    context = multiprocessing.get_context("fork") if can_fork() else _Spawning()
    pool = ProcessPoolExecutor(size, context, initializer=serve, initargs=(os.getpid(),))
    try:
        yield pool
    except BaseException:
        # Shutting down would wait for the files that are being read.
        for worker in list(pool._processes.values()):
            worker.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def can_start_workers() -> bool:
    return not multiprocessing.current_process().daemon


def in_order(
    pool: ProcessPoolExecutor, work: Callable[[T], R], items: Iterable[T], ahead: int
) -> Iterator[tuple[T, R]]:
    """Each item with its result, in order, with at most `ahead` of them under way."""
    pending: deque[tuple[T, Future[R]]] = deque()
    for item in items:
        pending.append((item, pool.submit(work, item)))
        if len(pending) >= ahead:
            done, future = pending.popleft()
            yield done, future.result()
    for done, future in pending:
        yield done, future.result()


def mapped(work: Callable[[T], R], items: Iterable[T], jobs: int) -> Generator[R, None, None]:
    """The results in order, from so many processes; one means this one."""
    if jobs == 1:
        yield from map(work, items)
        return
    with process_pool(min(jobs, MOST_FOR_ONE_FILE)) as pool:
        yield from (result for _, result in in_order(pool, work, items, ahead=3 * min(jobs, MOST_FOR_ONE_FILE)))


def serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if hasattr(os, "nice"):
        os.nice(5)  # Everything passes through the parent, so it must not wait for a core.

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
