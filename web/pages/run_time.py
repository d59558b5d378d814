"""The sections of a run's page that follow its time from the step to the code."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from profdb.web.pages import pictures
from profdb.web.pages.links import Row, Ways, link
from profdb.web.pages.story import ALL_ROWS, Story
from profdb.web.pages.tables import table

_OF_RANKS = ("step_ns", "compute_ns", "exposed_communication_ns", "transfer_ns", "wait_ns", "peak_memory_bytes")


def _to_rank(story: Story, row: Row) -> Ways:
    of_rank = {"rank": link("/run", run=story.run, rank=row["rank"], phase=story.phase)}
    return of_rank | story.links.timeline(rank=row["rank"])


def ranks(story: Story) -> None:
    """Always of all ranks, since they are judged against each other."""
    cluster = story.db.cluster(story.run, phase=story.phase)
    collectives = story.db.collectives(story.run, rank=story.rank, phase=story.phase, top=ALL_ROWS)
    late = collectives.late if collectives.late and collectives.late.calls_percent > 50 else None
    story.first_ranks[:0] = [slow.rank for slow in (cluster.straggler, late) if slow]
    shades = {column: _shades(cluster.ranks, column) for column in _OF_RANKS} if len(cluster.ranks) > 1 else {}
    shades = {column: found for column, found in shades.items() if found}
    links = [each for each in cluster.links if story.rank in (None, each.rank)]
    of_ranks = {
        "size": 8,
        "named": "rank",
        "ways": lambda row: _to_rank(story, row),
        "style": lambda row, column: f"heat{shades.get(column, {}).get(row['rank'], 0)}",
    }
    story.add(replace(cluster, ranks=cluster.ranks if shades else [], links=links).layout(), ranks=of_ranks)
    story.add(collectives.layout())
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
    found, links = story.db.steps(story.run, rank=story.rank), story.links
    split = story.db.breakdown(story.run, rank=story.rank, phase=story.phase, top=ALL_ROWS)
    of_operators = {
        "size": 8,
        "named": "name",
        "ways": lambda row: links.operator(row["name"], row["kind"]) or links.operator(row["name"]),
    }
    of_ranks = {"size": 8, "named": "rank", "ways": lambda row: _to_rank(story, row)}
    story.add(split.layout(), breakdown=of_ranks, launchers=of_operators, kernels=of_operators, host=of_operators)
    of_steps = {"size": 8, "named": "step", "ways": lambda row: links.timeline(rank=row["rank"], step=row["step"])}
    story.add(found.layout(), steps=of_steps, averages={"size": 8})
    whole = (each for each in story.in_order(found.steps) if each.status != "partial")
    lines = pictures.lines(
        (f"rank {s.rank} {s.phase or ''}".strip(), s.step or 0, s.total and s.total * 1e6) for s in whole
    )
    parts = [*split.ranks, *split.other_phases]
    story.values |= {
        "split": split,
        "unit": "a step" if found.steps or any(each.step_ns is not None for each in parts) else "the whole capture",
        "longest_ns": max((each.span_ns for each in parts), default=0) or 1,
        "phases": sorted({each.phase for each in found.steps if each.phase}),
        "step_chart": pictures.line_chart("step", "step time", "time_ns", lines),
    }


def idle(story: Story) -> None:
    found, links = story.db.idle(story.run, rank=story.rank, phase=story.phase, top=ALL_ROWS), story.links
    story.values["idle"] = story.add(
        found.layout(),
        idle_causes={
            "named": "cause",
            "ways": lambda row: links.history(metric=f"idle_{row['cause']}_ns") if row["cause"] != "unknown" else {},
        },
        culprits={
            "size": 8,
            "named": "culprit",
            "ways": lambda row: links.operator(row["culprit"]) or links.function(row["function"], row["line"]),
        },
        synchronisations={
            "size": 5,
            "named": "operator",
            "ways": lambda row: links.operator(row["operator"] or row["call"]),
        },
    )


def code(story: Story) -> None:
    modules, links = story.db.modules(story.run, rank=story.rank, phase=story.phase), story.links
    own = story.db.code(story.run, rank=story.rank, phase=story.phase, top=ALL_ROWS)
    story.add(
        modules.layout(), module_tree={"size": 20, "named": "module", "ways": lambda row: links.module(row["module"])}
    )
    of_functions = {"named": "function", "ways": lambda row: links.function(row["function"], row["line"])}
    story.values["code_notes"] = story.add(own.layout(), functions=of_functions).notes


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
    story.values["roofline"] = story.add(
        (found if found.modelled_percent else replace(found, operators=[])).layout(),
        roofline={"named": "name", "ways": lambda row: links.operator(row["name"])},
        module_roofline={"size": 5, "named": "name", "ways": lambda row: links.module(row["name"])},
    )
    story.values["roofline_plot"] = pictures.roofline_plot(found, lambda name: links.operator(name).get("operator"))
