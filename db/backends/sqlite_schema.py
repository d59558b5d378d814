"""What a change of SQLite's schema has to look after."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from profdb.db.errors import DatabaseError
from profdb.db.views import VIEWS

# The rows that a table has, and that share each prefix of an index, in a typical store. SQLite would else take a
# source's slices for ten, and scan them once for each row of a join.
_STATISTICS = [
    ("run", "sqlite_autoindex_run_2", "1000 1"),
    ("source", "sqlite_autoindex_source_1", "4000 4 1 1 1"),
    ("slice", "slice", "100000000 100000 1 1"),
    ("slice", "ix_slice_id", "100000000 1"),
    ("slice", "ix_slice_parent_id", "100000000 3"),
    ("launch", "launch", "20000000 20000 1"),
]


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def columns_of(connection: sqlite3.Connection, view: str) -> list[str] | None:
    """None if the view is missing or broken."""
    try:
        return [column[0] for column in connection.execute(f"SELECT * FROM {_quoted(view)} LIMIT 0").description]
    except sqlite3.OperationalError:
        return None


@contextmanager
def keeping_users_objects(connection: sqlite3.Connection) -> Iterator[None]:
    """Views and triggers block an alter, and a table that is copied loses its triggers and some of its indexes."""
    listed = connection.execute("SELECT type, name, sql FROM sqlite_master WHERE sql NOTNULL ORDER BY rowid").fetchall()
    theirs = [
        (kind, name, sql)
        for kind, name, sql in listed
        if kind != "table" and name not in VIEWS and not (kind == "index" and name.startswith("ix_"))
    ]
    working = [name for kind, name, _ in theirs if kind == "view" and columns_of(connection, name)]
    for kind, name, _ in theirs:
        if kind != "index":
            connection.execute(f"DROP {kind} IF EXISTS {_quoted(name)}")
    yield
    present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    for _, name, sql in theirs:
        if name not in present:
            connection.execute(sql)
    for name in working:
        if not columns_of(connection, name):
            raise DatabaseError(
                f"Your view {name} reads a table that the upgrade changes. Drop it, upgrade, and build it on the views."
            )


def check_foreign_keys(connection: sqlite3.Connection) -> None:
    if broken := connection.execute("PRAGMA foreign_key_check").fetchone():
        raise DatabaseError(f"Rows of {broken[0]} would have no {broken[2]}, so nothing was upgraded.")


def describe_to_planner(connection: sqlite3.Connection) -> None:
    connection.execute("ANALYZE store_format")  # That makes the table of statistics.
    connection.executemany("DELETE FROM sqlite_stat1 WHERE tbl = ?", {(table,) for table, *_ in _STATISTICS})
    connection.executemany("INSERT INTO sqlite_stat1 VALUES (?, ?, ?)", _STATISTICS)
