import math
import random

import pytest
from inputs import everything, launch, problems, rows, span, step, trace

from profdb.db.meanings.names import op_key
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup.sums import operators
from profdb.ingest.rollup.tree import sorting
from profdb.samples.pytorch import Job, write_trace


@pytest.fixture
def tiny_buckets(monkeypatch):
    def shrink():
        monkeypatch.setattr(Recording, "SAMPLE_EVERY", 1)
        monkeypatch.setattr(sorting, "BUCKET_SLICES", 13)
        monkeypatch.setattr(operators, "_DURATIONS_IN_MEMORY", 40)

    return shrink


def covered(intervals):
    return 1000 * len({moment for start, dur in intervals for moment in range(start, start + dur)})


def test_a_kernel_belongs_to_the_step_and_the_operator_that_launched_it(db, tmp_path):
    events = [step(1, 0, 100), step(2, 100, 100), span("aten::linear", 80, 15), span("aten::mm", 85, 8)]
    events += [*launch(1, 86, "late", 150, 10), *launch(2, 101, "early", 99, 1)]
    events += [span("orphan", 120, 1, "kernel", pid=0, correlation=77)]
    db.ingest(trace(tmp_path / "t.json", events))
    kernels = rows(db, "select name, step, launched_by from v_slice where kind = 'kernel' order by name")
    assert kernels == [("early", 2, None), ("late", 1, "aten::mm"), ("orphan", None, None)]
    joined = "select o.name from v_launch l join v_slice o on o.id = l.operator_id"
    assert rows(db, joined) == [("aten::mm",)]
    assert problems(db) == {"launch_not_captured": 1}


def test_an_external_id_names_the_operator_unless_it_repeats_the_correlation(lite, tmp_path):
    events = [span("elsewhere", 0, 5, tid=9, **{"External id": 5}), span("around", 10, 20, **{"External id": 6})]
    events += [*launch(1, 11, "new", 20, 1, **{"External id": 5}), *launch(5, 13, "old", 22, 1, **{"External id": 5})]
    lite.ingest(trace(tmp_path / "t.json", events))
    kernels = rows(lite, "select name, launched_by from v_slice where kind = 'kernel' order by name")
    assert kernels == [("new", "elsewhere"), ("old", "around")]


def test_a_moment_under_overlapping_calls_is_the_self_time_of_the_later(lite, tmp_path):
    events = [
        span("parent", 0, 100),
        span("a", 10, 30),
        span("b", 30, 30),
        span("leaf", 12, 5),
        span("x", 0, 50, tid=2),
    ]
    lite.ingest(trace(tmp_path / "t.json", events))
    expected = {"parent": 50_000, "a": 15_000, "b": 30_000, "leaf": 5000, "x": 50_000}
    assert dict(rows(lite, "select name, self_ns from v_op_stat")) == expected
    assert dict(rows(lite, "select op_key, self_ns from v_op_step")) == expected


def test_the_first_step_is_warm_up_and_a_cut_off_one_is_partial(lite, tmp_path):
    events = [step(n, n * 100, 100) for n in range(4)]
    events += [span("op", n * 100 + i, 1) for n in range(4) for i in range(20 if n < 3 else 2)]
    lite.ingest(trace(tmp_path / "t.json", events))
    assert rows(lite, "select status from v_step order by step") == [("warmup",), ("ok",), ("ok",), ("partial",)]


def test_repeated_step_numbers_are_told_apart(lite, tmp_path):
    lite.ingest(trace(tmp_path / "t.json", [step(0, 0, 10), step(1, 10, 20), step(0, 50, 30)]))
    assert rows(lite, "select step, dur_ns from v_step order by step") == [(1, 10_000), (2, 20_000), (3, 30_000)]
    assert problems(lite) == {"renumbered_steps": 1}


@pytest.mark.parametrize("seed", range(4))
def test_statistics_and_breakdown_equal_plain_arithmetic(lite, tmp_path, tiny_buckets, seed):
    tiny_buckets()
    chance = random.Random(seed)
    kinds = {"gemm": "kernel", "relu": "kernel", "ncclAllReduce": "kernel", "copy": "gpu_memcpy"}
    work = [(chance.choice(list(kinds)), chance.randrange(3000), chance.randrange(40)) for _ in range(300)]
    lite.ingest(trace(tmp_path / "t.json", [span(n, ts, dur, kinds[n], tid=ts % 3) for n, ts, dur in work]))
    for stat in lite.search("t"):
        durs = sorted(dur * 1000 for name, _, dur in work if name == stat["name"])
        expected = [len(durs), sum(durs), durs[0], durs[-1], *(durs[math.ceil(p * len(durs)) - 1] for p in (0.5, 0.95))]
        assert [stat[c] for c in ("calls", "total_ns", "min_ns", "max_ns", "p50_ns", "p95_ns")] == expected

    def union(*names):
        return covered((ts, dur) for name, ts, dur in work if name in names)

    (part,) = lite.search("t", "step_breakdown")
    computing, either = union("gemm", "relu"), union("gemm", "relu", "ncclAllReduce")
    assert (part["compute_ns"], part["communication_ns"]) == (computing, union("ncclAllReduce"))
    assert (part["exposed_communication_ns"], part["memory_ns"]) == (either - computing, union(*kinds) - either)
    span_ns = 1000 * (max(ts + dur for _, ts, dur in work) - min(ts for _, ts, _ in work))
    assert part["idle_ns"] == span_ns - union(*kinds)


def test_rows_do_not_depend_on_the_size_of_the_buckets(lite, tmp_path, tiny_buckets):
    write_trace(tmp_path / "t.json", Job(steps=3, layers=2, world_size=2))
    lite.ingest(tmp_path / "t.json", run="whole")
    tiny_buckets()
    lite.ingest(tmp_path / "t.json", run="in parts")
    assert everything(lite, "in parts") == everything(lite, "whole")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Default/net/MatMul-op142", "Default/net/MatMul-op7"),
        ("<built-in method add of type object at 0x7f3a2b1c>", "<built-in method add of type object at 0x55d0aa10>"),
        ("triton_poi_fused_add_mul_12", "triton_poi_fused_add_mul_3"),
        ("loop_add_fusion.17", "loop_add_fusion.2"),
        ("hcom_allReduce__586_0_1", "hcom_allReduce__12_3_1"),
        ("model.py(114): forward", "model.py(120): forward"),
    ],
)
def test_generated_parts_of_a_name_leave_its_key(first, second):
    assert op_key(first) == op_key(second)


def test_numbers_that_mean_something_stay_in_the_key():
    names = [
        "ampere_sgemm_128x64_nn",
        "ampere_sgemm_128x32_nn",
        "net/layer1/Add-op1",
        "net/layer2/Add-op1",
        "aten::log2",
    ]
    assert len({op_key(name) for name in [*names, "aten::log10"]}) == 6


def test_the_small_trace_of_the_developers_manual(lite, tmp_path):
    events = [step(1, 0, 100), span("nn.Module: Net_0", 10, 30, "python_function"), span("aten::mm", 15, 15)]
    lite.ingest(trace(tmp_path / "t.json", [*events, *launch(7, 20, "gemm", 35, 100)]), run="r")
    assert rows(lite, "select step_ns, compute_ns, idle_ns from v_step_split") == [(135_000, 100_000, 35_000)]
    assert rows(lite, "select module, phase, device_ns from v_module_stat") == [("Net_0", "forward", 100_000)]
    idle = rows(lite, "select cause, sum(total_ns) from v_idle group by cause order by cause")
    assert idle == [("host", 20_000), ("queued", 15_000)]
