from datetime import UTC, datetime

import pytest
from inputs import span, trace, value

import profdb
from profdb.db.tables import metadata
from profdb.samples import ascend


def day(number):
    return datetime(2026, 3, number, tzinfo=UTC)


@pytest.fixture
def three(db, tmp_path):
    path = trace(tmp_path / "t.json", [span("a", 1, 1)])
    for number, commit in ((2, "abc123"), (3, "abd456"), (1, "fff000")):
        labels = {"gpu": "h100" if number > 1 else "a100"}
        db.ingest(path, run=f"day{number}", workload="net", commit=commit, started_at=day(number), labels=labels)
    return db


def test_a_run_is_found_by_name_workload_or_commit(three):
    references = {"latest": "day1", "net@latest": "day3", "net@~2": "day1", "net@abc": "day2", "day2": "day2"}
    assert {reference: three.get(reference).run for reference in references} == references
    with pytest.raises(profdb.UsageError, match="several commits"):
        three.get("net@ab")
    for absent in ("net@~3", "other@latest", "net@%", "nope\0"):
        with pytest.raises(profdb.RunNotFoundError, match="day1"):
            three.get(absent)


def test_runs_are_filtered_and_newest_first(three):
    assert [run.run for run in three.runs()] == ["day3", "day2", "day1"]
    assert [run.run for run in three.runs(labels={"gpu": "h100"}, until=day(2))] == ["day2"]
    assert [(run.started_at, run.labels) for run in three.runs(since=day(2), limit=1)] == [(day(3), {"gpu": "h100"})]


def test_editing_keeps_the_uuid(three):
    before = three.get("day1")
    after = three.edit(
        "day1", name="base", labels={"gpu": None, "x": "1"}, metrics={"loss": 0.5}, pinned=True, workload=""
    )
    assert (after.uuid, after.labels, after.metrics) == (before.uuid, {"x": "1"}, {"loss": 0.5})
    assert (after.run, after.pinned, after.excluded, after.workload) == ("base", True, False, None)
    for name in ("day2", "latest", "a@b", ""):
        with pytest.raises(profdb.UsageError):
            three.edit("base", name=name)


def test_deleting_leaves_no_row_and_spares_other_runs(db, tmp_path):
    ascend.write_job(tmp_path)
    db.ingest(tmp_path, run="kept")

    def counts():
        return {name: value(db, f'select count(*) from "{name}"') for name in metadata.tables}

    before = counts()
    db.ingest(tmp_path, run="gone", labels={"a": "b"})
    assert db.delete("latest") == "gone"
    assert counts() == before
