import sqlite3
from contextlib import closing

import pytest
from inputs import rows, write

from profdb.samples import nsys


def test_each_process_is_a_rank_with_the_exports_own_totals(db, tmp_path):
    nsys.write_export(path := tmp_path / "report.sqlite", 200, processes=2, ranges=True)
    before = path.read_bytes()
    with closing(sqlite3.connect(path)) as export:
        theirs = export.execute(
            "select count(*), sum(end - start) from CUPTI_ACTIVITY_KIND_KERNEL group by globalPid order by min(deviceId)"
        ).fetchall()
    assert db.ingest(tmp_path, run="r").ok
    assert (
        rows(db, "select count(*), sum(dur_ns) from v_slice where kind = 'kernel' group by rank order by rank")
        == theirs
    )
    assert rows(db, "select count(*) from v_launch") == [(sum(count for count, _ in theirs),)]
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_a_schema_that_is_not_text_is_a_message(lite, tmp_path):
    nsys.write_export(path := tmp_path / "report.sqlite", 5)
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE", b"CREATE \xffABLE"))
    (failed,) = lite.ingest(path, run="r").failed
    assert "report.sqlite" in failed.reason


@pytest.mark.parametrize(
    ("name", "way_out"),
    [
        ("job.nsys-rep", "nsys export --type sqlite job.nsys-rep"),
        ("ascend_pytorch_profiler_0.db", "ExportType.Text"),
        ("results.stats.csv", "rocprof"),
        ("job.pftrace", "traceconv"),
        ("snapshot.pickle", "never opened"),
    ],
)
def test_a_known_format_that_is_not_read_is_named_with_the_way_out(cli, tmp_path, name, way_out):
    write(tmp_path / "job" / name, b"\x80\x04 anything")
    assert way_out in " ".join(cli("ingest", "job").err.split())
