import pytest
from inputs import rows, span, trace, value

import profdb


@pytest.mark.parametrize(
    "statement",
    [
        "delete from run",
        "drop table problem",
        "select 1; delete from run",
        "commit; delete from run",
        "with gone as (delete from run returning id) select * from gone",
        "explain analyze delete from run",
        "pragma query_only = 0",
        "attach '{folder}/made' as made",
        "vacuum into '{folder}/made'",
        "copy run to '{folder}/made'",
        "create temporary table t (a int)",
    ],
)
def test_only_reading_is_allowed(db, tmp_path, statement):
    db.ingest(trace(tmp_path / "t.json", [span("a", 1, 2)]))
    with pytest.raises(profdb.QueryError):
        db.sql(statement.format(folder=tmp_path))
    assert value(db, "select count(*) from v_slice") == 1
    assert not (tmp_path / "made").exists()


def test_percent_signs_and_colons_are_plain_sql(db):
    assert rows(db, "select '100%', ':name', 7 % 4;") == [("100%", ":name", 3)]


def test_repeated_column_names_stay_apart(db):
    assert list(db.sql("select 1 as a, 2 as a")) == [{"a": 1, "a_2": 2}]


def test_arguments_can_be_queried_as_json(db, tmp_path):
    db.ingest(trace(tmp_path / "t.json", [span("a", 1, 2, device="gpu", **{"Ev Idx": 5})]))
    assert rows(db, "select args ->> 'device', event_index from v_slice_args") == [("gpu", 5)]


def test_a_slow_query_is_stopped(url):
    endless = "with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) from n"
    with profdb.connect(url, timeout_s=0.3) as db:
        with pytest.raises(profdb.QueryError, match=r"more than 0\.3 s"):
            db.sql(endless)
        assert value(db, "select 1") == 1
