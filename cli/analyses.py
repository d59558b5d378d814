"""Commands that analyse one run's time."""

from dataclasses import replace
from typing import Annotated, Any

import typer

import profdb
from profdb.cli.options import Db, Format, Output, Rank, RunName, Step, connect
from profdb.cli.output import as_rows, print_machine_readable, print_rows, print_section, say, write


def nothing(run: str, what: str) -> None:
    say(f"{run} has no {what}.")


def steps(
    run: RunName,
    rank: Rank = None,
    step: Step = None,
    unit: Annotated[str, typer.Option(metavar="ms|cycles", help="Cycles are those of Ascend's counter.")] = "ms",
    output: Output = Format.table,
    db: Db = None,
) -> None:
    """Each step's time and phases, and their average without the first.

    Example: profdb steps latest --rank 0
    """
    with connect(db) as database:
        found = database.steps(run, rank=rank, step=step, unit=unit)
    if not print_machine_readable(found, found.steps, output):
        times = ["total", "iteration_interval", "fp_and_bp", "tail", "all_reduce"]
        rows = as_rows([*found.steps, *(found.averages if step is None else [])], ["rank", "step", "status", *times])
        print_rows(replace(rows, units=dict.fromkeys(times, found.unit)), output)
        if not found.steps:
            nothing(run, "steps. At ingest, --step-marker says which slices they are")


def queues(
    run: RunName,
    rank: Rank = None,
    step: Step = None,
    first_step: Annotated[int | None, typer.Option(help="From this step on.")] = None,
    last_step: Annotated[int | None, typer.Option(help="Up to this step.")] = None,
    output: Output = Format.table,
    db: Db = None,
) -> None:
    """MindSpore's input queues, pipeline and CPU use, and the bottleneck.

    Example: profdb queues latest --first-step 2
    """
    with connect(db) as database:
        found = database.queues(run, rank=rank, step=step, first_step=first_step, last_step=last_step)
    if print_machine_readable(found, found.queues, output):
        return
    words = {"data_process": "the pipeline is too slow", "data_transmission": "the copy to the device is too slow"}
    for slow in found.bottlenecks:
        write(
            f"Rank {slow.rank}: "
            f"{words.get(slow.stage or '', 'input keeps up')}{f', at {slow.operator}' if slow.operator else ''}."
        )
    print_section("Queues", found.queues)
    tree = [replace(op, op_type="  " * op.depth + (op.op_type or "")) for op in found.pipeline]
    print_section("Pipeline", tree, ["rank", "op_id", "op_type", "workers", "queue_use_percent", "queue_capacity"])
    print_section("CPU use", found.cpu, ["rank", "scope", "op_id", "metric", "mean"])
    if not (found.queues or found.pipeline or found.cpu):
        nothing(run, "minddata queues. For PyTorch's data loader, see `profdb breakdown`")


def cluster(run: RunName, rank: Rank = None, step: Step = None, output: Output = Format.table, db: Db = None) -> None:
    """The ranks side by side, their links, and the straggler.

    Example: profdb cluster latest
    """
    from profdb.text import duration

    with connect(db) as database:
        found = database.cluster(run, rank=rank, step=step)
    if print_machine_readable(found, found.ranks, output):
        return
    slow = found.straggler
    write(
        f"Rank {slow.rank} is the straggler: {slow.evidence}, by {duration(slow.delay_ns)} a step."
        if slow
        else "No rank stands out."
    )
    print_section("Per step", found.ranks)
    print_section("Links, per step", found.links)


def breakdown(
    run: RunName,
    rank: Rank = None,
    step: Step = None,
    top: Annotated[int, typer.Option(help="How many operators to list.")] = 10,
    output: Output = Format.table,
    db: Db = None,
) -> None:
    """Where a step's time went, on the device and on the host.

    Example: profdb breakdown latest --step 3
    """
    with connect(db) as database:
        found = database.breakdown(run, rank=rank, step=step, top=top)
    if print_machine_readable(found, found.ranks, output):
        return
    columns = ["rank", "steps", "step_ns", "compute_ns", "exposed_communication_ns", "memory_ns", "idle_ns"]
    print_section("Device time in a step", found.ranks, [*columns, "hidden_percent", "input_wait_ns"])
    print_section("Device time by the operator that launched it", found.launchers, ["name", "calls", "time_ns"])
    print_section("Device time by kernel", found.kernels)
    print_section("Host self time", found.host)
    if not (found.ranks or found.host):
        nothing(run, "timeline. `profdb search` shows its operators' totals")


def diagnose(run: RunName, rank: Rank = None, step: Step = None, output: Output = Format.table, db: Db = None) -> None:
    """What is wrong with a run, the most important first.

    Example: profdb diagnose latest
    """
    with connect(db) as database:
        findings = database.diagnose(run, rank=rank, step=step)
    if not print_machine_readable(findings, findings, output):
        print_findings(findings)


def print_findings(findings: "list[profdb.Finding]") -> None:
    from profdb.text import duration

    for number, finding in enumerate(findings, 1):
        share = f", {finding.step_percent:.0f}% of a step" if finding.step_percent else ""
        write(
            f"{number}. {finding.title}" + (f" ({duration(finding.at_stake_ns)}{share})" if finding.at_stake_ns else "")
        )
        write(f"   {finding.evidence}")
        write(f"   Try: {finding.advice}")
    if not findings:
        write("Nothing stands out.")


def aicore(
    run: RunName,
    rank: Rank = None,
    subgraph: Annotated[str, typer.Option(metavar="all|Default|Gradients", help="Only this subgraph.")] = "all",
    keep_types: Annotated[str, typer.Option(metavar="A,B", help="Only these operator types.")] = "",
    skip_types: Annotated[str, typer.Option(metavar="A,B", help="Leave these types out.")] = "Variable",
    detail: Annotated[bool, typer.Option("--detail", help="List the operators too.")] = False,
    full_names: Annotated[bool, typer.Option("--full-names", help="With their scopes.")] = False,
    output: Output = Format.table,
    db: Db = None,
) -> None:
    """MindSpore's AI Core report.

    Example: profdb aicore latest --subgraph Gradients --detail
    """
    kept, skipped = ([name.strip() for name in given.split(",") if name.strip()] for given in (keep_types, skip_types))
    with connect(db) as database:
        found = database.aicore(
            run, rank=rank, subgraph=subgraph, keep_types=kept, skip_types=skipped, detail=detail, full_names=full_names
        )
    main_table: list[Any] = list(found.operators if detail else found.types)
    if not print_machine_readable(found, main_table, output):
        print_section("Operator types", found.types)
        print_section("Operators", found.operators)
        if not found.types:
            nothing(run, "AI Core operators that match")


def timeline(run: RunName, rank: Rank = None, output: Output = Format.table, db: Db = None) -> None:
    """How many slices, operators and tracks of each kind a run has.

    Example: profdb timeline latest
    """
    with connect(db) as database:
        found = database.timeline(run, rank=rank)
    if not print_machine_readable(found, found.kinds, output):
        print_rows(as_rows(found.kinds), output)
        if not found.kinds:
            nothing(run, "slices")
