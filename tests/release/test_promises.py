"""Programs written against a release keep working, and its databases open whole. tools/snapshot.py records each."""

import gzip
import json
import sqlite3
from contextlib import closing

import psycopg
import pytest
import snapshot
from inputs import span, trace

import profdb

releases = pytest.mark.parametrize("release", sorted(snapshot.FOLDER.iterdir()), ids=lambda path: path.name)


@releases
def test_nothing_public_is_gone(release):
    assert set((release / "surface.txt").read_text().splitlines()) - snapshot.surface() == set()


@releases
def test_its_database_upgrades_whole(release, backend, make_url, tmp_path):
    url, dump = (
        make_url(backend, migrated=False),
        gzip.decompress((release / f"{backend}.sql.gz").read_bytes()).decode(),
    )
    with closing(sqlite3.connect(url) if backend == "sqlite" else psycopg.connect(url, autocommit=True)) as connection:
        (connection.executescript if backend == "sqlite" else connection.execute)(dump)
    with profdb.connect(url) as db:
        db.upgrade()
        for view, then in json.loads(gzip.decompress((release / "rows.json.gz").read_bytes())).items():
            then = [json.loads(row) for row in then]
            columns = [key for key in then[0] if key not in ("source_id", "id", "slice_id", "launch_id", "operator_id")]
            now = db.search("all", view.removeprefix("v_"))
            before, after = (
                sorted(json.dumps([row[key] for key in columns], sort_keys=True, default=str) for row in found)
                for found in (then, now)
            )
            assert after == before, view
        assert db.ingest(trace(tmp_path / "t.json", [span("a", 0, 1)]), run="new").ok
