"""`overview` of a large team's store, in which regressions and a shared upgrade were planted."""

import random
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import product

import inputs
import measure
from bench import BACKENDS
from fastapi.testclient import TestClient

import profdb
from profdb.samples import pytorch
from profdb.web import create_app

WORKLOADS, NIGHTS = 100, 30
UPGRADED, UPGRADED_ON = range(10), 20
"""The upgrade slows the first five of these."""
ADDS_WORK, SLOWER_KERNEL = range(20, 23), range(30, 33)
"""Both in the last night. Each has a kernel of its own."""


def _job(workload, night):
    luck, is_last = random.Random(workload * 1000 + night), night == NIGHTS - 1
    is_upgraded = workload in UPGRADED and night >= UPGRADED_ON
    slower = {"": luck.gauss(1, 0.01)} | ({"aten::_softmax": 3} if is_upgraded and workload < 5 else {})
    if is_last and workload in SLOWER_KERNEL:
        name, factor = (("aten::mm", 1.3), ("aten::addmm", 1.6), ("aten::bmm", 2.4))[workload - SLOWER_KERNEL.start]
        slower[name] = factor
    return pytorch.Job(
        steps=5,
        layers=2 + workload % 3,
        seed=workload * 1000 + night,
        stacks=True,
        slower=slower,
        copies={1: 4} if is_last and workload in ADDS_WORK else {},
        versions={"torch": "2.10.0" if is_upgraded else "2.9.1"},
    )


def _fill(url, path):
    with profdb.connect(url) as db:
        for night, workload in product(range(NIGHTS), range(WORKLOADS)):
            pytorch.write_trace(path, _job(workload, night))
            day = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=night)
            db.ingest(path, run=f"w{workload}-{night}", workload=f"w{workload}", started_at=day, jobs=1)


def overview(bench):
    urls = {backend: bench.fresh(backend, "team") for backend in BACKENDS}
    with ProcessPoolExecutor() as pool:
        list(pool.map(_fill, urls.values(), (bench.folder / f"team-{backend}.json" for backend in BACKENDS)))
    for backend, url in urls.items():
        with profdb.connect(url) as db:
            seconds = [measure.call(db.overview, 3)]
            db.prune(keep_last=1)
            seconds.append(measure.call(db.overview, 3))
            found = db.overview()
            of_check = {f"w{n}" for n in range(WORKLOADS) if db.check(f"w{n}@latest").verdict == "regression"}
        what = f"`overview` of {WORKLOADS} workloads of {NIGHTS} runs, before and after `prune`, {backend}"
        bench.report(what, " and ".join(f"{each:.1f} s" for each in seconds), "5 s", max(seconds) <= 5)
        planted, upgraded = {f"w{n}" for n in (*ADDS_WORK, *SLOWER_KERNEL)}, [f"w{n}" for n in range(5)]
        failed = {each.workload for each in found.workloads if each.verdict == "regression"}
        shifted = {shift.workload for shift in found.shifts if shift.change_percent > 0}
        false, false_of_check = (len(of - planted - set(upgraded)) for of in (failed | shifted, of_check))
        has_upgrade = any(
            (c.settings, c.workloads) == (["torch 2.9.1 → 2.10.0"], upgraded) for c in found.shared_changes
        )
        measured = (
            f"{len(failed & planted)} of {len(planted)} regressions; "
            f"the upgrade {'named' if has_upgrade else 'missed'}; "
            f"{false} false alarms, where `check` raises {false_of_check}"
        )
        is_met = planted <= failed and has_upgrade and false <= false_of_check
        bench.report(f"what it finds there, {backend}", measured, "all, and no more alarms", is_met)


def many_ranks(bench):
    """One rank is slow."""
    spent = {}
    for count in (128, 512):

        def make(draft, count=count):
            for rank in range(count):
                job = pytorch.Job(
                    steps=5, rank=rank, world_size=count, stacks=True, slower={"": 1.5} if rank == 77 else {}
                )
                job = job if rank == 77 else replace(job, all_reduce_us=2000)
                pytorch.write_trace(draft / f"rank{rank}.json", job)

        traces = inputs.made(bench.folder / f"ranks-{count}", make)
        for backend in BACKENDS:
            url = bench.store_with(backend, f"ranks{count}", traces)
            with profdb.connect(url) as db:
                assert db.cluster("bench").straggler.rank == 77
                page = TestClient(create_app(db), base_url="http://localhost").get
                calls = {"diagnose": partial(db.diagnose, "bench"), "cluster": partial(db.cluster, "bench")}
                calls["the run's page"] = partial(page, "/run?run=bench")
                spent[count, backend] = {name: measure.call(work, 3) for name, work in calls.items()}
            if backend == "SQLite":
                spent[count] = measure.run(measure.PROFDB, "diagnose", "bench", "--db", url, memory=True).megabytes
    for backend in BACKENDS:
        few, many = spent[128, backend], spent[512, backend]
        measured = "; ".join(f"{name} {seconds:.2f} s, {seconds / few[name]:.1f}×" for name, seconds in many.items())
        bench.report(f"512 ranks, and against 128, {backend}", measured, "2 s", max(many.values()) <= 2)
    bench.report("memory of `diagnose` for 128 and 512 ranks", f"{spent[128]:.0f} MB and {spent[512]:.0f} MB")


PARTS = {"overview": overview, "many_ranks": many_ranks}
