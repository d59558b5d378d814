"""What a change of PostgreSQL's schema has to look after: partitions, owners and grants."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psycopg
import sqlalchemy as sa

from profdb.db.backends.base import driver
from profdb.db.tables import metadata
from profdb.db.views import VIEWS

SOURCES_PER_PARTITION = 256

_VISIBLE = "SELECT relname FROM pg_class WHERE relname = ANY(%s) AND pg_table_is_visible(oid)"
_GRANTS = """
SELECT c.relname, CASE WHEN g.grantee = 0 THEN 'PUBLIC' ELSE g.grantee::regrole::text END, g.privilege_type
FROM pg_class c, aclexplode(c.relacl) g
WHERE c.relname = ANY(%s) AND pg_table_is_visible(c.oid) AND g.grantee <> c.relowner"""
# A new store belongs to the user's role that owns the database or the schema, or that was given the right to fill it.
_TEAMS = """
SELECT current_setting('role'), r.rolname FROM pg_roles r, pg_namespace n, pg_database d
WHERE n.nspname = current_schema() AND d.datname = current_database() AND r.rolname <> current_user
AND NOT r.rolsuper AND NOT starts_with(r.rolname, 'pg_') AND pg_has_role(r.oid, 'MEMBER')
AND has_schema_privilege(r.oid, n.oid, 'CREATE') AND current_setting('is_superuser') = 'off'
AND current_user::text NOT IN (pg_get_userbyid(d.datdba), pg_get_userbyid(n.nspowner))
AND (r.oid IN (d.datdba, n.nspowner)
     OR r.oid IN (SELECT grantee FROM aclexplode(n.nspacl) WHERE privilege_type = 'CREATE'))"""


def _present(connection: sa.Connection, names: Sequence[str]) -> set[str]:
    return {name for (name,) in driver(connection).execute(_VISIBLE, [list(names)])}


def lock_all(connection: sa.Connection) -> None:
    """Readers lock tables in any order, so taking them one by one could deadlock, and the server might end the reader.

    It looks for a deadlock only in one who has waited for `deadlock_timeout`. Each try gives up long before that.
    """
    if not (names := sorted(_present(connection, [*metadata.tables, *VIEWS]), key=lambda name: name != "run")):
        return
    setting = "SELECT setting::int, current_setting('statement_timeout') FROM pg_settings WHERE name = %s"
    deadlock_ms, usual_timeout = driver(connection).execute(setting, ["deadlock_timeout"]).fetchone()
    while True:
        try:
            with connection.begin_nested():
                connection.exec_driver_sql(f"SET LOCAL statement_timeout = {max(1, deadlock_ms // 2)}")
                connection.exec_driver_sql("LOCK TABLE " + ", ".join(f'"{name}"' for name in names))
        except sa.exc.OperationalError as error:
            if not isinstance(error.orig, psycopg.errors.QueryCanceled | psycopg.errors.DeadlockDetected):
                raise
            time.sleep(random.uniform(0.05, 0.5))
        else:
            driver(connection).execute("SELECT set_config('statement_timeout', %s, true)", [usual_timeout])
            return


def column_types(connection: sa.Connection, relation: str) -> dict[str, str]:
    query = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = to_regclass(%s)"
    return dict(driver(connection).execute(f"{query} AND attnum > 0 ORDER BY attnum", [relation]).fetchall())


def partition_groups(connection: sa.Connection) -> list[int]:
    query = f"SELECT DISTINCT id / {SOURCES_PER_PARTITION} FROM source ORDER BY 1"
    return [group for (group,) in driver(connection).execute(query)]


def present_groups(connection: sa.Connection) -> set[int]:
    query = "SELECT relname FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid WHERE inhparent = 'slice'::regclass"
    return {int(name.rpartition("_p")[2]) for (name,) in driver(connection).execute(query)}


def missing_partitions(connection: sa.Connection, tables: list[str], groups: list[int]) -> list[tuple[str, int]]:
    wanted = {f"{table}_p{group}": (table, group) for table in tables for group in groups}
    present = _present(connection, list(wanted))
    return [partition for name, partition in wanted.items() if name not in present]


def create_partitions(connection: sa.Connection, tables: list[str], groups: list[int]) -> None:
    with as_owner(connection):
        for table, group in missing_partitions(connection, tables, groups):
            first = group * SOURCES_PER_PARTITION
            connection.exec_driver_sql(f"CREATE TABLE {table}_p{group} (LIKE {table} INCLUDING DEFAULTS)")
            # Attaching, unlike CREATE … PARTITION OF, lets readers and other writers go on.
            connection.exec_driver_sql(
                f"ALTER TABLE {table} ATTACH PARTITION {table}_p{group} "
                f"FOR VALUES FROM ({first}) TO ({first + SOURCES_PER_PARTITION})"
            )


@contextmanager
def as_owner(connection: sa.Connection) -> Iterator[None]:
    """What is made in this block belongs to the store's owner, also when a member of that role or an admin makes it."""
    query = (
        "SELECT current_setting('role'), pg_get_userbyid(relowner) FROM pg_class "
        "WHERE oid = to_regclass('store_format') AND pg_has_role(relowner, 'MEMBER')"
    )
    roles = driver(connection).execute(query).fetchone()
    if not _present(connection, ["store_format"]) and len(teams := driver(connection).execute(_TEAMS).fetchall()) == 1:
        roles = teams[0]
    if roles:
        driver(connection).execute("SELECT set_config('role', %s, true)", [roles[1]])
    yield
    if roles:
        driver(connection).execute("SELECT set_config('role', %s, true)", [roles[0]])


@contextmanager
def extending_grants(connection: sa.Connection) -> Iterator[None]:
    """A role that had a right on all our tables, or on all our views, gets it on the new ones."""
    families = []
    for names in (list(metadata.tables), list(VIEWS)):
        holders: dict[tuple[str, str], set[str]] = {}
        for relation, role, right in driver(connection).execute(_GRANTS, [names]):
            holders.setdefault((role, right), set()).add(relation)
        before = _present(connection, names)
        families.append((names, before, [grant for grant, held in holders.items() if held == before]))
    yield
    for names, before, grants in families:
        for relation in sorted(_present(connection, names) - before):
            for role, right in grants:
                driver(connection).execute(f'GRANT {right} ON "{relation}" TO {role}')
