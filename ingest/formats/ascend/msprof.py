"""msprof's exports. `msprof_*.json` has every slice, and `step_trace_*.json` every step."""

from typing import Any

from profdb.ingest.files import InputFile
from profdb.ingest.formats.ascend.clock import Clock, from_context
from profdb.ingest.formats.ascend.torch_npu.capture import add_kernels
from profdb.ingest.reader.chrome.reader import read_trace
from profdb.ingest.reader.problems import Problems
from profdb.ingest.reader.recording import Recording, Step
from profdb.ingest.reader.source import Source
from profdb.ingest.reader.text import read_json
from profdb.ingest.reader.values import scaled


def read_timeline(source: Source, recording: Recording) -> None:
    read_trace(source.file, recording)
    Clock(source, recording)
    add_kernels(source.context.get("kernels", []), recording)
    for site in recording.sites if source.details["kernels_elsewhere"] else ():
        site.dropped = site.kind == "kernel"
    # One file holds one iteration, and only the step trace tells which is the first of several.
    recording.steps = from_context(source, recording, "iterations", _iterations) or {}
    recording.owns_steps = not recording.steps
    recording.shares_steps = source.details["several"]


def read_steps(source: Source, recording: Recording) -> None:
    Clock(source, recording)
    recording.steps = _iterations(source.files, recording.problems)


def _iterations(files: list[InputFile], problems: Problems) -> dict[int, Step]:
    """Of the model that ran longest. Each model has a thread, and numbers its own iterations."""
    models: dict[str, dict[int, Step]] = {}
    for position, event in enumerate(read_json(files[0], problems, list[dict[str, Any]]), 1):
        if event.get("cat") != "Iteration Time" or event.get("ph") != "X":
            continue
        steps = models.setdefault(str(event.get("tid")), {})
        try:
            number = scaled(str(event.get("name")).rpartition(" ")[2], 0)
            start, dur = scaled(str(event.get("ts")), 3), scaled(str(event.get("dur")), 3)
            args = event["args"] if isinstance(event.get("args"), dict) else {}
            if number in steps:
                raise ValueError(f"iteration {number} stands a second time")
        except ValueError as error:
            problems.add("bad_event", f"{error}.", place=f"event {position}", path=files[0].path)
            continue
        steps[number] = Step(start, dur, *_parts(start, dur, args))
    longest = max(models.values(), key=lambda steps: sum(step.dur_ns or 0 for step in steps.values()), default={})
    others = sum(map(len, models.values())) - len(longest)
    cause = "the iterations of the model that ran longest are the steps, and other models' are not."
    problems.add("unknown_event", cause, count=others, path=files[0].path)
    return longest


def _parts(start: int, dur: int, args: dict[str, Any]) -> tuple[int | None, int | None, int | None]:
    try:
        forward, backward = (scaled(str(args.get(key)), 3) for key in ("FP Start", "BP End"))
    except ValueError:
        return None, None, None  # Inference has no such points.
    return forward - start, backward - forward, start + dur - backward
