"""Tables that a spreadsheet has added to or rewritten."""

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


def test_a_row_without_times_does_not_shift_the_steps(lite, tmp_path):
    table = "computation_time,communication_alone_time\n-,-\n1,2\n1,2\n"
    (failed,) = lite.ingest(write(tmp_path / "ascend_cluster_analyse_model-parallel_1_2_0.csv", table), run="r").failed
    assert "line 2: the row holds no time" in failed.reason
