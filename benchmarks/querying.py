"""How quickly a large store answers. These are calls in a running process, as a server makes them."""

import json
import subprocess
import time
import urllib.parse
import urllib.request
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import inputs
import measure
from bench import BACKENDS, count

import profdb
from profdb.samples import pytorch

HISTORY_RUNS = 1000


def history_store(bench, backend):
    """A thousand runs of one workload with stacks, ingested one by one. Every hundredth adds work."""
    if (backend, "history") not in bench.stores:
        print(f"Ingesting {HISTORY_RUNS} runs into {backend} …", flush=True)
        job = replace(inputs.JOB, layers=13, steps=max(3, bench.events // 50_000), stacks=True)

        def make(draft):
            for seed in range(20):
                copies = dict.fromkeys(range(seed // 2), 1)
                pytorch.write_trace(draft / f"{seed}.json", replace(job, seed=seed, copies=copies))

        traces = inputs.made(bench.folder / f"history-{bench.events}", make)
        url = bench.stores[backend, "history"] = bench.fresh(backend, "history")
        with profdb.connect(url) as db:
            for number in range(HISTORY_RUNS):
                day = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=number)
                db.ingest(
                    traces / f"{number // 100 * 2 + number % 2}.json",
                    run=f"run{number}",
                    workload="net",
                    started_at=day,
                    jobs=1,
                )
    return bench.stores[backend, "history"]


def search(bench):
    for backend in BACKENDS:
        many = history_store(bench, backend)
        one = bench.store_with(backend, "one", bench.folder / f"history-{bench.events}" / "0.json")
        spent = []
        for url, run in ((many, "run500"), (one, "bench")):
            with profdb.connect(url) as db:
                asked = {"where": ["kind=kernel", "name~cutlass"], "sort": "total_ns", "limit": 2}
                assert db.search(run, **asked).total == 3
                spent.append(measure.call(lambda db=db, run=run, asked=asked: db.search(run, **asked), 51))
        with profdb.connect(many) as db:
            ((events,),) = db.sql("select (select sum(slices) from v_source) + (select count(*) from flow_point)").rows
        what = f"an operator search among {HISTORY_RUNS:,} runs and {events / 1e6:.0f} M events, {backend}"
        measured = f"{spent[0] * 1000:.1f} ms: {spent[0] / spent[1]:.2f}× a store of one run"
        bench.report(what, measured, "20 ms, 2×", spent[0] <= min(0.02, 2 * spent[1]))


def large_store(bench, backend):
    return bench.store_with(backend, "large", inputs.trace(bench.folder, 10 * bench.events))


def slices(bench):
    for backend in BACKENDS:
        with profdb.connect(large_store(bench, backend)) as db:
            ((first, last),) = db.sql("select start_ns, end_ns from v_source").rows
            middle = (first + last) // 2
            window = [f"start_ns>={middle}", f"start_ns<{middle + 100_000_000}"]
            within = len(db.search("bench", "slice", where=window))
            longest = measure.call(lambda db=db: db.search("bench", "slice", sort="dur_ns", limit=50))
            in_window = measure.call(lambda db=db, window=window: db.search("bench", "slice", where=window))
        measured = f"{longest * 1000:.0f} ms; {in_window * 1000:.0f} ms for all its {within:,} slices"
        what = f"the 50 longest slices, and a 100 ms window, of {count(10 * bench.events)} events, {backend}"
        bench.report(what, measured, "100 ms", max(longest, in_window) <= 0.1)


JOINS = {
    "launches to their kernels": "v_launch l join v_slice s on s.id = l.slice_id",
    "parents to their children": "v_slice p join v_slice s on s.parent_id = p.id",
    "children to their parents": "v_slice s left join v_slice p on p.id = s.parent_id",
    "slices with children": "v_slice s where exists (select 1 from v_slice c where c.parent_id = s.id)",
}


def joins(bench):
    for backend in BACKENDS:
        with profdb.connect(
            bench.store_with(backend, "joins", inputs.trace(bench.folder, bench.events * 7 // 5))
        ) as db:
            ((slices,),) = db.sql("select slices from v_source").rows
            times = {
                name: measure.call(lambda db=db, join=join: db.sql(f"select count(*), sum(s.dur_ns) from {join}"), 1)
                for name, join in JOINS.items()
            }
        name = max(times, key=times.get)
        measured = f"at most {times[name]:.1f} s ({name})"
        bench.report(f"each join by id over {slices:,} slices, {backend}", measured, "10 s", times[name] <= 10)


def _slowest(bench, what, times):
    print(*(f"  {name}: {seconds:.2f} s" for name, seconds in times.items()), sep="\n")
    name = max(times, key=times.get)
    bench.report(what, f"at most {times[name]:.2f} s ({name})", "1 s", times[name] <= 1)


def analyses(bench):
    names = ("show", "steps", "queues", "memory", "flops", "timeline", "cluster", "breakdown", "diagnose", "aicore")
    names += ("modules", "code", "idle", "roofline", "collectives")
    for backend in BACKENDS:
        with profdb.connect(bench.store_with(backend, "medium", inputs.trace(bench.folder, bench.events))) as db:
            times = {name: measure.call(lambda name=name, db=db: getattr(db, name)("bench"), 3) for name in names}
            steps = len(db.critical_path("bench").steps)
            path = measure.call(lambda db=db: db.critical_path("bench", scale={"gemm": 0.5}), 3) / steps
        _slowest(bench, f"each analysis of {count(bench.events)} events, {backend}", times)
        bench.report(f"`critical-path --scale` in them, {backend}", f"{path:.2f} s a step", "1 s", path <= 1)


def pages(bench):
    for backend in BACKENDS:
        url = large_store(bench, backend)
        with profdb.connect(url) as db:
            db.edit("bench", workload="bench")
            length, kernel = db.window("bench").length_ns, db.show("bench").operators[0].name
            step = db.steps("bench").steps[-3].step
            late = db.locate("bench", name="gemm", after=db.locate("bench", name=f"ProfilerStep#{step}").slice_id)
        paths = {"runs": "/", "run": "/run?run=bench", "timeline": "/timeline?run=bench"}
        paths["operator"] = f"/operator?run=bench&kind=kernel&name={urllib.parse.quote(kernel)}"
        paths |= {
            f"the tab {tab}": f"/run?run=bench&tab={tab}" for tab in ("steps", "operators", "idle", "code", "roofline")
        }
        paths["a host operator"] = "/operator?run=bench&kind=cpu_op&name=aten::mm"
        paths["compare"] = "/compare?base=bench&new=bench"
        paths["history"] = "/history?workload=bench"
        paths["a step"] = f"/timeline/place?run=bench&step={step}"
        paths["a name"] = f"/timeline/place?run=bench&find=gemm&after={late.slice_id}"
        paths["a name that comes last"] = f"/timeline/place?run=bench&find=ProfilerStep%23{step}"
        paths["a slice"] = f"/timeline/slice?run=bench&id={late.slice_id}"
        paths["a critical path"] = f"/timeline/path?run=bench&step={step}"
        for part in (1, 10, 50, 75, 100, 1000, 100_000):
            window = f"start={(length - length // part) // 2}&end={(length + length // part) // 2}"
            paths[f"zoom to 1/{part}"] = f"/timeline/window?run=bench&pixels=1500&{window}"
        command = [measure.PROFDB, "serve", "--port", "0", "--db", url]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                address = server.stderr.readline().split()[-1].rstrip("/")
                get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
                times = {
                    name: measure.call(lambda u=address + path, get=get: get(u).read(), 3)
                    for name, path in paths.items()
                }
            finally:
                server.terminate()
        _slowest(bench, f"each page and zoom of {count(10 * bench.events)} events, {backend}", times)


def trends(bench):
    """This prunes the long history, so it comes after the search in it."""
    for backend in BACKENDS:
        url = history_store(bench, backend)
        with profdb.connect(url) as db:
            calls = {
                "compare": lambda db=db: db.compare("run100", "run900"),
                "history": lambda db=db: db.history("net"),
                "history of an operator": lambda db=db: db.history("net", operator="softmax_warp_forward"),
                "check": lambda db=db: db.check("run999"),
            }
            times = {name: measure.call(work, 3) for name, work in calls.items()}
            sizes, began = [_size(db, backend)], time.perf_counter()
            db.prune(keep_last=10)
            pruning, sizes = time.perf_counter() - began, [*sizes, _size(db, backend)]
            times |= {f"{name}, pruned": measure.call(work, 3) for name, work in calls.items()}
        _slowest(
            bench,
            f"`compare`, `history` and `check` over {HISTORY_RUNS:,} runs, before and after `prune`, {backend}",
            times,
        )
        bench.report("that `prune`", f"{pruning:.1f} s; from {sizes[0] / 1e6:,.0f} MB to {sizes[1] / 1e6:,.0f} MB")
        del bench.stores[backend, "history"]


def many_names(bench):
    """Every step has kernels of its own, so that a table of operators by steps would be almost empty."""
    with profdb.connect(url := bench.fresh()) as db:
        for run in ("base", "new"):
            events = []
            for n in range(6000):
                events.append(
                    {"ph": "X", "cat": "user_annotation", "name": f"ProfilerStep#{n}", "ts": 10 * n, "dur": 9}
                )
                events.append({"ph": "X", "cat": "kernel", "name": f"{run}{n}x", "pid": 0, "ts": 10 * n, "dur": 5})
            (path := bench.folder / f"{run}.json").write_text(json.dumps(events))
            db.ingest(path, run=run)
    peak = measure.run(measure.PROFDB, "compare", "base", "new", "--db", url, memory=True).megabytes
    bench.report("`compare` of two traces with 6,000 steps and names each", f"{peak:.0f} MB", "500 MB", peak <= 500)


def _size(db, backend):
    if backend == "SQLite":
        return Path(db.address).stat().st_size
    return db.sql("select pg_database_size(current_database())").rows[0][0]


def sizes(bench):
    for backend in BACKENDS:
        with profdb.connect(large_store(bench, backend)) as db:
            bench.report(f"bytes stored for an event, {backend}", f"{_size(db, backend) / (10 * bench.events):.0f}")


PARTS = {part.__name__: part for part in (search, slices, joins, analyses, pages, sizes, trends, many_names)}
