"""A short ranked list of what is wrong with a run, each with its evidence and what to try."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

import sqlalchemy as sa

from profdb.db.tables import details, events, rollups, runs
from profdb.db.units import bandwidth, duration, shortened, size
from profdb.queries.analyses import cluster, ipu, memory, queues, tensors
from profdb.queries.analyses.breakdown import DeviceTime, device_times, operator_times
from profdb.queries.scope import (
    OP,
    OP_KEY,
    SOURCE,
    Scope,
    grouped,
    mean,
    percent,
)

# The part of a step from which each finding is worth a line.
_INPUT, _COMMUNICATION, _IDLE, _COMPILING, _OPERATOR, _MATRIX_OPERATOR, _LINK = 0.05, 0.10, 0.20, 0.02, 0.20, 0.60, 0.01
_MEMORY_PERCENT = 90
_MATRIX = re.compile(r"gemm|matmul|conv|cijk_|xmma|attention|attn|[wd]grad|fprop|nvjet", re.IGNORECASE)
_COMPILER = re.compile(r"_compile\.compile_inner|entire_frame_compile|XlaCompile|backend_compile")
_MOST_RANKS_NAMED = 8


@dataclass(frozen=True)
class Finding:
    code: str
    title: str
    ranks: list[int]
    """Empty if it is about the whole run."""
    evidence: str
    advice: str
    at_stake_ns: float | None = None
    """For one step; for compilations on an IPU, for the run."""
    step_percent: float | None = None


def diagnose(scope: Scope) -> list[Finding]:
    """Wrong numbers first, then the most time at stake, then the rest."""
    return sorted(
        _Diagnosis(scope).findings(),
        key=lambda f: (f.code != "not_finite", -(f.step_percent or 0), -(f.at_stake_ns or 0)),
    )


def _named(ranks: list[int]) -> str:
    more = f" and {len(ranks) - _MOST_RANKS_NAMED} more" if len(ranks) > _MOST_RANKS_NAMED else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:_MOST_RANKS_NAMED]))}{more}"


class _Diagnosis:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._devices = [times for times in device_times(scope) if times.step_ns]
        self._step_ns = mean(row["dur_ns"] for row in scope.all(rollups.step, scope.counted(rollups.step)))

    def findings(self) -> Iterator[Finding]:
        checks = (self._loader, self._queues, self._ranks, self._device, self._operators, self._ipu)
        for check in (*checks, self._memory, self._tensors, self._losses):
            for finding in check():
                in_a_step = finding.step_percent is None and finding.code != "recompilation"
                yield (
                    replace(finding, step_percent=percent(finding.at_stake_ns, self._step_ns)) if in_a_step else finding
                )

    def _loader(self) -> Iterator[Finding]:
        table = rollups.step_breakdown
        where = (table.c.input_wait_ns.is_not(None), table.c.dur_ns > 0, self._scope.counted(table))
        lost = {}
        for rank, steps in grouped(self._scope.all(table, *where), "rank").items():
            # The host may wait for a batch while the device still has work. Only the idle part is lost.
            idle = [row["dur_ns"] - ((row["span_ns"] or 0) - (row["idle_ns"] or 0)) for row in steps]
            stalled = mean(max(0, min(row["input_wait_ns"], free)) for row, free in zip(steps, idle, strict=True)) or 0
            if stalled > _INPUT * (mean(row["dur_ns"] for row in steps) or 0):
                lost[rank] = stalled
        if lost:
            worst = max(lost.values())
            yield Finding(
                "input_starvation",
                "The device waits for input",
                list(lost),
                f"On {_named(list(lost))}, up to {duration(worst)} of each step passes in the data loader "
                "with nothing to run.",
                "Give the DataLoader more workers, pin its memory, and move decoding and augmentation off "
                "the main process.",
                worst,
            )

    def _queues(self) -> Iterator[Finding]:
        found = queues.queues(self._scope)
        uses = {
            rank: {use.queue: use for use in of} for rank, of in grouped(found.queues, lambda use: use.rank).items()
        }
        for stage, slow in grouped((b for b in found.bottlenecks if b.stage), lambda b: b.stage).items():
            ranks, first = [bottleneck.rank for bottleneck in slow], uses[slow[0].rank]
            shown = first["get_next"] if stage == "data_transmission" else queues.host_queue(first)
            assert shown, "the rule names a stage only from these queues"
            waits = [use.fetch_ns for rank in ranks if (use := uses[rank].get("get_next")) and use.fetch_ns]
            operator = f" The pipeline backs up at {slow[0].operator}." if slow[0].operator else ""
            yield Finding(
                "input_starvation",
                "The device waits for input",
                ranks,
                f"On {_named(ranks)} the input runs dry: {shown.queue} was empty in {shown.empty} of "
                f"{shown.samples} samples.{operator}",
                "Raise num_parallel_workers of the slow operator, or cache its output."
                if stage == "data_process"
                else "The host has batches ready, so look at the copy to the device: send smaller types or "
                "fewer bytes.",
                max(waits, default=None),
            )

    def _ranks(self) -> Iterator[Finding]:
        found = cluster.cluster(self._scope)
        if (slow := found.straggler) and self._scope.rank in (None, slow.rank):
            yield Finding(
                "slow_rank",
                f"Rank {slow.rank} holds the others up",
                [slow.rank],
                f"Of all ranks {slow.evidence}, by {duration(slow.delay_ns)} a step.",
                f"Look at `profdb breakdown --rank {slow.rank}` beside another rank: uneven data, throttling "
                "or a busy host.",
                slow.delay_ns,
            )
        remote = [
            link
            for link in found.links
            if link.src_rank != link.dst_rank and link.size_bytes > 1e6 and link.bytes_per_s
        ]
        for link_type, links in grouped(remote, lambda link: link.link_type).items():
            usual, worst = (
                median(link.bytes_per_s or 0 for link in links),
                min(links, key=lambda link: link.bytes_per_s or 0),
            )
            lost = worst.dur_ns - worst.size_bytes / usual * 1e9
            if len(links) > 2 and (worst.bytes_per_s or 0) < usual / 2 and lost > _LINK * (self._step_ns or 0):
                yield Finding(
                    "slow_link",
                    f"The link from rank {worst.src_rank} to {worst.dst_rank} is slow",
                    [worst.rank],
                    f"It moves {bandwidth(worst.bytes_per_s or 0)}, where the median {link_type} link moves "
                    f"{bandwidth(usual)}.",
                    "Check that link's cable, port and topology, and whether its messages are smaller than "
                    "the others'.",
                    lost,
                )

    def _device(self) -> Iterator[Finding]:
        def over(share: float, values: list[float]) -> tuple[list[int], float]:
            chosen = [(d.rank, v) for d, v in zip(self._devices, values, strict=True) if v > share * (d.step_ns or 0)]
            return [rank for rank, _ in chosen], mean(value for _, value in chosen) or 0

        def unexplained_idle(device: DeviceTime) -> float:
            return (device.step_ns or 0) - device.busy_ns - (device.input_wait_ns or 0)

        ranks, exposed = over(_COMMUNICATION, [device.exposed_communication_ns for device in self._devices])
        if ranks:
            hidden = mean(device.hidden_percent for device in self._devices if device.rank in ranks) or 0
            yield Finding(
                "exposed_communication",
                "Communication is not hidden behind compute",
                ranks,
                f"On {_named(ranks)}, {duration(exposed)} of each step is communication alone; {hidden:.0f}% "
                "of it is hidden.",
                "Start collectives earlier with smaller buckets, accumulate gradients, or send them in half precision.",
                exposed,
            )
        # Ascend's step trace times collectives apart from the tasks, and that time is not idle.
        timed_apart = self._scope.values(self._scope.select(details.step_collective, SOURCE.rank).distinct())
        ranks, idle = over(_IDLE, [0 if d.rank in timed_apart else unexplained_idle(d) for d in self._devices])
        if ranks:
            yield Finding(
                "idle_device",
                "The device is idle",
                ranks,
                f"On {_named(ranks)} nothing runs for {duration(idle)} of each step, apart from any wait for input.",
                "The host launches too slowly or synchronises. Use larger batches, fused or compiled "
                "operators, or graphs.",
                idle,
            )

    def _operators(self) -> Iterator[Finding]:
        host, _, kernels = operator_times(self._scope)
        computing = set(self._scope.values(self._scope.select(events.op, OP_KEY).where(OP.role == "compute")))
        top = next((kernel for kernel in kernels if kernel.name in computing), None)
        if top and top.name and self._step_ns:
            share = top.time_ns / self._step_ns
            if share > (_MATRIX_OPERATOR if _MATRIX.search(top.name.rpartition("/")[2]) else _OPERATOR):
                yield Finding(
                    "dominant_operator",
                    "One operator dominates the step",
                    [],
                    f"{shortened(top.name, 90)} takes {duration(top.time_ns)} of each step.",
                    "Check its input shapes and precision in `profdb search RUN op_shape`, or replace it "
                    "with a fused one.",
                    top.time_ns,
                )
        if not any(_COMPILER.match(operator.name or "") for operator in host):
            return
        table = rollups.op_step
        query = self._scope.select_with_op(table, OP.name, sa.func.sum(table.c.total_ns).label("ns")).group_by(OP.name)
        query = query.where(self._scope.counted(table), table.c.step.is_not(None), OP.name.contains("ompile"))
        steps = sum(source["counted_steps"] for source in self._scope.sources()) if self._scope.step is None else 1
        spent = [r["ns"] / steps for r in self._scope.rows(query) if _COMPILER.match(r["name"])]
        if self._step_ns and max(spent, default=0) > _COMPILING * self._step_ns:
            yield Finding(
                "recompilation",
                "The model is compiled during the steps",
                [],
                f"The compiler runs for {duration(max(spent))} of a step on average.",
                "Pad inputs to a few fixed shapes or mark the varying dimension dynamic. "
                "TORCH_LOGS=recompiles names the cause.",
                max(spent),
                percent(max(spent), self._step_ns),
            )

    def _ipu(self) -> Iterator[Finding]:
        found = ipu.ipu(self._scope)
        if found.recompiled:
            again = [module for module in found.modules if module.module in found.recompiled]
            lost = max(sum(m.recompile_ns for m in of) for of in grouped(again, lambda module: module.rank).values())
            yield Finding(
                "recompilation",
                "A module is compiled more than once",
                sorted({module.rank for module in again}),
                f"{shortened(', '.join(found.recompiled), 120)} was compiled again, for {duration(lost)}.",
                "Keep input shapes fixed between runs of the graph, and set an executable cache path.",
                lost,
            )

    def _memory(self) -> Iterator[Finding]:
        full = [use for use in memory.per_rank(self._scope) if (use.used_percent or 0) >= _MEMORY_PERCENT]
        if full:
            worst, ranks = max(full, key=lambda use: use.used_percent or 0), [use.rank for use in full]
            yield Finding(
                "memory_near_capacity",
                "Memory is nearly full",
                ranks,
                f"On {_named(ranks)} the peak reaches {size(worst.peak_bytes or 0)} of "
                f"{size(worst.capacity_bytes or 0)}.",
                "Recompute activations, shard the optimizer or lower the batch before a longer input runs "
                "out of memory.",
            )

    def _tensors(self) -> Iterator[Finding]:
        found = tensors.tensors(self._scope, limit=0, only_bad=True)
        if first := found.first:
            yield Finding(
                "not_finite",
                "A tensor is NaN or infinite",
                [tensor.rank for tensor in found.first_by_rank],
                f"The first of {found.not_finite} is {shortened(first.op_name)}:{first.output_slot} on rank "
                f"{first.rank}.",
                "Look at that operator's inputs with `profdb tensors`: a log or a division of zero, or an overflow.",
            )

    def _losses(self) -> Iterator[Finding]:
        lost = self._scope.all(runs.problem, runs.problem.c.severity == "error")
        if lost:
            yield Finding(
                "lost_input",
                "Part of the profile was lost at ingest",
                sorted({row["rank"] for row in lost} - {None}),
                lost[0]["message"] + (f" ({len(lost) - 1} more)" if len(lost) > 1 else ""),
                "Totals may be too low. `profdb search RUN problem` lists all; ingest again once the files are whole.",
            )
