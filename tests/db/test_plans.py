"""The searches that must stay quick on a large store use a key, and never read a whole table of facts."""

import re
from functools import partial

import pytest
import releases
import sqlalchemy as sa

import profdb
from profdb.samples.pytorch import Job, write_trace

LARGE_TABLES = r"(slice|op_stat|op_step|site|launch)(_p\d+)?"


@pytest.fixture(scope="module")
def store(backend, make_url, tmp_path_factory):
    path = tmp_path_factory.mktemp("plans") / "t.json"
    write_trace(path, Job(steps=30, layers=8))
    with profdb.connect(make_url(backend)) as db:
        for number in range(12):
            db.ingest(path, run=f"run{number}")
        yield db


def whole_scans(db, work):
    """The large tables that the statements of `work` read from end to end, and the text of their plans."""
    engine, statements = db._store.engine, []

    def note(connection, cursor, statement, parameters, *_):
        statements.append((statement, parameters))

    sa.event.listen(engine, "before_cursor_execute", note)
    work()
    sa.event.remove(engine, "before_cursor_execute", note)
    is_sqlite, lines = engine.dialect.name == "sqlite", []
    with engine.connect() as connection:
        if not is_sqlite:
            # At this size reading a table whole is cheap. What counts is that the planner has a key to take.
            connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
        for statement, parameters in statements:
            if statement.startswith("SELECT"):
                explain = "EXPLAIN QUERY PLAN" if is_sqlite else "EXPLAIN"
                lines += [row[-1] for row in connection.exec_driver_sql(f"{explain} {statement}", parameters)]
    plan = "\n".join(lines)
    return re.findall(
        rf"SCAN (?:[tcogl]|{LARGE_TABLES})\b" if is_sqlite else rf"Seq Scan on {LARGE_TABLES}\b", plan
    ), plan


def test_an_operator_search_reads_one_runs_roll_ups(store):
    scans, plan = whole_scans(store, lambda: store.search("run5", where="kind=kernel", limit=2))
    assert not scans
    assert "slice" not in plan


def test_a_time_window_is_a_range_of_the_key(store):
    scans, plan = whole_scans(store, lambda: store.search("run5", "slice", where=["start_ns>5", "start_ns<9"]))
    assert not scans
    assert re.search(r"PRIMARY KEY \(source_id=\? AND start_ns>\? AND start_ns<\?\)|Index Cond: .*start_ns >", plan)


def test_the_longest_slices_are_looked_up_one_by_one(store):
    scans, plan = whole_scans(store, lambda: store.search("run5", "slice", sort="dur_ns", limit=50))
    assert not scans
    assert re.search(r"PRIMARY KEY \(source_id=\? AND start_ns=\? AND seq=\?\)|longest_slice", plan)


def test_the_check_notices_a_whole_scan(store):
    def count_slices():
        with store._store.reading() as connection:
            connection.exec_driver_sql("SELECT max(dur_ns) + 1 FROM slice t WHERE step > 1 GROUP BY step")

    assert whole_scans(store, count_slices)[0]


JOINS = [
    "v_launch l join v_slice s on s.id = l.slice_id",
    "v_slice s join v_launch l on l.slice_id = s.id",
    "v_slice s join v_launch l on l.source_id = s.source_id and l.operator_id = s.id",
    "v_slice p join v_slice s on s.parent_id = p.id",
    "v_slice s join v_slice_args p on p.id = s.parent_id and p.run = s.run",
    "v_slice s where exists (select 1 from v_slice c where c.parent_id = s.id)",
    "v_slice s where s.name = (select p.name from v_slice p where p.id = s.parent_id)",
]


@pytest.mark.parametrize("join", JOINS)
def test_a_join_by_id_takes_a_few_steps_for_each_slice(make_url, tmp_path, join):
    """SQLite counts the steps of its machine. A join that scans takes thousands for each slice here."""
    with profdb.connect(make_url("sqlite")) as db:
        write_trace(tmp_path / "t.json", Job(steps=10, layers=8))
        slices = db.ingest(tmp_path / "t.json", run="r").sources[0].slices
    for only in ("", f" {'and' if 'where' in join else 'where'} s.run = 'r'"):
        with releases.connect(db.address) as connection:
            thousands = []
            connection.set_progress_handler(partial(thousands.append, 1), 1000)
            connection.execute(f"select count(*) from {join}{only}").fetchall()
        assert 0 < len(thousands) * 1000 < 200 * slices
