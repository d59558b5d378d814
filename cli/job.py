"""`profdb run`."""

from pathlib import Path
from typing import Annotated

import typer

from profdb.cli import options as o
from profdb.cli.ingest import summarise
from profdb.cli.output import say


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The job.")],
    folder: Annotated[Path, typer.Option("--dir", help="Where the job writes its profiles.")] = Path(),
    ascend: Annotated[bool, typer.Option("--ascend", help="Switch Ascend's profiling on, into that folder.")] = False,
    name: Annotated[
        str | None, typer.Option("--run", help="The run's name. [default: the program and the time]")
    ] = None,
    workload: o.Workload = None,
    label: o.Labels = None,
    metric: o.Metrics = None,
    commit: o.Commit = None,
    rank_offset: o.RankOffset = 0,
    expect_ranks: o.ExpectRanks = None,
    step_marker: o.StepMarker = None,
    db: o.Db = None,
) -> None:
    """Run a job, then ingest the profiles that it wrote. Exits with the job's status.

    Example: profdb run --workload resnet50 --dir profiles -- python train.py
    """
    from profdb import capture

    result = capture.run_job(
        command,
        folder=folder,
        run=name,
        db=o.chosen_db(db),
        environment=capture.ascend_environment(folder) if ascend else None,
        workload=workload,
        labels=o.pairs(label, "--label"),
        metrics=o.numbers(metric),
        commit=commit,
        rank_offset=rank_offset,
        expect_ranks=expect_ranks,
        step_marker=step_marker,
    )
    if result.report:
        summarise(result.report)
    else:
        say(f"Error: {result.error}")
    raise typer.Exit(result.status)
