import sqlite3

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from inputs import span, trace, value

import profdb
from profdb.db.backends.postgresql import is_partition
from profdb.db.store import Store
from profdb.db.tables import metadata, runs
from profdb.db.versions import FORMAT_VERSION
from profdb.db.views import VIEWS


def differences(url):
    store = Store(url)
    options = {"include_name": lambda name, kind, _: not (kind == "table" and is_partition(name)), "compare_type": True}
    with store.reading() as connection:
        found = compare_metadata(MigrationContext.configure(connection, opts=options), metadata)
        inspector = sa.inspect(connection)
        keys = {name: inspector.get_pk_constraint(name)["constrained_columns"] for name in metadata.tables}
    store.close()
    return found + [name for name, table in metadata.tables.items() if keys[name] != table.primary_key.columns.keys()]


def change(url, statement):
    store = Store(url)
    with store.writing() as connection:
        connection.execute(statement)
    store.close()


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_migrations_and_models_agree(db, url, tmp_path):
    db.ingest(trace(tmp_path / "t.json", [span("a", 1, 2)]))
    assert differences(url) == []
    change(url, sa.text("ALTER TABLE run ADD COLUMN stray INTEGER"))
    assert len(differences(url)) == 1


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_a_first_ingest_makes_what_the_migrations_make(backend, url, make_url, tmp_path):
    def described(address):
        with profdb.connect(address) as db:
            db.ingest(trace(tmp_path / "t.json", [span("a", 1, 2)]))
            indexes = (
                "name from sqlite_master where type = 'index'"
                if backend == "sqlite"
                # The server numbers a partition's indexes in the order in which it meets them.
                else "regexp_replace(indexdef, '_idx[0-9]*', '_idx') from pg_indexes where schemaname = 'public'"
            )
            found = {
                query: sorted(db.sql(f"select {query}").rows)
                for query in ("* from store_format", "* from alembic_version", indexes)
            }
            with db._store.reading() as connection:
                inspector = sa.inspect(connection)
                for part in (
                    inspector.get_multi_columns,
                    inspector.get_multi_foreign_keys,
                    inspector.get_multi_check_constraints,
                ):
                    found |= {(part.__name__, table): sorted(map(repr, of_table)) for table, of_table in part().items()}
        return found

    assert described(make_url(backend, migrated=False)) == described(url)


def test_sqlites_tables_keep_what_alembic_does_not_compare(lite):
    made = dict(lite.sql("select name, sql from sqlite_master").rows)
    for name, table in metadata.tables.items():
        options = table.dialect_options["sqlite"]
        assert ("AUTOINCREMENT" in made[name]) == options["autoincrement"], name
        assert ("WITHOUT ROWID" in made[name]) != options["with_rowid"], name


def test_every_view_has_its_declared_and_documented_columns(db):
    for name, view in VIEWS.items():
        assert db.sql(f"select * from {name}").columns == [field.name for field in view.fields]
        assert [field.name for field in view.fields if not field.doc] == [], name


def test_reading_never_creates_a_database(backend, make_url, tmp_path):
    url = make_url(backend, migrated=False)
    with profdb.connect(url) as db:
        for _ in range(2):
            with pytest.raises(profdb.DatabaseError, match="holds no runs yet"):
                db.runs()
        assert db.upgrade() == (None, FORMAT_VERSION)
        assert db.upgrade() == (FORMAT_VERSION, FORMAT_VERSION)
    with pytest.raises(profdb.DatabaseError):
        profdb.connect(tmp_path / "absent.sqlite").sql("select 1")
    assert not (tmp_path / "absent.sqlite").exists()


@pytest.mark.parametrize(
    ("version", "oldest_client", "advice"),
    [(0, 0, "profdb db upgrade"), (FORMAT_VERSION + 1, FORMAT_VERSION + 1, "newer profdb")],
)
def test_a_database_of_another_format_says_what_to_do(url, version, oldest_client, advice):
    change(url, runs.store_format.update().values(version=version, oldest_client=oldest_client))
    with profdb.connect(url) as db, pytest.raises(profdb.SchemaVersionError, match=advice):
        db.runs()


def test_a_newer_database_that_allows_this_client_takes_its_ingest(url, tmp_path):
    change(url, runs.store_format.update().values(version=FORMAT_VERSION + 1))
    change(url, sa.text("ALTER TABLE source ADD COLUMN added_later INTEGER"))
    with profdb.connect(url) as db:
        assert db.ingest(trace(tmp_path / "t.json", [span("a", 1, 2)])).ok


@pytest.mark.parametrize(
    "address", ["postgresql://me:hunter2@127.0.0.1:1/x", "postgres://127.0.0.1:1/x?password=hunter2"]
)
def test_a_password_is_never_shown(address):
    db = profdb.connect(address)
    with pytest.raises(profdb.DatabaseError, match=r"127\.0\.0\.1") as refused:
        db.runs()
    assert "hunter2" not in f"{refused.value} {db!r}"


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("some notes " * 100)
    with pytest.raises(profdb.DatabaseError, match=r"notes.txt: file is not a database"):
        profdb.connect(tmp_path / "notes.txt").runs()


def test_closing_another_connection_during_a_load_loses_no_row(lite, tmp_path, monkeypatch):
    """With a second copy of SQLite in the process, as ADBC brings, this deletes the write-ahead log."""
    backend, loads = lite._store.backend, []
    load_columns = backend.load_columns

    def load_while_a_notebook_reads(*arguments):
        load_columns(*arguments)
        notebook = sqlite3.connect(lite.address)
        loads.append(notebook.execute("select count(*) from v_slice").fetchone())
        notebook.close()

    monkeypatch.setattr(backend, "load_columns", load_while_a_notebook_reads)
    lite.ingest(trace(tmp_path / "t.json", [span("a", ts, 1) for ts in range(3000)]))
    assert set(loads) == {(0,)}
    lite.close()
    assert value(lite, "select count(*) from v_slice") == 3000
    assert sqlite3.connect(lite.address).execute("pragma integrity_check").fetchone() == ("ok",)
