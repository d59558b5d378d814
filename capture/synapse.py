"""Drives Gaudi's Synapse logger."""

import os
import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import profdb
from profdb.capture.destination import Destination, current_rank, log

_ENDING = ".local.synapse_log"


def _vendor_module() -> Any:
    folders = [os.environ.get("BUILD_ROOT_LATEST")]
    with suppress(ImportError, AttributeError):
        folders.insert(0, import_module("habana_frameworks.tensorflow").sysconfig.get_lib_dir())
    sys.path += [folder for folder in folders if folder and folder not in sys.path]
    try:
        return import_module("py_synapse_logger")
    except ImportError:
        log.warning("py_synapse_logger was not found, so Synapse calls are not logged.")
        return None


class SynapseLogger:
    """`mode` is `off`, `all` for the whole block, or `steps` for the chosen steps inside `with logger.step(n)`."""

    def __init__(
        self,
        mode: str = "steps",
        *,
        steps: Container[int] | None = None,
        prefix: str | None = None,
        hardware_profile: bool = False,
        run: str | None = None,
        db: str | None = None,
        **options: Any,
    ) -> None:
        if mode not in ("off", "steps", "all"):
            raise profdb.UsageError(f"The Synapse logger's mode must be off, steps or all, not {mode!r}.")
        self._mode, self._steps, self._prefix, self._hardware_profile = mode, steps, prefix, hardware_profile
        # The vendor's logger writes into the working folder.
        self._destination = Destination(Path.cwd(), run, db, options)
        self._vendor: Any = None
        self._written: list[str] = []

    def __enter__(self) -> Self:
        self._vendor = None if self._mode == "off" else _vendor_module()
        named = [f"file_name={self._prefix}{_ENDING}"] if self._prefix else []
        self._command("disable", "stop_data_capture", *named, "category_mask=0x3")
        if self._mode == "all":
            self._command("restart")
            self._written.append(self._prefix or "")
        return self

    def __exit__(self, *_: object) -> None:
        if self._mode == "all":
            self._command("disable")
        paths = [self._destination.folder / f"{prefix}{_ENDING}.json" for prefix in self._written]
        if self._vendor and (found := [path for path in paths if path.exists()]):
            self._destination.store(*found, rank=current_rank())

    @contextmanager
    def step(self, number: int) -> Iterator[None]:
        if not self._vendor or self._mode != "steps" or (self._steps is not None and number not in self._steps):
            yield
            return
        rank = current_rank() or 0
        self._written.append(f"worker_{rank}_step_{number}")
        self._command(f"file_name={self._written[-1]}{_ENDING}", "category_mask=0x3", "restart")
        with_hardware = self._hardware_profile and rank == 0
        if with_hardware:
            self._vendor.start_hw_profile()
        try:
            yield
        finally:
            if with_hardware:
                self._vendor.stop_hw_profile()
            self._command("disable")

    def _command(self, *commands: str) -> None:
        for command in commands if self._vendor else ():
            self._vendor.command(command)
