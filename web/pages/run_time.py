"""The sections of a run's page that follow its time from the step to the code."""

from collections.abc import Sequence
from typing import Any

from profdb import text
from profdb.web.pages import pictures
from profdb.web.pages.links import Row, Ways, link
from profdb.web.pages.story import ALL_ROWS, Story
from profdb.web.pages.tables import Table, rows_of, table

_STEP_TIMES = ("total", "mark", "iteration_interval", "fp_and_bp", "tail", "communication", "all_reduce")
_OF_RANKS = ("step_ns", "compute_ns", "exposed_communication_ns", "transfer_ns", "wait_ns", "peak_memory_bytes")
_HEADINGS = {
    "exposed_communication_ns": "communication not hidden",
    "memory_ns": "copies",
    "idle_for_input_ns": "of that for input",
    "input_wait_ns": "host in the loader",
    "fp_and_bp": "forward and backward",
    "iteration_interval": "between steps",
    "step_percent": "of the step",
    "limit_percent": "of the limit",
    "excess_ns": "above the limit",
    "bus_bytes_per_s": "bus bandwidth",
    "group_name": "group",
    "group_size": "ranks",
}


def _function(row: Row) -> str | None:
    place = row["file"] and f" ({row['file'].rpartition('/')[2]}{f':{line}' if (line := row['line']) else ''})"
    return row["function"] and f"{row['function']}{place or ''}"


def _to_rank(story: Story, row: Row) -> Ways:
    return {"rank": link("/run", run=story.run, rank=row["rank"], phase=story.phase)} | story.links.timeline(
        rank=row["rank"]
    )


def ranks(story: Story) -> None:
    """Always of all ranks, since they are judged against each other."""
    cluster = story.db.cluster(story.run, phase=story.phase)
    collectives = story.db.collectives(story.run, rank=story.rank, phase=story.phase, top=ALL_ROWS)
    late = collectives.late if collectives.late and collectives.late.calls_percent > 50 else None
    story.first_ranks[:0] = [slow.rank for slow in (cluster.straggler, late) if slow]
    shades = {column: _shades(cluster.ranks, column) for column in _OF_RANKS} if len(cluster.ranks) > 1 else {}
    shades = {column: found for column, found in shades.items() if found}
    story.tables |= {
        "ranks": table(
            story.in_order(cluster.ranks) if shades else [],
            size=8,
            named="rank",
            ways=lambda row: _to_rank(story, row),
            headings=_HEADINGS,
            style=lambda row, column: f"heat{shades.get(column, {}).get(row['rank'], 0)}",
        ),
        "collectives": table(collectives.collectives, headings=_HEADINGS),
        "links": table(story.in_order([each for each in cluster.links if story.rank in (None, each.rank)])),
    }
    story.values |= {"cluster": cluster, "collectives": collectives, "shades": shades}


def _shades(times: Sequence[Any], column: str) -> dict[int, int]:
    """From 0 to 4, by how far a rank lies above the lowest. Small differences stay pale, however they rank."""
    values = {each.rank: getattr(each, column) for each in times if getattr(each, column) is not None}
    low, high = min(values.values(), default=0), max(values.values(), default=0)
    step_ns = max(each.step_ns or 0 for each in times) if column.endswith("_ns") else 0
    return {
        rank: round(4 * (value - low) / max(high - low, high / 4, step_ns / 10))
        for rank, value in values.items()
        if high > 0
    }


def steps(story: Story) -> None:
    found = story.db.steps(story.run, rank=story.rank)
    split = story.db.breakdown(story.run, rank=story.rank, phase=story.phase, top=ALL_ROWS)
    times = [name for name in _STEP_TIMES if any(getattr(each, name) for each in found.steps)]
    times = [name for name in times if name != "mark" or any(each.mark != each.total for each in found.steps)]
    units, parts = dict.fromkeys(_STEP_TIMES, "ms"), story.in_order([*split.ranks, *split.other_phases])
    has_steps = any(each.step_ns is not None for each in parts)
    shown = f"rank phase {'step_ns' if has_steps else 'span_ns'} compute_ns exposed_communication_ns memory_ns idle_ns"

    def operators(items: Sequence[Any], missing: str = "(unnamed)", **options: Any) -> Table:
        labels = {"name": lambda row: row["name"] or missing}
        return table(
            items,
            "name calls time_ns",
            size=8,
            named="name",
            labels=labels,
            **options,
            ways=lambda row: story.links.operator(row["name"], row["kind"]) or story.links.operator(row["name"]),
        )

    story.tables |= {
        "breakdown": table(
            parts,
            f"{shown} idle_for_input_ns input_wait_ns",
            size=8,
            headings=_HEADINGS,
            named="rank",
            ways=lambda row: _to_rank(story, row),
        ),
        "averages": Table(
            rows_of(story.in_order(found.averages), units), ["rank", "phase", *times], 8, headings=_HEADINGS
        ),
        "steps": Table(
            rows_of(story.in_order(found.steps), units),
            ["rank", "step", "status", "phase", *times],
            8,
            named="step",
            ways=lambda row: story.links.timeline(rank=row["rank"], step=row["step"]),
            headings=_HEADINGS,
        ),
        "launchers": operators(split.launchers, "(launch not recorded)", headings={"calls": "kernels"}),
        "kernels": operators(split.kernels),
        "host": operators(split.host),
    }
    whole = (each for each in story.in_order(found.steps) if each.status != "partial")
    lines = pictures.lines(
        (f"rank {s.rank} {s.phase or ''}".strip(), s.step or 0, s.total and s.total * 1e6) for s in whole
    )
    story.values |= {
        "split": split,
        "unit": "a step" if has_steps or found.steps else "the whole capture",
        "longest_ns": max((each.span_ns for each in parts), default=0) or 1,
        "phases": sorted({each.phase for each in found.steps if each.phase}),
        "step_chart": pictures.line_chart("step", "step time", "time_ns", lines),
    }


def idle(story: Story) -> None:
    found, links = story.db.idle(story.run, rank=story.rank, phase=story.phase, top=ALL_ROWS), story.links
    story.tables |= {
        "idle_causes": table(
            found.causes,
            headings=_HEADINGS,
            named="cause",
            ways=lambda row: links.history(metric=f"idle_{row['cause']}_ns") if row["cause"] != "unknown" else {},
        ),
        "culprits": table(
            found.culprits,
            "culprit reason function total_ns step_percent",
            size=8,
            named="culprit",
            ways=lambda row: links.operator(row["culprit"]) or links.function(row["function"], row["line"]),
            labels={"function": _function},
            headings=_HEADINGS,
        ),
        "synchronisations": table(
            found.synchronisations,
            "operator function calls wait_ns idle_after_ns",
            size=5,
            named="operator",
            ways=lambda row: links.operator(row["operator"] or row["call"]),
            labels={"operator": lambda row: row["operator"] or row["call"], "function": _function},
        ),
    }
    story.values["idle"] = found


def code(story: Story) -> None:
    modules = story.db.modules(story.run, rank=story.rank, phase=story.phase)
    own, links = story.db.code(story.run, rank=story.rank, phase=story.phase, top=ALL_ROWS), story.links
    side = "device_ns" if any(phase.device_ns for phase in modules.phases) else "host_ns"
    phases = [phase.phase for phase in modules.phases if getattr(phase, side)] if len(modules.phases) > 1 else []

    sides = [name for name in ("host_ns", "device_ns") if any(getattr(phase, name) for phase in modules.phases)]

    def by_phase(items: Sequence[Any]) -> list[dict[str, Any]]:
        spent = ({phase.phase: getattr(phase, side) for phase in item.phases} for item in items)
        return [
            vars(item) | {f"{phase}_ns": of.get(phase) or None for phase in phases}
            for item, of in zip(items, spent, strict=True)
        ]

    times = f"calls {' '.join(sides)} {' '.join(f'{phase}_ns' for phase in phases)}"
    story.tables |= {
        "phases": table(modules.phases if phases else [], f"phase {' '.join(sides)}"),
        "module_tree": table(
            by_phase(modules.modules),
            f"module instances {times}",
            size=20,
            named="module",
            ways=lambda row: links.module(row["module"]),
            labels={"module": lambda row: row["module"].rpartition("/")[2]},
            style=lambda row, column: f"depth{min(row['depth'], 10)}" if column == "module" else "",
        ),
        "functions": table(
            by_phase(own.functions) if any(each.function for each in own.functions) else [],
            f"function {times} operator",
            named="function",
            ways=lambda row: links.function(row["function"], row["line"]),
            labels={"function": lambda row: _function(row) or "(none of yours)"},
            headings={"operator": "mostly"},
        ),
    }
    story.values |= {
        "phase_side": side.removesuffix("_ns") if phases else None,
        "code_notes": [note.replace(", so these are its operators", "") for note in own.notes],
    }


def flame(story: Story, side: str | None, focus: int) -> None:
    rank = next(iter(story.first_ranks), None) if story.rank is None else story.rank
    found = story.db.flame(
        story.run, rank=rank if rank in story.values["all_ranks"] else None, phase=story.phase, side=side
    )
    if not found.frames and story.rank is None:
        found = story.db.flame(story.run, phase=story.phase, side=side)
    story.tables["frames"] = table(found.frames if story.request.query_params.get("csv") else [])
    story.values |= {"flame": found, "flame_graph": pictures.flame_graph(found, focus, compared=False)}


def roofline(story: Story) -> None:
    found, links = story.db.roofline(story.run, rank=story.rank, phase=story.phase, top=ALL_ROWS), story.links
    columns = "time_ns excess_ns limit limit_percent flops_per_s bytes_per_s"
    operators = found.operators if found.modelled_percent else []
    story.tables |= {
        "roofline": table(
            operators,
            f"name shapes {columns}",
            named="name",
            ways=lambda row: links.operator(row["name"]),
            labels={"shapes": lambda row: text.printable(row["shapes"] or "").replace(", ", ",").replace("],", "], ")},
            headings=_HEADINGS,
        ),
        "module_roofline": table(
            found.modules,
            f"name {columns}",
            size=5,
            named="name",
            ways=lambda row: links.module(row["name"]),
            headings=_HEADINGS,
        ),
    }
    story.values |= {
        "roofline": found,
        "roofline_plot": pictures.roofline_plot(found, lambda name: links.operator(name).get("operator")),
    }
