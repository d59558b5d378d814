import json
import random
import struct

import pytest
from inputs import everything, hwts_records, problems, rows, span, value, write

from profdb.ingest.formats.ascend import records

LOG = "hwts.log.data.45.dev.profiler_default_tag.1.slice_{}"
TASKS = "Framework.host.vm.task_desc_info.1.slice_0"
TRACE = "training_trace.46.dev.profiler_default_tag.1.slice_0"
START, END = 0, 1


def test_tasks_pair_across_streams_and_take_their_names(db, tmp_path):
    log = hwts_records(
        *[(START, 3, 2, 100), (START, 4, 2, 110), (END, 3, 2, 130), (END, 4, 2, 170)],
        *[(START, 5, 30000, 200), (START, 5, 30000, 210), (2, 5, 1, 0), (END, 5, 30000, 215), (END, 6, 9, 220)],
    )
    for number in range(12):
        write(tmp_path / "data" / LOG.format(number), log[number * 50 : number * 50 + 50])
    write(tmp_path / TASKS, "Default/Add-op1 1 2 3\nGradients/Mul-op2 1 30000 99\n")
    write(
        tmp_path / TASKS.replace("task", "graph"),
        'op_name:Default/Add-op1 op_type:TensorAdd input_id:0 input_format:NCHW input_data_type:40 input_shape:"2,3"\n',
    )
    db.ingest(tmp_path, run="r")
    assert rows(db, "select stream_id, op_name, start_cycle, end_cycle, dur_ns from v_hwts_task order by seq") == [
        (3, "Default/Add-op1", 100, 130, 300),
        (4, None, 110, 170, 600),
        (5, "Gradients/Mul-op2", 200, None, None),
        (5, "Gradients/Mul-op2", 210, 215, 50),
    ]
    slowest = next(iter(db.search("r", "aicore_detail")))
    assert (slowest["rank"], slowest["op_type"], slowest["avg_execution_time"]) == (1, "TensorAdd", 0.0003)
    assert slowest["op_info"] == {"input_0": {"format": "NCHW", "data_type": "NUMBER_TYPE_FLOAT32", "shape": "2,3"}}
    assert problems(db) == {"unfinished_slice": 1, "unmatched_end": 1, "unknown_event": 1}


@pytest.mark.parametrize("block_bytes", [64, 200, 1 << 20])
def test_pairing_equals_a_plain_loop_whatever_the_block_size(lite, tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(records, "BLOCK_BYTES", block_bytes)
    chance = random.Random(1)
    log = [(chance.randrange(2), chance.randrange(2), chance.randrange(3), cycle) for cycle in range(1, 300)]
    latest, ends = {}, {}
    for kind, stream, task, cycle in log:
        if kind == START:
            latest[stream, task], ends[cycle] = cycle, None
        elif (stream, task) in latest:
            ends[latest.pop((stream, task))] = cycle
    lite.ingest(write(tmp_path / LOG.format(0), hwts_records(*log)))
    assert dict(rows(lite, "select start_cycle, end_cycle from v_hwts_task")) == ends


def test_cycles_come_back_exactly_at_another_frequency(db, tmp_path):
    write(tmp_path / LOG.format(0), hwts_records((START, 1, 1, 15490184485134), (END, 1, 1, 15490184485518)))
    write(tmp_path / "info.json.1", {"DeviceInfo": [{"hwts_frequency": "38.4"}], "rank_id": 6, "hostname": "n1"})
    db.ingest(tmp_path)
    found = rows(db, "select rank, start_cycle, end_cycle, dur_ns from v_hwts_task")
    assert found == [(6, 15490184485134, 15490184485518, 10000)]
    assert rows(db, "select rank, host from v_rank") == [(6, "n1")]


def test_lost_records_and_a_cut_record_are_reported(lite, tmp_path):
    log = hwts_records(*[(n % 2, 1, n // 2, n + 1) for n in range(8)])
    lite.ingest(write(tmp_path / LOG.format(0), log[:128] + log[256:-10]))
    assert {"lost_records": 1, "truncated": 1}.items() <= problems(lite).items()
    assert rows(lite, "select status, slices from v_source") == [("partial", 3)]


def test_a_step_starts_where_the_one_before_ended(lite, tmp_path):
    marks = [
        (300, 5),
        (1, 10),
        (3, 12),
        (4, 15),
        (2, 20),
        (255, 25),
        (300, 26),
        (1, 30),
        (2, 50),
        (255, 60),
        (0, 61),
        (1, 70),
    ]
    write(tmp_path / TRACE, b"".join(struct.pack("<QHHQ", tag, 0, 520, cycle) for tag, cycle in marks))
    write(tmp_path / LOG.format(0), hwts_records((START, 1, 1, 31), (END, 1, 1, 33)))
    write(tmp_path / TASKS, "Default/Add-op1 1 1 1\n")
    lite.ingest(tmp_path)
    assert rows(lite, "select step, status, dur_ns, iteration_interval_ns, fp_and_bp_ns, tail_ns from v_step") == [
        (1, "warmup", 150, 0, 100, 50),
        (2, "ok", 350, 50, 200, 100),
        (3, "partial", None, 100, None, None),
    ]
    assert rows(lite, "select step, name, dur_ns from v_step_collective") == [(1, "stream_520_parallel_0", 30)]
    assert rows(lite, "select step, op_key, total_ns from v_op_step") == [(2, "Default/Add", 20)]


def test_the_ai_cpu_log_has_named_and_unnamed_tasks(lite, tmp_path):
    thread = "Thread[1] task end, tickBeforeRun=700,tickAfterRun=900, dispatchTime=20 us, totalTime=90 us.\n\0"
    node = "Node:Default/net/GetNext-op1, Run start:5000 us, Run end:5040 us\n\0"
    lite.ingest(write(tmp_path / "DATA_PREPROCESS.dev.AICPU.1.slice_0", node + thread + thread), run="r")
    assert lite.search("r", "aicpu_detail").rows == [
        (1, 1, "GetNext", 0.09, 0.02, 5000, 5040),
        (1, 2, None, 0.09, 0.02, 7, 9),
    ]


TELLINGS = {
    "output_format_data_hwts_1.txt": "Type cnt\nStart of task 0 0 0 5_2 1000 5\nEnd of task 1 0 0 5_2 1400 5\n",
    "output_timeline_data_1.txt": "op_name, stream_id, start_time(ms), duration(ms)\nDefault/a,b/Add-op1,5,0.01,0.004\n",
    "ascend_timeline_display_1.json": json.dumps([span("Add-op1", 0, 4, None, fullname="Default/a,b/Add-op1")]),
    "aicore_intermediate_1_detail.csv": 'full_kernel_name,execution_time,execution_frequency\n"Default/a,b/Add-op1",0.004,1\n',
    "output_op_compute_time_1.txt": "op_name compute_time(ms) stream_id\nDefault/a,b/Add-op1 0.004 5\ntotal op 0.004 0\n",
    "output_op_compute_time_detail_1.txt": "Add 0.004 1 100\nDetail:\nAdd-op1 Add 0.004 Default Default/a,b/Add-op1\n",
    "aicore_intermediate_1_type.csv": "op_type,execution_time,execution_frequency,percent\nAdd,0.004,1,100\n",
}
FRAMEWORK = 'task_id,stream_id,full_op_name,op_type,op_info\n2,5,"Default/a,b/Add-op1",Add,\n'


@pytest.mark.parametrize("best", range(len(TELLINGS)))
def test_a_fact_told_by_several_files_is_taken_from_the_most_exact(lite, tmp_path, best):
    write(tmp_path / "framework_raw_1.csv", FRAMEWORK)
    for name in list(TELLINGS)[best:]:
        write(tmp_path / name, TELLINGS[name])
    lite.ingest(tmp_path, run="r")
    assert lite.search("r", "aicore_type").rows == [(1, "Add", 0.004, 1, 100)]
    loaded = rows(lite, "select path from v_source where status = 'ok' and path not like 'framework%'")
    assert loaded == [(list(TELLINGS)[best],)]


def test_a_coarser_file_stands_in_and_gives_way_again(db, tmp_path):
    exact, coarse = "output_timeline_data_1.txt", "aicore_intermediate_1_detail.csv"
    write(tmp_path / exact, "garbage")
    write(tmp_path / coarse, TELLINGS[coarse])
    statuses = "select status from v_source order by path desc"
    db.ingest(tmp_path, run="r")
    assert rows(db, statuses) == [("failed",), ("ok",)]
    write(tmp_path / exact, TELLINGS[exact])
    db.ingest(tmp_path, run="r")
    assert rows(db, statuses) == [("ok",), ("skipped",)]
    (tmp_path / exact).unlink()
    db.ingest(tmp_path, run="r")
    assert value(db, "select sum(total_ns) from v_op_stat") == 4000


STEPS = (
    "step_num,start_point,end_point,total,fp_point,bp_point,iteration_interval,fp_and_bp,tail\n"
    "1,100,200,100,110,180,10,70,20\n2,200,350,150,220,300,20,80,50\n-,200,350,151,220,300,20,80,50\n"
)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(",", ";").upper(),
        lambda text: "Step trace of Monday\n\n" + text.replace(",", "\t").replace("\n", "\t\t\n\n"),
        lambda text: "".join(",".join(reversed(line.split(","))) + "\n" for line in text.splitlines()),
        lambda text: text.encode("utf-16"),
    ],
)
def test_a_table_saved_another_way_gives_the_same_rows(lite, tmp_path, save):
    name, without = "step_trace_raw_0_detail_time.csv", ("size_bytes", "started_at")
    lite.ingest(write(tmp_path / "a" / name, STEPS), run="clean")
    lite.ingest(write(tmp_path / "b" / name, save(STEPS)), run="saved")
    assert everything(lite, "saved", without) == everything(lite, "clean", without)
    assert rows(lite, "select dur_ns from v_step where run = 'saved'") == [(1000,), (1500,)]
    assert rows(lite, "select dur_ns from v_step_average where run = 'saved'") == [(1510,)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [("3,1,2", "expected 9 columns, found 3"), ("3,1.5E+13,2,1,1,1,1,1,1", "a spreadsheet has cut start_point")],
)
def test_a_bad_row_is_named_with_its_line(lite, tmp_path, row, cause):
    report = lite.ingest(write(tmp_path / "step_trace_raw_0_detail_time.csv", STEPS + row))
    assert report.sources[0].problems[0].message.startswith(f"step_trace_raw_0_detail_time.csv, line 5: {cause}")
    assert value(lite, "select count(*) from v_step") == 2


def test_both_pipeline_files_give_one_tree(lite, tmp_path):
    queue = {"output_queue": {"size": [1, 3], "length": 8}}
    operators = [
        {"op_id": 0, "op_type": "Batch", "num_workers": 4, "metrics": None, "children": [1]},
        {"op_id": 1, "op_type": "Repeat", "num_workers": 1, "metrics": None, "children": [2]},
        {"op_id": 2, "op_type": "Reader", "num_workers": 2, "metrics": queue},
    ]
    table = (
        "op_id,op_type,num_workers,output_queue_size,output_queue_length,sample_interval,parent_id,children_id\n"
        '0,Batch,4,,,10,,[2]\n2,Reader,2,"[1, 3]",8,10,0,\n'
    )
    lite.ingest(write(tmp_path / "pipeline_profiling_0.json", {"sampling_interval": 10, "op_info": operators}), run="a")
    lite.ingest(write(tmp_path / "minddata_pipeline_raw_0.csv", table), run="b")
    for run in "ab":
        assert lite.search(run, "minddata_pipeline").rows == [
            (0, 0, "Batch", None, None, None, 10, None, [2]),
            (0, 2, "Reader", 2.0, 8, 0.25, 10, 0, None),
        ]


def test_host_operator_tables_count_milliseconds(db, tmp_path):
    header = "op_side,op_type,op_name,full_op_name,op_occurrences,op_total_time(ms),op_avg_time(ms),total_proportion,subgraph"
    write(
        tmp_path / "cpu_op_detail_info_0.csv", f"{header},pid\nHost,Add,Add-op1,Default/Add-op1,4,2,0.5,1,Default,77\n"
    )
    header = "op_type,type_occurrences,execution_frequency(per-step),total_compute_time,avg_time(ms),percent"
    write(tmp_path / "cpu_op_type_info_0.csv", f"{header}\nAdd,4,2,2,0.5,1\n")
    db.ingest(tmp_path, run="r")
    assert db.search("r", "cpu_op_type").rows == [(0, "Add", 4, 2, 2.0, 0.5, 100.0)]
    assert db.search("r", "cpu_op_info").rows == [
        (0, "Host", "Add", "Add-op1", "Default/Add-op1", 4, 2, 0.5, 1, "Default")
    ]
    assert rows(db, "select kind, calls, total_ns from v_op_stat") == [("cpu_op", 4, 2_000_000)]


def test_a_rank_table_tells_hosts_with_the_same_device_ids_apart(db, tmp_path):
    servers = [{"server_id": f"10.0.0.{n}", "device": [{"device_id": "0", "rank_id": str(n + 4)}]} for n in (0, 1)]
    write(tmp_path / "hccl.json", {"server_list": servers})
    write(tmp_path / "host_ips_mapping.txt", "10.0.0.0 left\n10.0.0.1 right\n")
    link = '"{""1-0"": {""SDMA"": [2.5, 4.096, 1638.4]}}"'
    for host, wait in (("left", 7), ("right", 9)):
        table = f"step_num,communication_cost,wait_cost,link_info\n1,2.5,{wait},{link}\n-,2.5,{wait},{link}\n"
        write(tmp_path / "cluster_profiler" / host / "profiler" / "hccl_raw_0.csv", table)
    db.ingest(tmp_path)
    assert rows(db, "select rank, host, device from v_rank order by rank") == [(4, "left", "0"), (5, "right", "0")]
    assert rows(db, "select rank, step, wait_ns from v_communication order by rank") == [(4, 1, 7e6), (5, 1, 9e6)]
    assert rows(db, "select src_rank, size_bytes, dur_ns from v_link where rank = 4") == [(1, 4096, 2.5e6)]


def test_msprof_takes_slices_from_one_file_and_each_step_once(lite, tmp_path):
    folder = tmp_path / "PROF_1" / "device_2" / "timeline"
    hardware = {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "Ascend Hardware"}}
    points = {"FP Start": 1, "BP End": 6}
    iterations = [span(f"Iteration {n + 1}", n * 10, 10, "Iteration Time", **({} if n else points)) for n in (0, 1)]
    for n in (1, 2):
        kernel = span("MatMul", n * 10 - 8, 3, None, **{"Task Type": "AI_CORE"})
        write(folder / f"msprof_2_1_{n}.json", [hardware, iterations[n - 1], kernel])
        write(folder / f"task_time_2_1_{n}.json", [hardware, kernel])
        write(folder / f"step_trace_2_1_{n}.json", iterations)
    lite.ingest(tmp_path)
    assert rows(lite, "select rank, step, kind, total_ns from v_op_step order by step") == [
        (2, n, "kernel", 3000) for n in (1, 2)
    ]
    assert rows(lite, "select step, fp_and_bp_ns from v_step order by step") == [(1, 5000), (2, None)]
