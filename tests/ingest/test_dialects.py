"""What counts as device work and as what; traces that lie; and the rarer parts of the Chrome format."""

import pytest
from inputs import launch, problems, rows, span, step, trace, value, write

import profdb

ROLES = "select name, role from v_op_stat where kind = 'kernel' order by name"


def named(pid, process, tid=None, thread=None):
    events = [{"ph": "M", "name": "process_name", "pid": pid, "args": {"name": process}}]
    return events + [{"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": thread}}] * bool(
        thread
    )


def test_a_collective_is_known_by_its_name_whatever_library_runs_it(lite, tmp_path):
    roles = {
        "void deep_ep::internode::dispatch<8>(int4*)": "communication",
        "void deep_ep::layout::get_dispatch_layout<256>(long*)": "compute",
        "void vllm::cross_device_reduce_1stage<bf16, 8>(vllm::RankData*)": "communication",
        "mscclKernel_Sum_half_LL": "communication",
        "void multimem_all_reduce_kernel<bf16>()": "communication",
        "triton_poi_fused_all_reduce_0": "compute",
        "void at::native::reduce_kernel<512>()": "compute",
    }
    lite.ingest(trace(tmp_path / "t.json", [e for n, name in enumerate(roles) for e in launch(n, n, name, 9 * n, 5)]))
    assert dict(rows(lite, ROLES)) == roles


def test_what_the_file_states_goes_before_the_name(lite, tmp_path):
    events = [*launch(1, 0, "a", 5, 5, **{"Collective name": "allreduce"}), span("c10d::allgather_", 9, 9)]
    events += launch(2, 10, "b", 15, 5) + launch(3, 12, "void at::native::copy()", 20, 5)
    lite.ingest(trace(tmp_path / "t.json", events))
    assert [role for _, role in rows(lite, ROLES)] == ["communication", "communication", "compute"]


def test_a_user_extends_the_names(lite, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "PROFDB_CONFIG", str(config := write(tmp_path / "c.toml", "[names]\ncommunication = ['^ring_']"))
    )
    lite.ingest(path := trace(tmp_path / "t.json", launch(1, 0, "ring_pass", 5, 5)))
    assert rows(lite, ROLES) == [("ring_pass", "communication")]
    write(config, "[names]\ncomms = []")
    with pytest.raises(profdb.UsageError, match=r"c\.toml.*comms"):
        lite.ingest(path, run="again")


@pytest.mark.parametrize(
    ("events", "split"),
    [
        ([span("pe_array", 0, 7, "mtia_ccp_events"), span("dma_request", 7, 2, "mtia_ccp_events")], (1, 7, 0, 2)),
        ([span("model_run", 0, 9, "Session"), span("a_kernel_time", 1, 6, "Node", op_name="Conv")], (0, 6, 0, 0)),
        (
            [
                *named(1, "/device:TPU:0", 1, "XLA Ops"),
                span("while.1", 0, 20, None, hlo_category="while"),
                span("fusion.2", 1, 5, None, hlo_category="loop fusion"),
                span("fusion.3", 6, 4, None, hlo_category="all-reduce"),
                span("copy.4", 12, 3, None, hlo_category="copy"),
            ],
            (1, 5, 4, 3),
        ),
        ([*named(1, "Ascend Hardware"), span("MatMul1", 0, 8, None, **{"Task Type": "Other"})], (1, 8, 0, 0)),
    ],
    ids=["mtia", "onnx runtime", "tpu", "ascend"],
)
def test_each_vendors_work_is_found(lite, tmp_path, events, split):
    lite.ingest(trace(tmp_path / "t.json", events))
    (times,) = lite.breakdown("latest").ranks
    assert (
        times.devices,
        *(ns / 1000 for ns in (times.compute_ns, times.exposed_communication_ns, times.memory_ns)),
    ) == split


def test_mindspore_2_marks_its_steps(lite, tmp_path):
    marks = [span(f"Python::Step::ProfilerStep#{n}", 10 * n, 10, None) for n in (1, 2)]
    lite.ingest(trace(tmp_path / "t.json", [*named(1, "MindSpore"), *marks]))
    assert rows(lite, "select step, origin from v_step order by step") == [(1, "mark"), (2, "mark")]


@pytest.mark.parametrize(
    ("code", "start", "dur"), [("zero_timestamp", 0, 10), ("impossible_duration", 10**12 + 5, 10**7)]
)
def test_a_time_that_cannot_be_true_is_a_problem_and_no_figure(db, tmp_path, code, start, dur):
    events = [e for n in range(1, 6) for e in launch(n, 10**12 + 20 * n, "gemm", 10**12 + 20 * n + 5, 10)]
    db.ingest(trace(tmp_path / "t.json", [step(1, 10**12, 200), *launch(0, 10**12 + 1, "gemm", start, dur), *events]))
    assert problems(db) == {code: 1}
    assert rows(db, "select step_ns, compute_ns from v_step_split") == [(200_000, 50_000)]


def test_the_profilers_note_of_dropped_events_is_lost_input(lite, tmp_path):
    lite.ingest(trace(tmp_path / "t.json", [span("a", 0, 1)], WARNING=["Dropped 12 activity records"]))
    assert problems(lite) == {"lost_records": 1}


@pytest.mark.parametrize("beside", [False, True])
def test_a_merged_trace_is_its_ranks_and_counts_once(lite, tmp_path, beside):
    merged = [span("gemm", 0, 5 + rank, "kernel", pid=f"[TP0{rank}] 0") for rank in (0, 1)]
    trace(tmp_path / "merged-job.trace.json", merged)
    for rank in (0, 1) if beside else ():
        trace(tmp_path / f"job-TP-{rank}.trace.json", [merged[rank] | {"pid": 0}], rank=rank)
    lite.ingest(tmp_path, run="r", jobs=1)
    assert rows(lite, "select rank, total_ns from v_op_stat order by rank") == [(0, 5000), (1, 6000)]


def test_async_events_pair_in_any_order_by_scope_and_in_the_old_style(lite, tmp_path):
    def event(phase, ts, name, **more):
        return {"ph": phase, "ts": ts, "name": name, "cat": "c", "id": 1, "pid": 1, "tid": 1, **more}

    events = [event("e", 9, "x", scope="b"), event("e", 4, "x", scope="a"), event("b", 1, "x", scope="a")]
    events += [event("b", 2, "x", scope="b"), event("S", 20, "old"), event("T", 22, "old"), event("F", 25, "old")]
    lite.ingest(trace(tmp_path / "t.json", events))
    assert rows(lite, "select name, dur_ns from v_slice order by start_ns") == [("x", 3000), ("x", 7000), ("old", 5000)]


def test_bind_id_makes_a_flow(lite, tmp_path):
    events = [
        span("a", 0, 2) | {"bind_id": "0x1", "flow_out": True},
        span("b", 5, 2) | {"bind_id": "0x1", "flow_in": True},
    ]
    lite.ingest(trace(tmp_path / "t.json", events))
    assert (value(lite, "select count(*) from v_flow"), problems(lite)) == (2, {})
