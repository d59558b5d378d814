"""Steps for traces without marks."""

import json
import re

import pytest
from inputs import launch, problems, rows, span, trace, write

from profdb.samples import pytorch

STEPS = "select origin, dur_ns from v_step where status != 'partial' order by step"


def passes(count, around, layers=4):
    """Passes of 1 ms, each through like layers and ending with a copy to the host."""
    events = []
    for n in range(count):
        events += around(n * 1000)
        names = [*(name for _ in range(layers) for name in ("gemm", "relu")), "softmax"]
        for place, name in enumerate(names):
            events += launch(len(events) + 1, n * 1000 + 100 + 20 * place, name, n * 1000 + 105 + 20 * place, 10)
        events += launch(len(events) + 1, n * 1000 + 500, "Memcpy DtoH", n * 1000 + 505, 5, cat="gpu_memcpy")
    return events


@pytest.mark.parametrize(
    ("origin", "whole", "around"),
    [
        ("annotation", 5, lambda at: [span(f"iteration {at // 1000}", at, 1000, "user_annotation")]),
        ("optimizer", 4, lambda at: [span("Optimizer.step#Adam.step", at + 800, 50, "user_annotation")]),
        ("loader", 4, lambda at: [span("enumerate(DataLoader)#_Iter.__next__", at, 50, "user_annotation")]),
        ("call", 4, lambda at: [span("app.py(3): predict", at, 700, "python_function")]),
        ("period", 4, lambda at: []),
    ],
)
def test_steps_come_from_the_first_thing_that_repeats(lite, tmp_path, origin, whole, around):
    lite.ingest(trace(tmp_path / "t.json", passes(5, around)), run="r")
    assert rows(lite, STEPS) == [(origin, 1_000_000)] * whole
    assert problems(lite) == {"inferred_steps": 1}


def test_a_marker_overrules_what_would_be_inferred(lite, tmp_path):
    events = passes(6, lambda at: [span("round", at, 2000, "user_annotation")] if at % 2000 == 0 else [])
    lite.ingest(trace(tmp_path / "t.json", events), run="r", step_marker="^round")
    assert rows(lite, STEPS) == [("mark", 2_000_000)] * 3


def test_the_layers_of_one_pass_are_no_steps(lite, tmp_path):
    def modules(_):
        layers = [span(f"nn.Module: Stage_{n}", 95 + 40 * n, 39, "python_function") for n in range(12)]
        return [span("nn.Module: Net_0", 0, 900, "python_function"), *layers]

    lite.ingest(trace(tmp_path / "t.json", passes(1, modules, layers=12)), run="r")
    assert rows(lite, STEPS) == []
    assert lite.breakdown("r").ranks[0].compute_ns == 250_000


def test_a_period_holds_one_backward_pass(lite, tmp_path):
    pytorch.write_trace(path := tmp_path / "t.json", pytorch.Job(steps=6, noise=0))
    events = json.loads(path.read_text())["traceEvents"]
    marked = [event["dur"] * 1000 for event in events if event.get("name", "").startswith("ProfilerStep")]
    lite.ingest(write(path, [e for e in events if not re.match("ProfilerStep|enumerate", e.get("name", ""))]), run="r")
    assert [dur for _, dur in rows(lite, STEPS)] == pytest.approx(marked[1:])


def test_prefill_and_decode_are_never_averaged(db, tmp_path):
    pytorch.write_trace(tmp_path / "t.json", pytorch.Job(steps=8, serving=True, noise=0))
    db.ingest(tmp_path, run="r")
    assert [phase for (phase,) in rows(db, "select phase from v_step order by step")] == (
        ["prefill"] + ["decode"] * 3
    ) * 2
    found = db.breakdown("r")
    assert [(t.phase, round(t.compute_ns / 1000)) for t in (*found.ranks, *found.other_phases)] == [
        ("decode", 330),
        ("prefill", 3520),
    ]
    assert db.breakdown("r", phase="prefill").ranks == found.other_phases


def test_the_capture_of_a_graph_does_not_dilute_the_steps(lite, tmp_path):
    pytorch.write_trace(tmp_path / "real.json", pytorch.Job(steps=4, serving=True))
    lite.ingest(tmp_path, run="alone")
    calls = ["cudaStreamBeginCapture", *["cudaLaunchKernel"] * 9]
    trace(
        tmp_path / "capture.json", [span(name, 9 * n, 5, "cuda_runtime", correlation=n) for n, name in enumerate(calls)]
    )
    lite.ingest(tmp_path, run="both", jobs=1)
    assert lite.breakdown("both").kernels == lite.breakdown("alone").kernels
    lite.ingest(tmp_path / "capture.json", run="capture")
    assert [finding.code for finding in lite.diagnose("capture")] == ["not_examined"]
