"""Print a revision that takes an empty database to the current tables: a draft to start a migration from.

Usage: python tools/draft_migration.py [DATABASE]. With a database, the draft holds only what differs from it.
"""

import sys

import sqlalchemy as sa
from alembic.autogenerate import produce_migrations, render_python_code
from alembic.migration import MigrationContext

from profdb.db.tables import metadata
from profdb.db.types import Int64, JsonText, UtcDateTime
from profdb.db.versions import FORMAT_VERSION

TEMPLATE = '''"""Format {version}."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "{version:04}"
down_revision = {previous!r}

INT64 = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
JSON_TEXT = sa.Text().with_variant(JSONB(), "postgresql")


def upgrade() -> None:
{body}
    op.execute("DELETE FROM store_format")
    op.execute("INSERT INTO store_format (version, oldest_client) VALUES ({version}, {version})")
'''


def render_type(kind, item, context):
    if kind != "type":
        return False
    if isinstance(item, UtcDateTime):
        return "sa.DateTime(timezone=True)"
    return "INT64" if item is Int64 else "JSON_TEXT" if item is JsonText else False


def main():
    with sa.create_engine(f"sqlite:///{sys.argv[1]}" if sys.argv[1:] else "sqlite://").connect() as connection:
        operations = produce_migrations(MigrationContext.configure(connection), metadata).upgrade_ops
    lines = render_python_code(operations, render_item=render_type).splitlines()
    body = "\n".join(line for line in lines if "###" not in line)
    previous = f"{FORMAT_VERSION - 1:04}" if FORMAT_VERSION > 1 else None
    print(TEMPLATE.format(version=FORMAT_VERSION, previous=previous, body=body))


if __name__ == "__main__":
    main()
