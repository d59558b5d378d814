"""The names that `import profdb` offers."""

from profdb.database import Database, connect
from profdb.db.errors import (
    ConditionError,
    DatabaseError,
    DeviceIdError,
    FilterConditionError,
    GroupConditionError,
    InputError,
    NotFoundError,
    ProfdbError,
    QueryError,
    RunNotFoundError,
    SchemaVersionError,
    SortConditionError,
    TableError,
    UsageError,
)
from profdb.ingest.problems import Problem
from profdb.ingest.report import IngestReport, SourceReport
from profdb.queries.rows import Rows
from profdb.queries.runs import Run
from profdb.queries.summary import Summary

__all__ = [
    "ConditionError",
    "Database",
    "DatabaseError",
    "DeviceIdError",
    "FilterConditionError",
    "GroupConditionError",
    "IngestReport",
    "InputError",
    "NotFoundError",
    "Problem",
    "ProfdbError",
    "QueryError",
    "Rows",
    "Run",
    "RunNotFoundError",
    "SchemaVersionError",
    "SortConditionError",
    "SourceReport",
    "Summary",
    "TableError",
    "UsageError",
    "connect",
]
