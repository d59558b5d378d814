"""Takes a job through warm-up, some steps that are timed, and some that are profiled. It never raises into it."""

from __future__ import annotations

import atexit
import json
import os
import socket
import statistics
import sys
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import BEGAN, ENDED, SETTINGS, environment
from .stepping import Stepping, before
from .traces import write_trace

WARM_STEPS = 3
"""So many steps in a row must compile nothing."""
_MOST_WARM_STEPS = 100
_MOST_GRAPHS = 16
_PEERS_WAIT_S = 120
Steps = Generator[None, None, None]
"""Goes on each time that a step ends."""


def install(torch: Any) -> None:
    if SETTINGS in os.environ:
        Recorder(torch, **json.loads(os.environ[SETTINGS]))


class Recorder:
    def __init__(self, torch: Any, folder: str, steps: int, stop: bool) -> None:
        self._torch, self._folder, self._steps, self._stops = torch, Path(folder), steps, stop
        self._profiler: Any = None
        self._mark: Any = None
        self._settings: dict[str, str] = {}
        self._seen = self._recorded = self._graphs = 0
        self._is_done = self._is_ours = False
        self._plan = self._go_through_steps()
        self._stepping = Stepping(torch, self._guarded(self._on_step), self._guarded(self._start_again))
        for profiler in (torch.profiler.profile, torch.autograd.profiler.profile):
            before(profiler, "__init__", self._guarded(self._step_aside))
        self._watch_graphs(torch.cuda.CUDAGraph)
        atexit.register(self._guarded(self._at_exit))

    def _guarded(self, action: Callable[[], None]) -> Callable[[], None]:
        def guarded() -> None:
            try:
                if not self._is_done and not self._is_ours:
                    action()
            except Exception as error:
                with suppress(Exception):
                    self._stop_profiler()
                self._end(f"the recorder failed: {error!r}")

        return guarded

    def _on_step(self) -> None:
        if not (self._torch.cuda.is_initialized() and self._torch.cuda.is_current_stream_capturing()):
            self._seen += 1
            next(self._plan, None)

    def _start_again(self) -> None:
        """The modules that ran before the optimizer was made were not the job's steps."""
        self._stop_profiler()
        self._seen = self._recorded = 0
        self._plan = self._go_through_steps()

    def _go_through_steps(self) -> Steps:
        compiled, calm = _compilations(), 0
        while calm < WARM_STEPS - 1 and self._seen < _MOST_WARM_STEPS:
            yield
            compiled, calm = _compilations(), calm + 1 if _compilations() == compiled else 0
        yield from self._time_steps()

        self._leave_note(BEGAN)
        self._start_profiler()
        # The first profiled step pays for the profiler's start.
        for number in range(self._steps + 1):
            self._mark = self._torch.profiler.record_function(f"ProfilerStep#{number}").__enter__()
            yield
            self._end_mark()
            self._recorded += 1
        if self._stepping.has_optimizer:
            yield  # This hook runs within the optimizer's range, which is recorded only once it has ended.
        self._finish()
        if self._stops:
            self._leave_job()

    def _time_steps(self) -> Steps:
        self._synchronise()
        times = [time.perf_counter_ns()]
        for left in reversed(range(self._steps)):
            yield
            if not left:
                self._synchronise()
            times.append(time.perf_counter_ns())
        each = [times[step + 1] - times[step] for step in range(self._steps)]
        # A host may run ahead of its device, so only the sum is true. Among a model's calls, prompts are outliers.
        usual = statistics.mean if self._stepping.has_optimizer else statistics.median
        self._settings["unprofiled_step_ns"] = str(round(usual(each)))

    def _synchronise(self) -> None:
        if self._torch.cuda.is_initialized():
            self._torch.cuda.synchronize()

    def _start_profiler(self) -> None:
        self._is_ours = True
        try:
            self._profiler = self._torch.profiler.profile(record_shapes=True, with_stack=True)
            self._profiler.start()
        finally:
            self._is_ours = False

    def _end_mark(self) -> None:
        mark, self._mark = self._mark, None
        if mark:
            mark.__exit__(None, None, None)

    def _stop_profiler(self) -> Any:
        self._end_mark()
        profiler, self._profiler = self._profiler, None
        if profiler:
            profiler.stop()
        return profiler

    def _finish(self) -> None:
        write_trace(self._stop_profiler(), self._folder, environment.launchers_rank(), self._settings)
        self._end("")

    def _step_aside(self) -> None:
        """Two profilers cannot run at once, and the job's own goes first."""
        self._stop_profiler()
        self._end("the job has a profiler of its own")

    def _at_exit(self) -> None:
        if self._recorded:
            self._finish()
        elif self._seen:
            self._stop_profiler()
            needed = WARM_STEPS + 2 * self._steps + 2
            self._end(f"the job ended after {self._seen} steps, and {needed} are needed. --steps lowers that")

    def _watch_graphs(self, graph: Any) -> None:
        """A replay has no stacks, so each capture is profiled too."""
        end, is_capture = graph.capture_end, [False]

        def begin() -> None:
            if not self._profiler and self._graphs < _MOST_GRAPHS:
                self._graphs += 1
                self._start_profiler()
                is_capture[0] = True

        def write() -> None:
            if is_capture[0]:
                is_capture[0] = False
                write_trace(self._stop_profiler(), self._folder, environment.launchers_rank(), {})

        def capture_end(own: Any) -> None:
            end(own)
            self._guarded(write)()

        before(graph, "capture_begin", self._guarded(begin))
        graph.capture_end = capture_end

    def _end(self, reason: str) -> None:
        self._is_done = True
        self._stepping.forget_modules()
        with suppress(OSError):
            self._leave_note(ENDED, reason)

    def _leave_note(self, suffix: str, text: str = "") -> None:
        (self._folder / f"{socket.gethostname()}-{os.getpid()}{suffix}").write_text(text)

    def _leave_job(self) -> None:
        """Once the host's other ranks have written too, since a launcher would else end them."""
        deadline, peers = time.monotonic() + _PEERS_WAIT_S, int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        while time.monotonic() < deadline:
            began, ended = (len(list(self._folder.glob(f"*{suffix}"))) for suffix in (BEGAN, ENDED))
            if ended >= max(began, peers):
                break
            time.sleep(0.05)
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


def _compilations() -> int:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return int(dynamo.counters["frames"]["total"]) if dynamo else 0
