"""The time model, against jobs whose schedule is known. Times are whole microseconds, and are counted one by one."""

from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inputs import launch, problems, rows, span, step, trace

from profdb.samples import pytorch

NAMES = {"compute": ("gemm", "kernel"), "talk": ("ncclKernel_AllReduce", "kernel"), "copy": ("Memcpy", "gpu_memcpy")}
WORK = st.tuples(
    st.sampled_from([*NAMES]), st.integers(0, 1), st.integers(0, 2), st.integers(2, 30), st.integers(4, 60)
)


@dataclass
class Kernel:
    role: str
    device: int
    stream: int
    launched: int
    start: int
    end: int
    step: int


def schedule(plan, steps, *, waits):
    """The steps' marks and kernels. Each step ends with an optimizer's call."""
    now, free, marks, kernels = 1000, {}, [], []
    for number in range(1, steps + 1):
        began = now
        for role, device, stream, host, dur in plan:
            now += host
            start = max(now + 2, free.get((device, stream), 0))
            free[device, stream] = start + dur + number
            kernels.append(Kernel(role, device, stream, now, start, free[device, stream], number))
        now = max(now, *free.values()) + 5 if waits else now + 5
        marks.append((began, now))
    return marks, kernels


def events_of(marks, kernels, cut_at, *, marked):
    events = [span("Optimizer.step#SGD.step", end - 2, 2, "user_annotation") for _, end in marks]
    events += [step(number, start, end - start) for number, (start, end) in enumerate(marks, 1)] * marked
    for number, k in enumerate(kernels, 1):
        name, category = NAMES[k.role]
        call, work = launch(number, k.launched, name, k.start, k.end - k.start, k.stream, category)
        events += [call, work | {"pid": 10 + k.device}]
    return [event for event in events if event["ts"] + event["dur"] <= cut_at]


def expected(marks, kernels):
    devices, reached, found = sorted({k.device for k in kernels}), 0, {}
    for start, end in marks:
        first = max(start, reached)
        reached = max(end, first, *(k.end for k in kernels if start <= k.launched < end))
        parts = dict.fromkeys([*NAMES, "idle"], 0)
        for device in devices:
            for moment in range(first, reached):
                running = {k.role for k in kernels if k.device == device and k.start <= moment < k.end}
                parts[next((role for role in NAMES if role in running), "idle")] += 1000 / len(devices)
        found[start * 1000] = [(reached - first) * 1000, *parts.values()]
    return found


@settings(max_examples=40)
@given(st.lists(WORK, min_size=1, max_size=6), st.booleans(), st.booleans(), st.floats(0.05, 1.3))
def test_a_known_schedule_comes_back(lite, tmp_path, plan, waits, marked, cut):
    marks, kernels = schedule([("compute", 0, 0, 3, 10), *plan], 7, waits=waits)
    cut_at = 1000 + cut * (max(k.end for k in kernels) - 990)
    kernels = [k for k in kernels if k.end <= cut_at]
    events = events_of(marks, kernels, cut_at, marked=marked)
    marks = [mark for mark in marks if mark[1] <= cut_at]
    if not kernels or len(marks) < (1 if marked else 3):
        return
    lite.ingest(trace(tmp_path / "t.json", events), run="r", rank=0, jobs=1)
    parts = "p.step_ns, p.compute_ns, p.exposed_communication_ns, p.memory_ns, p.idle_ns"
    found = {
        start: rest
        for start, *rest in rows(lite, f"select s.start_ns, {parts} from v_step s join v_step_split p using (step)")
    }
    right = expected(marks, kernels)
    # Without marks, a step runs from one optimizer's end to the next, so the first has no known start.
    for start in list(right)[0 if marked else 1 :]:
        assert found[start] == pytest.approx(right[start], abs=2)
    assert all(min(split) >= 0 and split[0] == sum(split[1:]) for split in found.values())


def test_a_host_that_runs_ahead_does_not_hide_a_slower_kernel(db, tmp_path):
    for name, dur in (("base", 1000), ("new", 1500)):
        events = [
            e for n in range(8) for e in (step(n, n * 50, 50), *launch(n + 1, n * 50 + 5, "gemm", 10 + n * dur, dur))
        ]
        db.ingest(trace(tmp_path / f"{name}.json", events), run=name)
    assert rows(db, "select step_ns, idle_ns from v_history order by run") == [(1e6, 0), (1.5e6, 0)]
    assert rows(db, "select distinct dur_ns from v_step") == [(50_000,)]
    assert db.check("new", baseline="base").verdict == "regression"
    assert "idle_device" not in [finding.code for finding in db.diagnose("new")]


def test_work_from_before_the_capture_is_the_step_before_the_first(lite, tmp_path):
    earlier = span("gemm", 0, 300, "kernel", pid=0, tid=7, correlation=1)
    lite.ingest(trace(tmp_path / "t.json", [earlier, step(1, 10, 20), *launch(5, 12, "gemm", 300, 100)]), run="r")
    assert rows(lite, "select step_ns, idle_ns from v_step_split") == [(100_000, 0)]


def test_launches_that_queue_behind_unrecorded_work_are_no_idleness(lite, tmp_path):
    events = [step(1, 0, 50), *launch(1, 5, "a", 8000, 500), *launch(2, 9, "b", 8500, 500)]
    lite.ingest(trace(tmp_path / "t.json", events), run="r")
    assert rows(lite, "select step_ns, idle_ns from v_step_split") == [(1_000_000, 0)]
    assert problems(lite) == {"earlier_work_missing": 1}


def test_every_command_shows_one_split(db, tmp_path):
    pytorch.write_trace(tmp_path / "t.json", pytorch.Job(input_wait_us=20_000, runs_ahead=True, world_size=2))
    db.ingest(tmp_path, run="r", workload="w")
    (times,), (rank,) = db.breakdown("r").ranks, db.cluster("r").ranks
    ((step_ns, idle_ns),) = rows(db, "select step_ns, idle_ns from v_history")
    assert [times.step_ns, rank.step_ns, db.steps("r").averages[0].total * 1e6] == pytest.approx([step_ns] * 3)
    assert times.idle_ns == pytest.approx(idle_ns)
    assert times.busy_ns == pytest.approx(times.compute_ns + times.exposed_communication_ns + times.memory_ns)


def test_a_job_without_a_device_has_its_own_words_and_a_straggler(db, tmp_path):
    for rank in (0, 1):
        events = []
        for n in range(5):
            at, late = n * 100_000, 60_000 * rank
            events += [step(n, at, 100_000), span("aten::mm", at + late, 30_000)]
            events.append(span("gloo:all_reduce", at + late + 30_000, 70_000 - late, "user_annotation", tid=2))
        trace(tmp_path / f"{rank}.json", events, rank=rank)
    db.ingest(tmp_path, run="r", jobs=1)
    slow = db.cluster("r").straggler
    assert (slow.rank, slow.delay_ns) == (1, 60e6)
    assert not any("device" in finding.title for finding in db.diagnose("r"))


def test_a_large_change_within_large_noise_is_inconclusive(lite, tmp_path):
    for name, durs in (("base", [100, 100, 90, 110]), ("new", [100, 90, 430, 100])):
        events = [step(n, n * 1000, dur) for n, dur in enumerate(durs)]
        lite.ingest(trace(tmp_path / f"{name}.json", events), run=name)
    found = lite.compare("base", "new").step
    assert (round(found.change_percent), found.verdict) == (107, "inconclusive")


def test_shapes_have_host_and_device_time(db, tmp_path):
    events = [
        span("aten::linear", 0, 9, **{"Input Dims": [[2, 3]]}),
        span("aten::mm", 1, 5),
        *launch(1, 2, "gemm", 10, 70),
    ]
    db.ingest(trace(tmp_path / "t.json", events), run="r")
    assert rows(db, "select host_ns, device_ns from v_op_shape") == [(9000, 70_000)]
