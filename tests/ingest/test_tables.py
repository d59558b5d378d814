"""Tables that a spreadsheet has added to or rewritten."""

import pytest
from inputs import problems, rows, write


def test_a_row_of_totals_is_no_operator(lite, tmp_path):
    table = "full_op_name,execution_time\nDefault/Add-op1,0.004\nTotal,0.004\n"
    assert lite.ingest(write(tmp_path / "aicore_intermediate_0_detail.csv", table), run="r").ok
    assert rows(lite, "select name from v_op_stat") == [("Default/Add-op1",)]
    assert problems(lite) == {"repeated_events": 1}


def test_a_point_beside_a_decimal_comma_is_not_guessed(lite, tmp_path):
    table = (
        "serial_number;op_type;total_time;dispatch_time;run_start;run_end\n1;A;0,8;0,1;5.000;5.040\n2;B;0,8;0,1;6;7\n"
    )
    lite.ingest(write(tmp_path / "aicpu_intermediate_0.csv", table), run="r")
    assert rows(lite, "select op_type, total_ns from v_aicpu_task") == [("B", 800_000)]
    assert "thousands" in rows(lite, "select message from v_problem")[0][0]


@pytest.mark.parametrize(
    ("heading", "cell", "outcome"),
    [
        ("execution_time\uff08µs\uff09", "4", 4000),
        ("execution_time(sec)", "4", "the unit of execution_time is (sec)"),
        ("execution_time(ns)", "1.2E+03", 1200),
        ("execution_time(ns)", "1.23457E+12", "a spreadsheet has cut execution_time to 1.23457E+12"),
    ],
)
def test_a_time_is_read_in_its_unit_or_refused_by_name(lite, tmp_path, heading, cell, outcome):
    table = f"full_op_name,{heading},execution_frequency\nDefault/Add-op1,{cell},1E+00\n"
    (source,) = lite.ingest(write(tmp_path / "aicore_intermediate_0_detail.csv", table), run="r").sources
    if isinstance(outcome, str):
        assert outcome in source.reason
    else:
        assert rows(lite, "select avg_ns from v_op_stat") == [(outcome,)]


def test_flops_in_one_letter_case_are_not_guessed(lite, tmp_path):
    (failed,) = lite.ingest(write(tmp_path / "flops_0.txt", "OP_FULL_NAME, FLOPS, FLOPS\nAdd, 3, 2\n"), run="r").failed
    assert failed.reason.endswith("column FLOPs was found; here the letter case matters.")


def test_a_row_of_units_is_no_allocation(lite, tmp_path):
    table = "Name,Size(KB),Allocation Time(us)\n,-,-\naten::empty,0.5,7\nat zero,,0\n"
    lite.ingest(write(tmp_path / "ASCEND_PROFILER_OUTPUT" / "operator_memory.csv", table).parent, run="r")
    stored = rows(lite, "select op_name, size_bytes, allocated_ns from v_memory_allocation order by allocated_ns")
    assert stored == [("at zero", None, 0), ("aten::empty", 512, 7000)]
    assert problems(lite) == {"bad_row": 1}


def test_a_row_without_times_does_not_shift_the_steps(lite, tmp_path):
    table = "computation_time,communication_alone_time\n-,-\n1,2\n1,2\n"
    (failed,) = lite.ingest(write(tmp_path / "ascend_cluster_analyse_model-parallel_1_2_0.csv", table), run="r").failed
    assert "line 2: the row holds no time" in failed.reason
