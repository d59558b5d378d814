import csv
import json
from collections import Counter

import pytest
from inputs import everything, problems, rows, value, write
from specimens import KERNELS, T0, lay_out

from profdb.samples import npu

TABLE = "select name, start_ns, dur_ns, step, op_type from v_slice order by start_ns"
CLEAN = [
    ("MatMulV2", (T0 + 20) * 1000, 10_500, 5, "MatMulV2"),
    ("hcom_allReduce__1_0_1", (T0 + 25) * 1000, 20_000, 5, "hcom_allReduce_"),
]


def test_a_folder_counts_each_kernel_once_and_ties_it_to_its_operator(db, tmp_path):
    lay_out(tmp_path, "npu")
    assert db.ingest(tmp_path / "npu" / "worker_ascend_pt", run="r").ok
    assert rows(db, "select rank, name, launched_by from v_slice where kind = 'kernel' order by start_ns") == [
        (3, "MatMulV2", "aten::mm"),
        (3, "hcom_allReduce__1_0_1", "c10d::allreduce_"),
    ]
    assert rows(
        db, "select op_type, value from v_kernel_counter where counter = 'aic_mac_ratio' order by start_ns"
    ) == [("MatMulV2", 0.75), ("hcom_allReduce_", None)]
    assert rows(db, "select src_rank, dst_rank, size_bytes from v_link") == [(0, 1, 2_000_000)]


@pytest.mark.parametrize(
    "saved",
    [
        KERNELS,
        "\ufeff" + KERNELS.replace("\n", "\r\n"),
        "Kernels of Monday\n\n" + KERNELS + "\n,,,\n",
        KERNELS.replace(heading := KERNELS.partition("\n")[0], heading.upper()),
        KERNELS.replace("\t", ""),
        KERNELS.replace("\n", "\r"),
        KERNELS.replace("\n", "\r", 1),
        KERNELS.encode("utf-16"),
    ],
)
def test_a_kernel_table_alone_gives_the_same_kernels_however_it_was_saved(lite, tmp_path, saved):
    assert lite.ingest(write(tmp_path / "kernel_details.csv", saved), run="r").ok
    assert rows(lite, TABLE) == CLEAN
    assert rows(lite, "select distinct counter from v_kernel_counter order by 1") == [("Task ID",), ("aic_mac_ratio",)]
    assert "Input Shapes" in rows(lite, "select args from v_slice_args order by start_ns")[0][0]


def test_start_times_that_excel_rounded_are_named(lite, tmp_path):
    saved = KERNELS.replace(f"{T0 + 20}.000\t", "1.79E+15").replace(f"{T0 + 25}.000\t", "1.79E+15")
    report = lite.ingest(write(tmp_path / "kernel_details.csv", saved), run="r")
    (source,) = report.sources
    said = " ".join([source.reason or "", *(problem.message for problem in source.problems)])
    assert "spreadsheet" in said
    assert "kernel_details.csv" in said


def test_a_table_as_the_vendor_writes_it_and_a_resaved_one_agree(lite, tmp_path):
    npu.write_kernel_table(written := tmp_path / "a" / "kernel_details.csv", 300, per_step=100)
    with written.open(newline="") as source, write(tmp_path / "b" / written.name, "").open("w", newline="") as copy:
        csv.writer(copy, delimiter=";", quoting=csv.QUOTE_ALL).writerows(csv.reader(source))
    found = []
    for name in "ab":
        lite.ingest(tmp_path / name, run=name)
        found.append(everything(lite, name, ("started_at", "size_bytes")))
    assert found[0] == found[1]
    assert len(found[0]["v_slice"]) == 300
    assert not problems(lite)


COUNTERS = "select name, counter, value from v_kernel_counter where run = '{}' order by start_ns, counter"
HEADER = "Name,Task ID,Input Shapes,Start Time(us),Duration(us),mac_ratio,aic_total_cycles\n"


def test_counters_come_back_as_written(db, tmp_path):
    cells = ["0.0", "N/A", "-12.5", "1e-05", "2.5E+16", "2910056", "0.186\t"]
    written = [(f"k{n}", str(n), cells[n % 7], cells[n // 7 % 7]) for n in range(3000)]
    lines = [f'{name},{task},"1,2",{task},1,{ratio},{cycles}\n' for name, task, ratio, cycles in written]
    assert db.ingest(write(tmp_path / "kernel_details.csv", HEADER + "".join(lines)), run="r").ok
    assert sorted(rows(db, COUNTERS.format("r"))) == sorted(
        (name, counter, None if cell == "N/A" else float(cell))
        for name, *figures in written
        for counter, cell in zip(("Task ID", "mac_ratio", "aic_total_cycles"), figures, strict=True)
    )


def test_a_kernel_may_be_called_total_and_a_spreadsheets_sum_is_still_left_out(lite, tmp_path):
    lines = [
        "Name,Type,Start Time(us),Duration(us)",
        f"Total,Sum,{T0},2",
        f"a,Add,{T0 + 5},3",
        f"Total,,{2 * T0 + 5},5",
    ]
    lite.ingest(write(tmp_path / "kernel_details.csv", "\n".join([*lines, "Total,,,5"])), run="r")
    assert rows(lite, "select name, dur_ns from v_slice order by start_ns") == [("Total", 2000), ("a", 3000)]
    assert problems(lite) == {"repeated_events": 2}


def test_real_counters_equal_the_cells_of_the_table(db, corpus):
    table = corpus / "torch-npu" / "rank0_ascend_pt" / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv"
    db.ingest(table, run="r")
    stored = Counter(rows(db, COUNTERS.format("r")))
    counters = {counter for _, counter, _ in stored}
    assert len(counters) > 20
    assert stored == Counter(
        (row["Name"], counter, None if row[counter] == "N/A" else float(row[counter]))
        for row in csv.DictReader(table.read_text().splitlines())
        for counter in counters
    )


def test_counters_too_large_or_small_for_a_double_do_not_break_the_view(db, tmp_path):
    for number, (cell, stored) in enumerate([("1e999", None), ("1e-999", 0), ("9" * 400, None), ("1e300", 1e300)]):
        report = db.ingest(write(tmp_path / "kernel_details.csv", f"{HEADER}k,1,,5,1,{cell},2\n"), run=f"r{number}")
        assert ("k", "mac_ratio", stored) in rows(db, COUNTERS.format(f"r{number}"))
        warned = [p.message for p in report.sources[0].problems if p.code == "infinite_counter"]
        assert [message.partition(" is ")[0] for message in warned] == (
            ["kernel_details.csv, line 2: mac_ratio"] if stored is None else []
        )


def test_real_totals_equal_the_vendors_and_kernels_lead_to_their_operators(db, corpus):
    db.ingest(corpus / "torch-npu", run="r")
    for rank in (0, 1):
        output = corpus / "torch-npu" / f"rank{rank}_ascend_pt" / "ASCEND_PROFILER_OUTPUT"
        calls, totals = Counter(), Counter()
        for row in csv.DictReader((output / "op_statistic.csv").read_text().splitlines()):
            calls[row["OP Type"]] += int(row["Count"])
            totals[row["OP Type"]] += float(row["Total Time(us)"]) * 1000
        kernels = f"from v_slice where rank = {rank} and kind = 'kernel'"
        stored = rows(
            db, f"select op_type, count(*), sum(dur_ns) {kernels} and op_type not like 'hcom%' group by op_type"
        )
        assert {name: count for name, count, _ in stored} == calls
        # The vendor sums its kernels before it rounds each to a nanosecond.
        assert all(abs(total - totals[name]) <= count / 2 + 0.5 for name, count, total in stored)

        flows = [e for e in json.loads((output / "trace_view.json").read_text()) if e.get("name") == "torch_to_npu"]
        started = {event["id"] for event in flows if event["ph"] == "s"}
        ends = {int(str(e["ts"]).partition(".")[0]) for e in flows if e["ph"] == "f" and e["id"] in started}
        tied = [name for start, name in rows(db, f"select start_ns, launched_by {kernels}") if start // 1000 in ends]
        assert all(tied)
        assert len(tied) == value(db, f"select count(launched_by) {kernels}") > 0
