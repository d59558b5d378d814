"""Column types that behave the same on both databases, and short ways to declare columns."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

Int64 = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A moment in time. SQLite keeps it as text in UTC."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


JsonText = sa.Text().with_variant(JSONB(), "postgresql")


def _declare(type_: Any) -> Any:
    def column(name: str, doc: str = "", *, required: bool = False, **options: Any) -> sa.Column[Any]:
        return sa.Column(name, type_, doc=doc, nullable=not required, **options)

    return column


integer = _declare(Int64)
small_integer = _declare(sa.Integer())
real = _declare(sa.Double())
text = _declare(sa.Text())
boolean = _declare(sa.Boolean())
binary = _declare(sa.LargeBinary())
moment = _declare(UtcDateTime())
json_text = _declare(JsonText)
