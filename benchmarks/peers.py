"""What profdb is measured against. Each runs as a process of its own: python peers.py NAME PATH."""

import sys


def holistic_trace_analysis(folder):
    from hta.trace_analysis import TraceAnalysis

    assert TraceAnalysis(trace_dir=folder).t.traces


def tracelens_report(path):
    import tempfile

    from TraceLens.Reporting.generate_perf_report_pytorch import generate_perf_report_pytorch

    with tempfile.TemporaryDirectory() as folder:
        assert generate_perf_report_pytorch(path, output_csvs_dir=folder, include_call_stack=True)


def profdb_answers(path):
    import tempfile

    import profdb

    with tempfile.TemporaryDirectory() as folder, profdb.connect(f"{folder}/runs.sqlite") as db:
        run = db.ingest(path).run
        assert db.modules(run).phases and db.idle(run).causes and db.roofline(run).operators


def duckdb_read_json(path):
    import duckdb

    events = "SELECT unnest(traceEvents, max_depth := 2) FROM read_json(?, maximum_object_size = 2000000000)"
    duckdb.connect().execute(f"CREATE TABLE events AS {events}", [path])


def json_load(path):
    import json

    with open(path, "rb") as trace:
        assert json.load(trace)


def struct_loop(folder):
    """Pairs HWTS starts with their ends, and stores nothing."""
    import struct
    from pathlib import Path

    started, tasks = {}, []
    for log in sorted(Path(folder).glob("data/hwts*"), key=lambda path: int(path.name.rpartition("_")[2])):
        for head, task, cycle, stream in struct.iter_unpack("<B5xHQI44x", log.read_bytes()):
            if head & 7 == 0:
                started[stream, task] = cycle
            elif head & 7 == 1 and (start := started.pop((stream, task), None)) is not None:
                tasks.append((stream, task, start, cycle))
    assert tasks


def typer_help(_):
    import typer

    def greet(name: str):
        print(name)

    sys.argv[1:] = ["--help"]
    typer.run(greet)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
