"""Small inputs for tests, and short ways to look at what was stored."""

import json
import struct

from profdb.db.views import VIEWS

HOSTILE = "<img src=x onerror=alert(1)>"


_ARBITRARY = {name: {"seq"} for name in ("v_op_step", "v_idle", "v_op_cost", "v_memory_holder")} | {
    "v_code_path": {"parent_id"}
}


def span(name, ts, dur, /, cat="cpu_op", pid=1, tid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def step(number, ts, dur):
    return span(f"ProfilerStep#{number}", ts, dur, "user_annotation")


def launch(correlation, ts, name, kernel_ts, dur, stream=7, cat="kernel", **args):
    return [
        span("cudaLaunchKernel", ts, 1, "cuda_runtime", correlation=correlation),
        span(name, kernel_ts, dur, cat, pid=0, tid=stream, correlation=correlation, **args),
    ]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def trace(path, events, rank=None, **header):
    ranked = {} if rank is None else {"distributedInfo": {"rank": rank}}
    return write(path, {**ranked, **header, "traceEvents": events})


def hwts_records(*tasks):
    """Each is (type, stream, task, cycle)."""
    return b"".join(
        struct.pack("<BBHHHQI44x", number % 16 << 4 | kind, 0, 0x6BD3, 0, task, cycle, stream)
        for number, (kind, stream, task, cycle) in enumerate(tasks)
    )


def rows(db, sql):
    return db.sql(sql).rows


def value(db, sql):
    ((only,),) = rows(db, sql)
    return only


def problems(db):
    return dict(rows(db, "select code, sum(count) from v_problem group by code"))


def everything(db, run=None, without=(), views=None):
    """The rows of every view, without what differs between two ingests of the same files."""
    unstable = {"run", "uuid", "source_id", "ingested_at", "id", "slice_id", "launch_id", "operator_id", *without}
    found = {}
    for name, view in VIEWS.items():
        if name == "v_comparison" or (views and name not in views):
            continue
        ignored = unstable | _ARBITRARY.get(name, set())
        columns = [field for field in view.fields if field.name not in ignored]
        stored = list(db.search(run or "latest", name.removeprefix("v_")))
        for row in (row for row in stored if row.get("parent_id") and "depth" in row):
            row["parent_id"] %= 2**32
        found[name] = sorted(json.dumps([row[f.name] for f in columns], sort_keys=True, default=str) for row in stored)
    return {name: stored for name, stored in found.items() if stored}
