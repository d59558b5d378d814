"""The step trace. Step 0 is the average without the first step."""

from statistics import fmean

from fastapi import APIRouter
from starlette.responses import Response

from profdb.web.mindinsight.asking import BAD_STEP, BAD_VALUE, NO_FILE, Ask, Asked, Row, VendorError, ms, one_of
from profdb.web.replies import json_reply

router = APIRouter()

PHASES = ("iteration_interval", "fp_and_bp", "tail")


def average_of(rows: list[Row], columns: tuple[str, ...]) -> Row:
    """For raw files, which have no average row."""
    return {name: fmean([row[name] or 0 for row in rows]) if rows else 0 for name in columns}


def average_step(steps: list[Row], stored: list[Row]) -> Row:
    return stored[0] if stored else average_of(steps[1:], ("start_ns", "dur_ns", *(f"{phase}_ns" for phase in PHASES)))


def _steps(asked: Asked) -> tuple[list[Row], Row]:
    steps = asked.of_device("step", "dur_ns>=0")
    if not steps:
        raise VendorError(NO_FILE, f"Device {asked.device_id} of {asked.run} has no step trace.")
    return steps, average_step(steps, asked.of_device("step_average"))


def _summary(steps: list[Row], average: Row) -> Row:
    total = round(ms(average["dur_ns"]), 4)
    summary: Row = {"total_time": total, "total_steps": len(steps)}
    for phase in PHASES:
        summary[phase] = time = round(ms(average[f"{phase}_ns"]), 4)
        summary[f"{phase}_percent"] = f"{round(100 * time / total, 2) if total else 0}%"
    return summary


def _bar(name: str, start_ns: float, dur_ns: float) -> Row:
    return (
        {"name": name, "start": round(ms(start_ns), 4), "duration": round(ms(dur_ns), 4)}
        if min(start_ns, dur_ns) >= 0
        else {}
    )


def _collectives(asked: Asked, steps: list[Row], number: int) -> list[Row]:
    if number:
        return asked.of_device("step_collective", f"step={steps[number - 1]['step']}")
    if asked.of_device("step_average"):
        return asked.of_device("step_collective_average")
    starts, by_name = {step["step"]: step["start_ns"] for step in steps[1:]}, dict[str, list[Row]]()
    begin = average_of(steps[1:], ("start_ns",))["start_ns"]
    for row in asked.of_device("step_collective"):
        if row["step"] in starts:
            by_name.setdefault(row["name"], []).append(
                row | {"start_ns": row["start_ns"] - starts[row["step"]] + begin}
            )
    return [rows[0] | average_of(rows, ("start_ns", "dur_ns")) for rows in by_name.values()]


@router.get("/training-trace/graph")
def graph(asked: Ask, type: int = 0) -> Response:
    steps, average = _steps(asked)
    if not 0 <= type <= len(steps):
        raise VendorError(BAD_STEP, f"The step must be from 0 to {len(steps)}.")
    step = steps[type - 1] if type else average
    start, total, forward = step["start_ns"] or 0, step["dur_ns"] or 0, step["iteration_interval_ns"] or 0
    at, phases = 0, []
    for phase in PHASES:
        phases.append(_bar(phase, at, step[f"{phase}_ns"] or 0))
        at += step[f"{phase}_ns"] or 0
    streams: dict[int, list[Row]] = {}
    for row in _collectives(asked, steps, type):
        streams.setdefault(row["stream_id"], []).extend([row] if row["dur_ns"] else [])
    lines = [[_bar("", 0, total)], phases]
    for rows in filter(None, streams.values()):
        at, line = forward, []
        for row in sorted(rows, key=lambda row: row["start_ns"] + row["dur_ns"]):
            begins = row["start_ns"] - start
            line += [_bar("", at, begins - at), _bar(row["name"], begins, row["dur_ns"])]
            at = begins + row["dur_ns"]
        lines.append([*line, _bar("", at, total - at)])
    about = {"size": len(steps), "summary": _summary(steps, average), "point_info": asked.settings("step_trace.")}
    return json_reply({"training_trace_graph": lines, "is_heterogeneous": False, **about})


@router.get("/training-trace/target-time-info")
def target_time_info(asked: Ask, type: str = "") -> Response:
    phase = one_of("type", type, PHASES, BAD_VALUE)
    steps, average = _steps(asked)
    times = [round(ms(step[f"{phase}_ns"]), 4) for step in steps]
    return json_reply({"size": len(steps), "info": {phase: times}, "summary": _summary(steps, average)})
