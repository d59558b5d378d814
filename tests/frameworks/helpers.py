"""Real PyTorch and TensorFlow profile small models through the helpers of `profdb.capture`."""

import json
import socket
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


MODEL = """
import sys, time, torch
from torch import nn
from profdb import capture
MOVED
class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(64, 192)

    def forward(self, x):
        q, k, v = self.project(x).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
        return nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)

class MLP(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(64, width), nn.Linear(width, 64)

    def forward(self, x):
        return self.down(nn.functional.gelu(self.up(x)))

class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attention, self.mlp = Attention(), MLP(width)

    def forward(self, x):
        return x + self.mlp(x + self.attention(x))

class Head(nn.Module):
    def forward(self, x):
        return x.square().mean()

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        return torch.ones(32, 64)

def clip(model):
    return None

def train():
    model = nn.Sequential(*map(Block, [128, 96, 160]), Head())
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=5, repeat=1)
    handler = capture.torch_handler(run=sys.argv[1])
    batches = iter(torch.utils.data.DataLoader(Data(), 4))
    with torch.profiler.profile(schedule=schedule, on_trace_ready=handler, record_shapes=True, with_stack=True) as p:
        for _ in range(6):
            optimizer.zero_grad()
            model(next(batches)).backward()
            clip(model)
            optimizer.step()
            p.step()

train()
"""
EDITS = {
    "a copy": ("x.square()", "x.transpose(1, 2).contiguous().square()", ("Sequential_0/Head_0", "forward")),
    "a wider layer": ("[128, 96, 160]", "[128, 1024, 160]", ("Sequential_0/Block_1/MLP_1", "forward")),
    "another layer": ("[128, 96, 160]", "[128, 32, 96, 160]", ("Sequential_0/Block_1", "forward")),
    "a slow loader": ("return torch.ones", "time.sleep(0.002); return torch.ones", (None, "__getitem__")),
    "another type": ("x.square()", "x.double().square()", ("Sequential_0/Head_0", "forward")),
    "clipping": ("return None", "nn.utils.clip_grad_norm_(model.parameters(), 1)", (None, "clip")),
}


def test_compare_puts_the_edited_code_first(db, tmp_path):
    def record(run, text):
        script = write(tmp_path / run.replace(" ", "_") / "model.py", text)
        subprocess.run([sys.executable, script, run], check=True)
        return db.compare("base", run).causes

    record("base", MODEL.replace("MOVED", ""))
    assert not any(cause.work_changed for cause in record("moved", MODEL.replace("MOVED", "\n" * 9)))
    for name, (old, new, place) in EDITS.items():
        first = record(name, MODEL.replace("MOVED", "").replace(old, new))[0]
        assert (first.work_changed, first.module, first.function) == (True, *place), name


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


class SelfAttention(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.scaled_dot_product_attention(x, x * 2, x * 3)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda nn: nn.Sequential(nn.Linear(48, 96), nn.GELU(), nn.Linear(96, 8, bias=False)), (4, 10, 48)),
        (
            lambda nn: nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Conv2d(8, 4, 3, dilation=2)),
            (2, 3, 33, 31),
        ),
        (lambda nn: nn.ConvTranspose2d(6, 4, 3, stride=2, output_padding=1), (2, 6, 9, 9)),
        (lambda nn: nn.Conv1d(5, 7, 4, stride=3), (3, 5, 50)),
        (lambda nn: nn.Conv3d(2, 3, 2), (1, 2, 6, 7, 8)),
        (lambda nn: nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), (2, 12, 32)),
        (lambda _: SelfAttention(), (2, 4, 24, 16)),
    ],
)
def test_flops_equal_pytorchs_own_count(db, tmp_path, make, shape):
    from torch.utils import flop_counter

    model, x = make(torch.nn), torch.randn(shape, requires_grad=True)
    # Its counter has these formulas only for the kernels of GPUs.
    aten = torch.ops.aten
    on_cpu = {
        aten._scaled_dot_product_flash_attention_for_cpu: lambda *s, **_: flop_counter.sdpa_flop_count(*s[:3]),
        aten._scaled_dot_product_flash_attention_for_cpu_backward: (
            lambda *s, **_: flop_counter.sdpa_backward_flop_count(*s[:4])
        ),
    }
    with flop_counter.FlopCounterMode(display=False, custom_mapping=on_cpu) as counter:
        result = model(x).sum()
        forward = counter.get_total_flops()
        result.backward()
    with torch.profiler.profile(record_shapes=True) as profiler:
        model(x).sum().backward()
    profiler.export_chrome_trace(str(tmp_path / "t.json"))
    db.ingest(tmp_path / "t.json")
    ours = db.sql("select phase, sum(flops) from v_op_cost where family in ('gemm', 'conv', 'attention') group by 1")
    assert dict(ours.rows) == {"forward": forward, "backward": counter.get_total_flops() - forward}


def test_the_places_of_attentions_causal_flag_are_pytorchs():
    from profdb.ingest.rollup.arithmetic.attention import CAUSAL_PLACES

    for name, place in CAUSAL_PLACES.items():
        assert getattr(torch.ops.aten, name).default._schema.arguments[place].name == "is_causal", name


RANKS = """
import os, time, torch
from profdb import capture
time.sleep(1.2 * int(os.environ["RANK"]))
handler = capture.torch_handler("traces")
torch.distributed.init_process_group("gloo")
if os.environ["AS_IF_ON_TWO_NODES"]:
    os.environ["GROUP_WORLD_SIZE"] = "2"
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
with torch.profiler.profile(schedule=torch.profiler.schedule(wait=0, warmup=1, active=2, repeat=2), on_trace_ready=handler) as p:
    for _ in range(6):
        model(torch.ones(2, 8)).sum().backward()
        p.step()
torch.distributed.destroy_process_group()
"""


@pytest.mark.parametrize("by_the_store", ["", "yes"])
def test_two_torchrun_jobs_into_one_folder_are_two_runs_of_two_ranks(db, tmp_path, monkeypatch, by_the_store):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("AS_IF_ON_TWO_NODES", by_the_store)
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    for _ in range(2):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *place]
        subprocess.run([*torchrun, write(tmp_path / "train.py", RANKS)], check=True)
    captures = "select count(distinct rank), count(*) from v_source group by run"
    assert db.sql(captures).rows == [(2, 4)] * 2
    assert set(db.ingest("traces").runs) == {run.run for run in db.runs()}
    with profdb.connect(tmp_path / "later.sqlite") as later:
        later.ingest("traces")
        assert later.sql(captures).rows == [(2, 4)] * 2
