"""An upgrade: Alembic's revisions, and what every one of them would else have to remember."""

import hashlib

import sqlalchemy as sa

from profdb.db.backends.base import Backend
from profdb.db.errors import DatabaseError
from profdb.db.tables import events, metadata, runs
from profdb.db.versions import FORMAT_VERSION, OLDEST_CLIENT
from profdb.db.views import VIEWS

REVISIONS = "profdb:migrations"


def upgrade(backend: Backend, connection: sa.Connection, *, migrate: bool, at_once: bool = False) -> None:
    """Run inside `Backend.migrating`. The views are made again even without a migration, so they need no format.

    `at_once` makes an empty database's tables as they are now, which spares loading Alembic.
    """
    columns = {name: backend.view_columns(connection, name) for name in VIEWS}
    # Views never lose a column, so these are a user's own, or a later profdb's of the same format.
    wider = [name for name, view in VIEWS.items() if not set(columns[name]) <= set(view.table.c.keys())]
    if migrate and wider:
        raise DatabaseError(f"The upgrade needs the name of your view {wider[0]}. Rename it, and upgrade again.")
    backend.lock_all(connection)
    if migrate:
        for name in VIEWS:
            backend.detach_view(connection, name)
        if at_once:
            _create_tables(connection)
        else:
            _run_revisions(backend, connection)
    backend.add_partitions(connection, (table.name for table in events.EVENT_TABLES))
    for name, view in VIEWS.items():
        if name not in wider:
            backend.create_view(connection, name, view.select(backend, first=columns[name]))
    connection.execute(runs.store_format.update().values(views=_digest(backend)))


def lacks_views(connection: sa.Connection) -> bool:
    return not set(sa.inspect(connection).get_view_names()).issuperset(VIEWS)


def views_are_current(backend: Backend, connection: sa.Connection) -> bool:
    stored = connection.execute(sa.select(runs.store_format.c.views)).scalar_one()
    return stored == _digest(backend) and not lacks_views(connection)


def _digest(backend: Backend) -> str:
    return hashlib.sha256(repr([(name, view.select(backend)) for name, view in VIEWS.items()]).encode()).hexdigest()


def _create_tables(connection: sa.Connection) -> None:
    revision = sa.Column("version_num", sa.String(32), nullable=False)
    stamps = sa.Table(
        "alembic_version", sa.MetaData(), revision, sa.PrimaryKeyConstraint(revision, name="alembic_version_pkc")
    )
    metadata.create_all(connection, checkfirst=False)
    stamps.create(connection)
    connection.execute(stamps.insert().values(version_num=f"{FORMAT_VERSION:04}"))
    connection.execute(runs.store_format.insert().values(version=FORMAT_VERSION, oldest_client=OLDEST_CLIENT))


def _run_revisions(backend: Backend, connection: sa.Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", REVISIONS)
    config.attributes.update(connection=connection, backend=backend)
    command.upgrade(config, "head")
    # SQLite's batch alter copies a table without the indexes that it cannot reflect.
    for index in events.slice_.indexes:
        connection.execute(sa.schema.CreateIndex(index, if_not_exists=True))
