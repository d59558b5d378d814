"""Real PyTorch and TensorFlow profile small models through profdb: make test-frameworks."""

import json
import subprocess
import sys
from collections import Counter

import pytest
import tensorflow as tf
import torch
from tensorflow.core.framework import step_stats_pb2
from tensorflow.tsl.profiler.protobuf import xplane_pb2

import profdb
from profdb import capture


@pytest.fixture
def db(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROFDB_URL", str(tmp_path / "test.sqlite"))
    with profdb.connect() as database:
        yield database


def test_pytorchs_totals_equal_the_stored_ones(db):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 4))
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=4, repeat=1)
    handler = capture.torch_handler(run="torch", workload="mlp")
    with torch.profiler.profile(schedule=schedule, on_trace_ready=handler, record_shapes=True) as profiler:
        for _ in range(5):
            model(torch.ones(8, 64)).sum().backward()
            profiler.step()
    theirs = [event for event in profiler.profiler.kineto_results.events() if event.name().startswith("aten::")]
    calls, totals = Counter(event.name() for event in theirs), Counter()
    for event in theirs:
        totals[event.name()] += event.duration_ns()
    stored = {row["name"]: row for row in db.search("torch", where="name~aten::")}
    assert {name: (row["calls"], row["total_ns"]) for name, row in stored.items()} == {
        n: (calls[n], totals[n]) for n in calls
    }
    (addmm,) = (average for average in profiler.key_averages() if average.key == "aten::addmm")
    assert stored["aten::addmm"]["self_ns"] == pytest.approx(addmm.self_cpu_time_total * 1000, abs=8)
    assert [step.step for step in db.steps("torch").steps] == [1, 2, 3, 4]


def test_tensorflows_step_stats_are_stored_and_parse_again(db, tmp_path):
    metadata = tf.compat.v1.RunMetadata()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, (32, 32))
        options = tf.compat.v1.RunOptions(trace_level=tf.compat.v1.RunOptions.FULL_TRACE, output_partition_graphs=True)
        session.run(tf.reduce_sum(tf.nn.relu(x @ x)), {x: [[1.0] * 32] * 32}, options, metadata)
    assert db.ingest_step_stats(metadata, run="tf", step=7).ok
    nodes = [node for device in metadata.step_stats.dev_stats for node in device.node_stats]
    stored = db.sql("select step, count(*), sum(dur_ns) from v_slice group by step").rows
    assert stored == [(7, len(nodes), sum(n.all_end_rel_nanos or n.all_end_rel_micros * 1000 for n in nodes))]
    assert db.search("tf", "graph_op", where="op_type~MatMul").total == 1

    from google.protobuf import text_format

    db.export("tf", tmp_path / "out.pb", to="stepstats")
    db.export("tf", tmp_path / "out.pbtxt", to="stepstats")
    binary = step_stats_pb2.StepStats.FromString((tmp_path / "out.pb").read_bytes())
    assert text_format.Parse((tmp_path / "out.pbtxt").read_text(), step_stats_pb2.StepStats()) == binary
    assert sorted(str(node) for device in binary.dev_stats for node in device.node_stats) == sorted(map(str, nodes))


def test_profdb_run_stores_the_xplane_that_tensorflow_writes(db, tmp_path):
    (tmp_path / "train.py").write_text(
        "import tensorflow as tf\n"
        "work = tf.function(lambda x: tf.nn.relu(x @ x))\n"
        "with tf.profiler.experimental.Profile('logs'):\n"
        "    for step in range(3):\n"
        "        with tf.profiler.experimental.Trace('train', step_num=step, _r=1):\n"
        "            work(tf.ones((64, 64)))\n"
    )
    subprocess.run(
        [sys.executable, "-m", "profdb.cli", "run", "--run", "xp", "--", sys.executable, "train.py"], check=True
    )
    space = xplane_pb2.XSpace.FromString(next(tmp_path.rglob("*.xplane.pb")).read_bytes())
    durations = [e.duration_ps for plane in space.planes for line in plane.lines for e in line.events if e.duration_ps]
    assert db.sql("select count(*), sum(dur_ns) from v_slice").rows == [
        (len(durations), sum((ps + 500) // 1000 for ps in durations))
    ]
    assert [step.step for step in db.steps("xp").steps] == [0, 1, 2]
    assert db.get("xp").command.endswith("train.py")


def faulty(x):
    return tf.reduce_sum(tf.math.log(tf.subtract(x, 2.0, name="shift"), name="log"), name="total")


def test_the_dump_callback_finds_a_planted_nan(db, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    config = {
        "dump_root": "dump",
        "tensor_debug_mode": "FULL_HEALTH",
        "circular_buffer_size": 100,
        "op_regex": "shift|log|total",
    }
    (tmp_path / "dump.json").write_text(json.dumps(config))
    with capture.tensor_dump("dump.json", run="dump"):
        tf.function(faulty)(tf.constant([1.0, 2.0, 3.0]))
    first = db.tensors("dump").first
    assert (first.rank, first.op_name, first.nan_count, first.inf_count, first.element_count) == (3, "log", 1, 1, 3)


@pytest.mark.parametrize("mode", ["CURT_HEALTH", "CONCISE_HEALTH", "FULL_HEALTH", "FULL_TENSOR", "SHAPE", "NO_TENSOR"])
def test_tensorflows_own_dumper_is_read_in_every_mode(db, tmp_path, mode):
    writer = tf.debugging.experimental.enable_dump_debug_info(str(tmp_path / "dump"), mode, circular_buffer_size=-1)
    tf.function(faulty)(tf.constant([1.0, 2.0, 3.0]))
    writer.FlushNonExecutionFiles()
    writer.FlushExecutionFiles()
    tf.debugging.experimental.disable_dump_debug_info()
    assert db.ingest(tmp_path / "dump").ok
    found = db.tensors("dump", op="log")
    assert [(tensor.op_type, tensor.finite) for tensor in found.tensors] == [
        ("Log", None if mode in ("SHAPE", "NO_TENSOR") else False)
    ]
