import csv

import pytest
from inputs import launch, rows, span, step, trace
from specimens import lay_out

from profdb.samples import ascend, pytorch


def ingest_ranks(db, folder, *changes):
    for rank, change in enumerate(changes):
        pytorch.write_trace(
            folder / f"{rank}.json", pytorch.Job(rank=rank, world_size=len(changes), seed=rank, **change)
        )
    db.ingest(folder, run="r", jobs=1)


def test_overlapping_intervals_count_once(db, tmp_path):
    events = [step(1, 0, 100), span("aten::linear", 0, 20), span("aten::mm", 1, 5)]
    events += launch(1, 2, "gemm", 10, 30) + launch(2, 3, "gemm", 20, 30, stream=8)
    events += launch(3, 21, "ncclKernel_AllReduce", 40, 30, stream=9) + launch(
        4, 22, "Memcpy HtoD", 80, 10, cat="gpu_memcpy"
    )
    db.ingest(trace(tmp_path / "t.json", events), run="r")
    found = db.breakdown("r", step=1)
    (rank,) = found.ranks
    assert (rank.compute_ns, rank.exposed_communication_ns, rank.memory_ns, rank.idle_ns) == (
        40_000,
        20_000,
        10_000,
        30_000,
    )
    assert rows(db, "select span_ns, idle_ns from v_step_breakdown") == [(80_000, 10_000)]
    assert rank.hidden_percent == pytest.approx(100 / 3, abs=0.01)
    assert {op.name: op.time_ns for op in found.host}["aten::linear"] == 15_000
    assert (found.launchers[0].name, found.launchers[0].time_ns) == ("aten::mm", 60_000)


def test_a_healthy_run_has_no_findings(db, tmp_path):
    ingest_ranks(db, tmp_path, {}, {})
    assert db.diagnose("r") == []
    assert db.cluster("r").straggler is None


def test_the_slow_rank_is_named(db, tmp_path):
    ingest_ranks(db, tmp_path, {}, {"slower": {"": 1.4}}, {})
    assert db.cluster("r").straggler.rank == 1
    assert ("slow_rank", [1]) in [(finding.code, finding.ranks) for finding in db.diagnose("r")]


def test_waiting_for_input_comes_first(db, tmp_path):
    ingest_ranks(db, tmp_path, {"input_wait_us": 9000})
    first = db.diagnose("r")[0]
    assert (first.code, first.at_stake_ns) == ("input_starvation", pytest.approx(9e6, rel=0.1))


@pytest.mark.parametrize("starved", [False, True])
def test_empty_minddata_queues_are_starvation(db, tmp_path, starved):
    ascend.write_job(tmp_path / "JOB1")
    ascend.write_input_pipeline(tmp_path / "profiler", starved=starved)
    db.ingest(tmp_path, run="r")
    assert ("input_starvation" in [finding.code for finding in db.diagnose("r")]) == starved


def test_mindspores_tables_give_steps_memory_and_flops(db, tmp_path):
    db.ingest(lay_out(tmp_path, "ascend"), run="r")
    steps = db.steps("r", rank=2, unit="cycles")
    assert [one.total for one in steps.steps] == [600, 700]
    assert [(one.total, one.fp_and_bp) for one in steps.averages] == [(700, 580)]
    assert db.memory("r", rank=2).ranks[0].used_percent == pytest.approx(100 * 29 / 30, abs=0.01)
    assert [one.name for one in db.memory("r", rank=2, graph=1, node=1).tensors] == ["a:0"]
    assert db.flops("r").operators[0].mflops == 333
    assert "memory_near_capacity" in [finding.code for finding in db.diagnose("r")]


def test_a_real_step_agrees_with_holistic_trace_analysis(db, corpus):
    db.ingest(corpus / "chrome" / "multirank", run="r")
    theirs = [(321_378, 106_252, 172_428, 11.81), (328_671, 135_548, 136_455, 20.05)]
    # It measures from a step's first kernel to its last, as this view does.
    parts = "idle_ns, compute_ns, exposed_communication_ns + memory_ns"
    ours = rows(db, f"select {parts} from v_step_breakdown where step = 551 order by rank")
    for times, rank, figures in zip(ours, db.breakdown("r", step=551).ranks, theirs, strict=True):
        assert (*(ns / 1000 for ns in times), rank.hidden_percent) == pytest.approx(figures, rel=0.005)


def test_a_real_npu_step_agrees_with_the_vendors_table(db, corpus):
    db.ingest(corpus / "torch-npu", run="r")
    for rank in (0, 1):
        table = corpus / f"torch-npu/rank{rank}_ascend_pt/ASCEND_PROFILER_OUTPUT/step_trace_time.csv"
        (row,) = csv.DictReader(table.read_text().splitlines())
        parts = "compute_ns, exposed_communication_ns, idle_ns + memory_ns"
        (ours,) = rows(db, f"select {parts} from v_step_breakdown where rank = {rank} and counted")
        theirs = [float(row[key]) * 1000 for key in ("Computing", "Communication(Not Overlapped)", "Free")]
        assert list(ours) == pytest.approx(theirs, rel=0.005)


def test_real_starvation_is_found_where_it_is(db, corpus):
    def starvation(path):
        db.ingest(corpus / path, run=path)
        return [(place, one) for place, one in enumerate(db.diagnose(path)) if one.code == "input_starvation"]

    ((place, alone),) = starvation("chrome/dataloader/workers0.json.gz")
    assert place == 0
    assert sum(one.at_stake_ns for _, one in starvation("chrome/dataloader/workers4.json.gz")) < alone.at_stake_ns / 10
    assert [one.ranks for _, one in starvation("ascend/queues")] == [[0]]
