"""Kills, crashes, many writers and clients, and Dask, each of which must end in a clean ingest's rows: make stress."""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import postgres
from inputs import everything

import profdb
from profdb.samples import ascend, pytorch

UNSTABLE = ("started_at", "host")


def start_ingest(folder, url, *options):
    command = [sys.executable, "-m", "profdb.cli", "ingest", folder, "--db", url, *map(str, options)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


def finish(process):
    errors = process.communicate()[1]
    assert process.returncode == 0, errors


def write_job(folder, steps=6):
    ascend.write_job(folder / "ascend", device=9, step_count=steps)
    for rank in range(3):
        pytorch.write_trace(folder / f"rank{rank}.json", pytorch.Job(steps=steps, rank=rank, world_size=3))
    return folder


def sources(db):
    counts = "(select count(*) from slice t where t.source_id = s.id), (select count(*) from op_step t where t.source_id = s.id)"
    return {path: tuple(found) for path, *found in db.sql(f"select path, {counts} from source s").rows}


def wait_for_run(process, url):
    with profdb.connect(url) as db:
        while process.poll() is None and not (db.exists() and db.sql("select 1 from run").rows):
            time.sleep(0.01)


def interruptions(new_url, folder, count, interrupt, chance):
    """Interrupts so many ingests, each into a new database, and finishes each. Returns how many left an unfinished run.

    Every other one is hit while its run is open, and the rest at any time after Python has started.
    """
    with profdb.connect(url := new_url()) as db:
        began = time.monotonic()
        process = start_ingest(folder, url, "--run", "r")
        wait_for_run(process, url)
        opens = time.monotonic() - began
        finish(process)
        lasts, clean, whole = time.monotonic() - began, everything(db, "r", UNSTABLE), sources(db)
    interrupted = unfinished = 0
    while interrupted < count:
        url = new_url()
        process = start_ingest(folder, url, "--run", "r")
        if interrupted % 2:
            time.sleep(lasts * chance.uniform(0.35, 1))
        else:
            wait_for_run(process, url)
            time.sleep(chance.uniform(0, lasts - opens) / 2)
        interrupt(process)
        errors = process.communicate()[1]
        assert "Traceback" not in errors, errors
        interrupted += process.returncode != 0
        with profdb.connect(url) as db:
            if db.exists() and db.runs():
                assert sources(db).items() <= whole.items(), "a source is there in part"
                is_complete = db.get("r").status == "complete"
                assert not is_complete or sources(db) == whole, "an unfinished run is shown as complete"
                assert is_complete or db.check("r").verdict == "inconclusive"
                unfinished += not is_complete
            assert db.ingest(folder, run="r", jobs=1).ok
            assert everything(db, "r", UNSTABLE) == clean
            assert db.sql("select count(*) from slice").rows == [(len(clean["v_slice"]),)]
    return unfinished


def kill(process):
    if process.poll() is None:
        os.kill(process.pid, signal.SIGKILL)


def many_writers(new_url, folder, writers):
    """Hosts add their ranks to one run in an empty database, each also bringing one shared file, while a reader reads."""
    for rank in range(writers):
        pytorch.write_trace(folder / f"host{rank}" / "trace.json", pytorch.Job(steps=3, rank=rank, world_size=writers))
        pytorch.write_trace(folder / f"host{rank}" / "shared.json", pytorch.Job(steps=2, rank=writers))
    with profdb.connect(new_url()) as serial:
        for rank in range(writers):
            serial.ingest(folder / f"host{rank}", run="r", host=f"h{rank}", jobs=1)
        clean = everything(serial, "r", UNSTABLE)
    with profdb.connect(url := new_url()) as db:
        processes = [
            start_ingest(folder / f"host{rank}", url, "--run", "r", "--host", f"h{rank}") for rank in range(writers)
        ]
        while any(process.poll() is None for process in processes):
            if db.exists():
                seen = db.sql(
                    "select max(s.slices), count(t.id) from v_source s left join v_slice t on t.source_id = s.source_id group by s.source_id"
                )
                assert all(stated == found for stated, found in seen.rows), "a reader saw part of a source"
            time.sleep(0.2)
        for process in processes:
            finish(process)
        assert everything(db, "r", UNSTABLE) == clean


def many_clients(new_url, folder, clients):
    """They ask for pages and routes while runs are ingested, pruned and deleted. Returns the statuses' counts."""
    url, done, statuses = new_url(), threading.Event(), Counter()
    for number in range(6):
        for rank in range(2):
            job = pytorch.Job(steps=4, rank=rank, world_size=2, seed=number, stacks=True)
            pytorch.write_trace(folder / f"job{number}" / f"rank{rank}.json", job)
    finish(start_ingest(folder / "job0", url, "--workload", "w"))
    routes = ["", "/diagnose", "/search?table=slice", "/modules", "/critical-path", "/check", "/export"]
    paths = [f"api/v1/runs/{run}{route}" for run in ("latest", "job1") for route in routes]
    paths += ["", "run?run=latest", "api/v1/history?workload=w", "api/v1/compare?base=job0&new=latest"]
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open

    def ask(address, chance):
        seen = []
        while not done.is_set():
            try:
                with get(address + chance.choice(paths), timeout=300) as reply:
                    reply.read()
                    seen.append(reply.status)
            except urllib.error.HTTPError as error:
                seen.append(error.code)
        return seen

    command = [sys.executable, "-m", "profdb.cli", "serve", "--port", "0", "--db", url]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(clients + 1) as pool,
    ):
        try:
            address = server.stderr.readline().split()[-1]
            log = pool.submit(server.stderr.read)
            asking = [pool.submit(ask, address, random.Random(client)) for client in range(clients)]
            with profdb.connect(url) as db:
                for number in (*range(1, 6), *range(1, 6)):
                    finish(start_ingest(folder / f"job{number}", url, "--workload", "w"))
                    db.prune(keep_last=2)
                    if number == 3:
                        db.delete("job1")
            done.set()
            for client in asking:
                statuses.update(client.result())
        finally:
            done.set()
            server.kill()
    assert set(statuses) <= {200, 404, 503}, (statuses, log.result()[-3000:])
    assert statuses[200] > clients / 2, statuses
    return dict(statuses)


def backfill_on_dask(new_url, folder, runs):
    """One worker is killed while it has a run open."""
    import distributed

    for number in range(runs):
        for rank in (0, 1):
            pytorch.write_trace(
                folder / f"job{number}" / f"rank{rank}.json", pytorch.Job(steps=2, layers=1, rank=rank, seed=number)
            )
    with profdb.connect(new_url()) as serial, profdb.connect(new_url()) as db:
        assert all(report.ok for _, report in serial.ingest_each(folder, jobs=1))
        db.upgrade()
        with distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
        ) as cluster:
            victim, killed = cluster.workers[0].pid, threading.Event()

            def kill_a_worker():
                deadline = time.monotonic() + 120
                while time.monotonic() < deadline and not killed.is_set():
                    if db.sql("select count(*) from open_ingest").rows == [(2,)]:
                        os.kill(victim, signal.SIGKILL)
                        killed.set()

            threading.Thread(target=kill_a_worker, daemon=True).start()
            reports = [report for _, report in db.ingest_each(folder, scheduler=cluster.scheduler_address)]
        assert killed.is_set()
        assert [report.run for report in reports if report.ok] == [f"job{number}" for number in range(runs)]
        assert len(db.runs()) == runs
        for run in serial.runs():
            assert everything(db, run.run, UNSTABLE) == everything(serial, run.run, UNSTABLE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--restarts", type=int, default=10)
    parser.add_argument("--skip-sqlite", action="store_true")
    arguments, chance = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as name, postgres.Server(durable=True) as server:
        folder = Path(name)
        job = write_job(folder / "job")
        urls = {"SQLite": lambda: f"{tempfile.mkdtemp(dir=folder)}/db.sqlite", "PostgreSQL": server.create_database}
        if arguments.skip_sqlite:
            del urls["SQLite"]

        def crash_and_restart(_):
            server.stop()
            server.start()

        for backend, new_url in urls.items():
            unfinished = interruptions(new_url, job, arguments.kills, kill, chance)
            print(
                f"{backend}: {arguments.kills} kills, {unfinished} of them inside the run; all ended in the clean rows",
                flush=True,
            )
            many_writers(new_url, folder / "hosts", 16)
            print(f"{backend}: 16 writers at once, with no lost or doubled row and no error", flush=True)
            statuses = many_clients(new_url, folder / "served", 200)
            print(f"{backend}: 200 HTTP clients during ingests, with the statuses {statuses}", flush=True)
        unfinished = interruptions(server.create_database, job, arguments.restarts, crash_and_restart, chance)
        print(
            f"PostgreSQL: {arguments.restarts} crashes, {unfinished} of them inside the run; all ended in the clean rows",
            flush=True,
        )
        backfill_on_dask(server.create_database, folder / "past", 50)
        print("Dask: 50 runs back-filled with a worker killed, to the rows of a serial ingest")


if __name__ == "__main__":
    main()
