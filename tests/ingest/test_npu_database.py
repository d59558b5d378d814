import sqlite3
from contextlib import closing

import pytest
from inputs import problems, rows, value
from specimens import OUTPUT, specimen, write_files

from profdb.samples import kernels, npu_database

COUNT = 3 * kernels.PER_STEP


def test_kernels_come_with_their_operators_steps_shapes_and_memory(db, tmp_path):
    for rank in (0, 1):
        npu_database.write_export(tmp_path / f"r{rank}_ascend_pt" / "ASCEND_PROFILER_OUTPUT", COUNT, rank=rank)
    report = db.ingest(tmp_path)
    assert (report.ok, len(report.runs), problems(db)) == (True, 1, {})
    made = [
        (k.start_ns, k.end_ns - k.start_ns, (k.id - 1) // kernels.PER_STEP, "aten::mm") for k in kernels.kernels(COUNT)
    ]
    stored = "select start_ns, dur_ns, step, launched_by from v_slice where kind = 'kernel' and rank = 1 order by 1"
    assert rows(db, stored) == made
    assert rows(db, "select distinct shapes from v_op_shape where kind = 'kernel'") == [("32,512;512,64",)]
    assert rows(db, "select rank, max(allocated_bytes) from v_memory_sample group by 1 order by 1") == [
        (0, 4096),
        (1, 4096),
    ]


@pytest.mark.parametrize("first", ["text", "database"])
def test_beside_a_text_export_it_counts_once_whichever_came_first(lite, tmp_path, first):
    text = {path: content for path, content in specimen("npu").items() if "ascend_pt" in path}
    write_files(tmp_path / "alone", text)
    lite.ingest(tmp_path / "alone", run="alone")
    for form in sorted(["text", "database"], key=lambda form: form != first):
        if form == "text":
            write_files(tmp_path / "both", text)
        else:
            npu_database.write_export(tmp_path / "both" / OUTPUT, COUNT, rank=3)
        assert lite.ingest(tmp_path / "both", run="both").ok
    for view in ("v_slice", "v_memory_sample"):
        assert len({count for (count,) in rows(lite, f"select count(*) from {view} group by run")}) == 1


@pytest.mark.parametrize(
    ("fault", "cause"), [("cut", "not a readable"), ("garbled", "not a readable"), ("newer", "version 2")]
)
def test_an_export_that_cannot_be_read_is_named_with_the_cause(lite, tmp_path, fault, cause):
    npu_database.write_export(tmp_path, 2000)
    (path,) = tmp_path.iterdir()
    if fault == "newer":
        with closing(sqlite3.connect(path)) as export, export:
            export.execute("UPDATE META_DATA SET value = '2'")
    else:
        path.write_bytes(path.read_bytes()[:60_000] if fault == "cut" else b"garbage" * 1000)
    failed = lite.ingest(tmp_path).failed
    assert failed
    assert all(path.name in source.reason and cause in source.reason for source in failed)


@pytest.mark.parametrize("rank", [0, 1])
def test_real_steps_split_as_in_the_vendors_own_table(lite, corpus, rank):
    folder = corpus / "torch-npu-db" / f"rank{rank}_ascend_pt"
    with closing(sqlite3.connect(f"file:{folder}/ASCEND_PROFILER_OUTPUT/analysis.db?immutable=1", uri=True)) as theirs:
        ((computing, exposed),) = theirs.execute("SELECT computing, communication_not_overlapped FROM StepTraceTime")
    assert lite.ingest(folder).ok
    assert "rank_conflict" not in problems(lite)
    assert value(lite, "select compute_ns from v_step_breakdown where step is not null") == pytest.approx(
        computing * 1000, abs=5
    )
    assert value(lite, "select exposed_communication_ns from v_step_breakdown where step is not null") == pytest.approx(
        exposed * 1000, abs=5
    )
