"""The analyses of a run's time."""

from dataclasses import replace

import profdb
from profdb.cli.options import Format
from profdb.cli.output import as_rows, nothing, print_rows, print_section, say, write

__all__ = ["breakdown", "cluster", "diagnose", "queues", "steps", "timeline"]


def steps(found: "profdb.Steps", run: str, step: int | None, **_: object) -> None:
    times = ["total", "mark", "iteration_interval", "fp_and_bp", "tail", "communication", "all_reduce"]
    shown = [*found.steps, *(found.averages if step is None else [])]
    if all(row.mark == row.total for row in shown):
        times.remove("mark")
    inferred = ["origin"] if any(row.origin != "mark" for row in found.steps) else []
    rows = as_rows(shown, ["rank", "step", "status", "phase", *inferred, *times])
    print_rows(replace(rows, units=dict.fromkeys(times, found.unit)), Format.table)
    if not found.steps:
        nothing(run, "steps: it has no marks, and repeats nothing. At ingest, --step-marker says which slices they are")


def queues(found: "profdb.Queues", run: str, **_: object) -> None:
    from profdb import reports

    for slow in found.bottlenecks:
        write(reports.bottleneck_in_words(slow))
    print_section("Queues", found.queues)
    tree = [replace(op, op_type="  " * op.depth + (op.op_type or "")) for op in found.pipeline]
    print_section("Pipeline", tree, ["rank", "op_id", "op_type", "workers", "queue_use_percent", "queue_capacity"])
    print_section("CPU use", found.cpu, ["rank", "scope", "op_id", "metric", "mean"])
    if not (found.queues or found.pipeline or found.cpu):
        nothing(run, "minddata queues. For PyTorch's data loader, see `profdb breakdown`")


def cluster(found: "profdb.Cluster", run: str, **_: object) -> None:
    from profdb import reports

    write(reports.straggler_in_words(found))
    print_section("Per step", found.ranks)
    print_section("Links, per step", found.links)


def breakdown(found: "profdb.Breakdown", run: str, **_: object) -> None:
    has_steps = any(times.step_ns is not None for times in found.ranks) or not found.ranks
    unit = "a step" if has_steps else "the whole capture"
    for devices, who in ((True, "Device time"), (False, "No device work was recorded. Host time")):
        rows = [times for times in (*found.ranks, *found.other_phases) if bool(times.devices) == devices]
        columns = ["rank", "phase", *(["steps", "step_ns"] if has_steps else ["span_ns"]), "compute_ns"]
        columns += ["exposed_communication_ns", *["memory_ns"] * devices, "idle_ns"]
        columns += ["idle_for_input_ns"] * any(times.input_wait_ns is not None for times in rows)
        print_section(f"{who} in {unit}", rows, [*columns, "hidden_percent"])
    phase = next((f", in a {times.phase} step" for times in found.ranks if times.phase), "")
    launchers = [replace(row, name=row.name or "(launch not recorded)") for row in found.launchers]
    title = f"Device time by the operator that launched it{phase}"
    print_section(title, launchers, ["name", "calls", "time_ns"], {"calls": "kernels"})
    print_section(f"Device time by kernel{phase}", found.kernels)
    print_section(f"Host self time{phase}", found.host)
    for note in found.notes:
        say(note)
    if not (found.ranks or found.host):
        nothing(run, "timeline. `profdb search` shows its operators' totals")


def diagnose(findings: "list[profdb.Finding]", run: str, **_: object) -> None:
    from profdb import reports
    from profdb.text import duration

    for number, finding in enumerate(findings, 1):
        share = f", {finding.step_percent:.0f}%" if finding.step_percent else ""
        write(
            f"{number}. {finding.title}{f' in {finding.phase}' if finding.phase else ''}"
            + (f" ({duration(finding.at_stake_ns)}{share})" if finding.at_stake_ns else "")
        )
        write(f"   {finding.evidence}")
        if finding.place:
            write(f"   In: {finding.place}")
        if gain := reports.gain_in_words(finding):
            write(f"   {gain}")
        write(f"   Try: {finding.advice}")
    if sum(finding.gain_ns is not None for finding in findings) > 1:
        write(reports.GAINS_OVERLAP)
    if not findings:
        write("Nothing stands out.")


def timeline(found: "profdb.TimelineSummary", run: str, **_: object) -> None:
    print_rows(as_rows(found.kinds), Format.table)
    if not found.kinds:
        nothing(run, "slices")
