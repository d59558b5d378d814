"""Ascend's profiling, switched on from outside a job or from inside a MindSpore script."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import profdb
from profdb.capture.destination import Destination, current_rank, log
from profdb.capture.job import file_system_now

_OPTIONS = "training_trace:task_trace"


def ascend_environment(folder: str | os.PathLike[str]) -> dict[str, str]:
    """The variables that make Ascend's runtime write raw profiles into a folder."""
    switches = {"PROFILING_MODE": "true", "PROFILING_OPTIONS": _OPTIONS, "AICPU_PROFILING_MODE": "true"}
    return {**switches, "PROFILING_DIR": str(Path(folder).absolute())}


@contextmanager
def ascend_profiler(
    folder: str | os.PathLike[str] | None = None, *, run: str | None = None, db: str | None = None, **options: Any
) -> Iterator[None]:
    """Profile the block. Enter it before the network is built, which is when the runtime reads its settings."""
    context = import_module("mindspore.context")
    target = context.get_context("device_target")
    if target not in ("Ascend", "Davinci"):
        raise profdb.UsageError(f"Ascend profiling needs device_target Ascend, and MindSpore's is {target}.")
    destination = Destination(folder, run, db, options)
    destination.folder.mkdir(parents=True, exist_ok=True)
    mindspore = import_module("mindspore")
    # MindSpore 2 has no `enable_profiling`, and refuses the word.
    with (_raw_logs if mindspore.__version__.startswith(("0.", "1.")) else _own_profiler)(mindspore, destination):
        yield


@contextmanager
def _own_profiler(mindspore: Any, destination: Destination) -> Iterator[None]:
    rank = current_rank()
    # A folder of its own, so that another rank's unfinished files are not taken along.
    folder = Path(tempfile.mkdtemp(prefix=f"rank{rank or 0}-", dir=destination.folder))
    profiler = mindspore.Profiler(output_path=str(folder))
    try:
        yield
    finally:
        profiler.analyse()
        destination.store(folder, rank=rank)


@contextmanager
def _raw_logs(mindspore: Any, destination: Destination) -> Iterator[None]:
    began = file_system_now(destination.folder).timestamp()
    variables = ascend_environment(destination.folder)
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    mindspore.context.set_context(enable_profiling=True, profiling_options=_OPTIONS)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        if jobs := _jobs(destination.folder, os.environ.get("DEVICE_ID", "0"), began):
            destination.store(*jobs, rank=current_rank())
        else:
            log.warning("Ascend wrote no job folder for this device into %s.", destination.folder)


def _jobs(folder: Path, device: str, began: float) -> list[Path]:
    """`JOB_ID`'s folder, else those in which this device started after the block did."""
    if job := os.environ.get("JOB_ID"):
        return [folder / job] if (folder / job).is_dir() else []
    return sorted(
        start.parent for start in folder.glob(f"JOB*/host_start.log.{device}") if start.stat().st_mtime >= began
    )
