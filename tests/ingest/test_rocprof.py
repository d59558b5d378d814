import gzip
import json
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from inputs import problems, rows, value

from profdb.samples import kernels, rocprof

FORMS = {"json": rocprof.write_json, "rocpd": rocprof.write_rocpd, "csv": rocprof.write_csv}
COUNT = 3 * kernels.PER_STEP


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_kernels_with_their_launches_steps_and_gpu(db, tmp_path, form):
    FORMS[form](tmp_path, COUNT)
    assert db.ingest(tmp_path, run="r").ok
    made = [
        (kernels.NAMES[k.name], k.start_ns, k.end_ns - k.start_ns, (k.id - 1) // kernels.PER_STEP)
        for k in kernels.kernels(COUNT)
    ]
    assert rows(db, "select name, start_ns, dur_ns, step from v_slice where kind = 'kernel' order by 2") == made
    assert rows(db, "select name, dur_ns from v_slice where kind = 'gpu_memcpy'") == [("Memcpy HtoD", 6000)]
    assert value(db, "select count(*) from v_launch") == COUNT
    assert rows(db, "select format, device_model from v_source join v_rank using (run, rank)") == [
        (f"rocprof.{form}", rocprof.MODEL)
    ]
    assert not db.sql("select * from v_setting where value like '%secret%'").rows


def test_one_capture_in_several_forms_counts_once_though_they_arrive_in_turn(lite, tmp_path):
    for write in reversed(FORMS.values()):
        write(tmp_path, COUNT)
        assert lite.ingest(tmp_path).ok
        assert value(lite, "select count(*) from v_slice where kind = 'kernel'") == COUNT


@pytest.mark.parametrize(("form", "name"), [("json", "908_results.json"), ("csv", "908_kernel_trace.csv")])
def test_a_cut_file_keeps_what_stands_before_the_cut(lite, tmp_path, form, name):
    FORMS[form](tmp_path, COUNT, host=False)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) * 3 // 4])
    lite.ingest(tmp_path)
    assert problems(lite).keys() & {"truncated", "bad_row"}
    assert COUNT / 2 < value(lite, "select count(*) from v_slice") < COUNT


@pytest.mark.parametrize("fault", ["cut", "locked", "newer"])
def test_a_database_that_cannot_be_read_is_named_with_the_cause(lite, tmp_path, fault):
    rocprof.write_rocpd(tmp_path, 2000)
    path = tmp_path / "908_results.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        if fault == "cut":
            path.write_bytes(path.read_bytes()[:60_000])
        elif fault == "newer":
            writer.execute("UPDATE rocpd_metadata SET value = '9'")
        else:
            writer.executescript("PRAGMA cache_size = 1; BEGIN; UPDATE rocpd_event SET extdata = '{ }'")
        (failed,) = lite.ingest(tmp_path).failed
    assert path.name in failed.reason
    assert {"cut": "not a readable rocpd", "locked": "locked", "newer": "version 9"}[fault] in failed.reason


def test_a_real_capture_has_the_totals_of_its_records(lite, corpus):
    (capture,) = json.loads(gzip.decompress((corpus / "rocprof/908_results.json.gz").read_bytes()))[
        "rocprofiler-sdk-tool"
    ]
    names = {symbol["kernel_id"]: symbol["formatted_kernel_name"] for symbol in capture["kernel_symbols"]}
    totals = Counter()
    for record in capture["buffer_records"]["kernel_dispatch"]:
        totals[names[record["dispatch_info"]["kernel_id"]]] += record["end_timestamp"] - record["start_timestamp"]
    assert lite.ingest(corpus / "rocprof").ok
    assert dict(rows(lite, "select name, total_ns from v_op_stat where kind = 'kernel'")) == totals
