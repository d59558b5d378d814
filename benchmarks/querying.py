"""How quickly a large store answers. These are calls in a running process, as a server makes them."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import inputs
import measure
from bench import BACKENDS, count

import profdb
from profdb.samples import pytorch

HISTORY_RUNS = 1000


def history_store(bench, backend):
    """A thousand runs of one workload, ingested one by one as they would be."""
    if (backend, "history") not in bench.stores:
        print(f"Ingesting {HISTORY_RUNS} runs into {backend} …", flush=True)
        job = replace(inputs.JOB, layers=13, steps=max(3, bench.events // 50_000))

        def make(draft):
            for seed in range(20):
                pytorch.write_trace(draft / f"{seed}.json", replace(job, seed=seed))

        traces = inputs.made(bench.folder / f"history-{bench.events}", make)
        url = bench.stores[backend, "history"] = bench.fresh(backend, "history")
        with profdb.connect(url) as db:
            for number in range(HISTORY_RUNS):
                day = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=number)
                db.ingest(traces / f"{number % 20}.json", run=f"run{number}", workload="net", started_at=day, jobs=1)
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


PARTS = {part.__name__: part for part in (search, slices)}
