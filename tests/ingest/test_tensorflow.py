import math

import pytest
from google.protobuf import text_format
from inputs import rows, write
from specimens import T0, dumped, records, step_stats, xspace

import profdb
from profdb.ingest.formats.tensorflow.schema import message

SLICES = "select name, start_ns, dur_ns from v_slice order by start_ns"


@pytest.mark.parametrize("form", ["binary", "text", "api"])
def test_step_stats_count_each_node_once_and_prefer_nanoseconds(db, tmp_path, form):
    if form == "api":
        db.ingest_step_stats(step_stats().SerializeToString(), run="r", step=4)
    elif form == "text":
        db.ingest(write(tmp_path / "stats.pbtxt", text_format.MessageToString(step_stats())), run="r")
    else:
        db.ingest(write(tmp_path / "stats.pb", step_stats().SerializeToString()), run="r")
    assert [(start - T0 * 1000, dur) for _, start, dur in rows(db, SLICES)] == [
        (0, 5000),
        (10_007, 5003),
        (20_000, 5000),
    ]
    if form == "api":
        assert rows(db, "select distinct step from v_slice") == [(4,)]


def test_xplane_ties_kernels_to_steps_and_counts_them_once(db, tmp_path):
    assert db.ingest(write(tmp_path / "host.xplane.pb", xspace()), run="r").ok
    assert rows(db, "select name, start_ns, dur_ns, step from v_slice where kind = 'kernel'") == [
        ("gemm", T0 * 1000 + 60_000, 5000, 4)
    ]
    assert rows(db, "select host from v_rank") == [("node-1",)]


def test_the_first_tensor_that_is_not_finite_is_found_across_ranks(db, tmp_path):
    for rank, values in enumerate([(1, math.inf), (math.nan, math.nan)]):
        traces = [
            dumped(name, 7, [0, value], wall_time=1.6e9 + n)
            for n, (name, value) in enumerate(zip("ab", values, strict=True))
        ]
        write(tmp_path / f"rank_{rank}" / "tfdbg_events.1.h.graph_execution_traces", records("DebugEvent", *traces))
    db.ingest(tmp_path, run="r")
    found = db.tensors("r")
    assert (found.dumped, found.not_finite) == (4, 3)
    assert (found.first.rank, found.first.op_name, found.first.nan_count) == (1, "a", 1)
    assert [(one.rank, one.inf_count) for one in db.tensors("r", op="b", rank=0).tensors] == [(0, 1)]
    assert db.diagnose("r")[0].code == "not_finite"


def test_a_simulators_instructions_become_tracks_in_nanoseconds(db):
    load = profdb.Instruction(0, "load", 0, 100, "w", dram_channels=[1])
    multiply = profdb.Instruction(1, "mul", 100, 50, "y", depends_on=[0], units=["MXU"])
    assert db.ingest_instructions([load, multiply], run="r", clock_mhz=500).ok
    assert rows(db, "select start_ns, dur_ns from v_slice where kind <> 'resource' order by 1") == [
        (0, 200),
        (200, 100),
    ]
    assert rows(db, "select process from v_slice where kind = 'resource' order by 1") == [
        ("DRAM - 1",),
        ("UARCH - MXU",),
    ]
    with pytest.raises(profdb.UsageError, match="depends on 0"):
        db.ingest_instructions([multiply], run="other")


def test_a_synapse_log_takes_rank_and_step_from_its_name(db, tmp_path):
    call = '{"name": "synLaunch", "ph": "%s", "ts": %d, "pid": 1, "tid": 1},\n'
    write(
        tmp_path / "worker_3_step_7.local.synapse_log.json",
        "[\n" + "".join(call % at for at in zip("BEBE", (0, 4, 10, 16), strict=True)),
    )
    assert db.ingest(tmp_path, run="r").ok
    assert rows(db, "select rank, name, calls, total_ns from v_op_stat") == [(3, "synLaunch", 2, 10_000)]
    assert rows(db, "select distinct step from v_slice") == [(7,)]


def test_a_tpus_loop_is_no_work_and_its_async_copy_shows_only_where_nothing_else_runs(lite, tmp_path):
    space = message("XSpace")()
    plane = space.planes.add(name="/device:TPU:0")
    lines = {
        "Steps": [("7", 0, 30)],
        "XLA Ops": [("while.1", 0, 20), ("fusion.2", 1, 5), ("all-reduce.3", 6, 4), ("copy.4", 12, 3)],
        "Async XLA Ops": [("copy-start.5", 0, 28)],
    }
    for number, (title, events) in enumerate(lines.items()):
        line = plane.lines.add(id=number, name=title)
        for name, start, dur in events:
            entry = plane.event_metadata.add(key=len(plane.event_metadata) + 1)
            entry.value.name = name.encode()
            line.events.add(metadata_id=entry.key, offset_ps=start * 1000, duration_ps=dur * 1000)
    lite.ingest(write(tmp_path / "host.xplane.pb", space.SerializeToString()))
    parts = "step, compute_ns, exposed_communication_ns, memory_ns, idle_ns"
    assert rows(lite, f"select {parts} from v_step_split") == [(7, 5, 4, 19, 2)]
