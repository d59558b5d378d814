"""The analyses of the user's code, and of how well it uses the hardware."""

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import profdb
from profdb.cli.output import print_section, say, write

__all__ = ["code", "collectives", "critical_path", "idle", "modules", "roofline"]

_OPERATORS_SHOWN = 20


def _unit(has_steps: object) -> str:
    return "a step" if has_steps else "the whole capture"


def _by_phase(title: str, items: Sequence[Any], phases: Sequence[Any], first: list[dict[str, Any]]) -> None:
    """Phases are columns: of device time, or of the host's if there is no other."""
    side = "device_ns" if any(phase.device_ns for phase in phases) else "host_ns"
    names = [phase.phase for phase in phases if getattr(phase, side)] if len(phases) > 1 else []
    rows = []
    for item, cells in zip(items, first, strict=True):
        spent = {phase.phase: getattr(phase, side) for phase in item.phases}
        times = {"calls": item.calls, "host_ns": item.host_ns, "device_ns": item.device_ns or None}
        name, *others = cells.items()
        columns = dict([name]) | times | {f"{phase}_ns": spent.get(phase) or None for phase in names} | dict(others)
        rows.append(SimpleNamespace(**columns))
    told = f"; the phases are of the {side.removesuffix('_ns')}'s" * bool(names)
    print_section(title + told, rows, list(vars(rows[0])) if rows else ())


def _defined(item: Any) -> str | None:
    return f"{item.file.rpartition('/')[2]}:{item.line}" if item.file and item.line else item.file or None


def _notes(notes: list[str]) -> None:
    for note in notes:
        say(note)


def modules(found: "profdb.Modules", run: str, **_: object) -> None:
    unit = _unit(found.step_ns)
    print_section(f"Phases in {unit}", found.phases)
    names = [
        {"module": "  " * each.depth + each.module.rpartition("/")[2], "defined_at": _defined(each)}
        for each in found.modules
    ]
    _by_phase(f"Time in {unit}, with children", found.modules, found.phases, names)
    operators = found.operators[:_OPERATORS_SHOWN]
    _by_phase(f"Time in {unit}", operators, found.phases, [{"operator": each.operator} for each in operators])
    _notes(found.notes)


def code(found: "profdb.Code", run: str, **_: object) -> None:
    has_functions = any(each.function for each in found.functions)
    names = [
        {
            "function": f"{each.function} ({_defined(each)})" if each.function else "(none of yours)",
            "mostly": each.operator,
        }
        if has_functions
        else {"operator": each.operator}
        for each in found.functions
    ]
    _by_phase(f"Own time in {_unit(found.step_ns)}", found.functions, found.phases, names)
    _notes(["A line is where its function is defined."] * has_functions + found.notes)


def idle(found: "profdb.Idle", run: str, **_: object) -> None:
    from profdb.text import duration

    def placed(items: Sequence[Any]) -> list[Any]:
        return [replace(each, function=each.function and f"{each.function} ({_defined(each)})") for each in items]

    if found.idle_ns is not None and found.span_ns:
        share = 100 * found.idle_ns / found.span_ns
        write(f"The device is idle for {duration(found.idle_ns)} of {duration(found.span_ns)} ({share:.0f}%).")
    print_section("Causes", found.causes)
    print_section("Culprits", placed(found.culprits), ["total_ns", "step_percent", "reason", "culprit", "function"])
    waits = [replace(each, operator=each.operator or each.call) for each in placed(found.synchronisations)]
    print_section("Synchronisations", waits, ["idle_after_ns", "wait_ns", "calls", "operator", "function"])
    _notes(found.notes)


def roofline(found: "profdb.Roofline", run: str, **_: object) -> None:
    from profdb import reports

    for line in reports.roofline_in_words(found):
        write(line)
    columns = ["time_ns", "excess_ns", "limit", "limit_percent", "flops_per_s", "bytes_per_s"]
    headings = {"limit_percent": "of_limit_percent"}
    print_section("Operators, by their time above the limit", found.operators, ["name", *columns, "shapes"], headings)
    modules = [replace(each, name="/".join((each.name or "").split("/")[-2:])) for each in found.modules]
    print_section("Modules, without their children", modules, ["name", *columns], headings)
    _notes(found.notes)


def collectives(found: "profdb.Collectives", run: str, **_: object) -> None:
    from profdb import reports

    if late := found.late:
        write(reports.lateness_in_words(found) or "")
        for cause in late.doing:
            write(f"  {' '.join(cause.lines(most=1))}")
    headings = {"group_name": "group", "group_size": "ranks", "bus_bytes_per_s": "bytes_per_s"}
    print_section("Per step and rank, with bus bandwidth", found.collectives, headings=headings)
    _notes(found.notes)


def critical_path(found: "profdb.CriticalPath", run: str, scale: dict[str, float], **_: object) -> None:
    from profdb.text import duration

    steps = (
        f"step {found.steps[0]}"
        if len(found.steps) == 1
        else f"the mean of {len(found.steps)} steps"
        if found.steps
        else "the whole capture"
    )
    write(f"Rank {found.rank}, {steps}: {duration(found.step_ns)}.")
    if scale and found.step_ns:
        scaled = ", ".join(f"{pattern} × {factor:g}" for pattern, factor in scale.items())
        change = 100 * (found.predicted_step_ns / found.step_ns - 1)
        write(f"With {scaled}: {duration(found.predicted_step_ns)} ({change:+.1f}%).")
    print_section("What it waits for, as recorded", found.parts)
    print_section("By operator", [replace(each, name=each.name or "(between calls)") for each in found.operators])
    print_section("By module, without its children", found.modules)
    _notes(found.assumptions)
