"""The names that `import profdb` offers."""

from profdb.database import Database, connect
from profdb.db.copying import Copied
from profdb.db.errors import (
    ConditionError,
    DatabaseError,
    DeviceIdError,
    FilterConditionError,
    GroupConditionError,
    InputError,
    NoDatabaseError,
    NotFoundError,
    ProfdbError,
    QueryError,
    RunNotFoundError,
    SchemaVersionError,
    SortConditionError,
    TableError,
    UsageError,
)
from profdb.ingest.pipeline.rebuilding import Rebuilt
from profdb.ingest.pipeline.report import IngestReport, SourceReport
from profdb.ingest.reader.problems import Problem
from profdb.ingesting import IngestOptions, RunOptions
from profdb.queries.analyses.aicore import AicoreReport
from profdb.queries.analyses.breakdown import Breakdown
from profdb.queries.analyses.cluster import Cluster
from profdb.queries.analyses.findings import Finding
from profdb.queries.analyses.ipu import Ipu
from profdb.queries.analyses.memory import Memory
from profdb.queries.analyses.queues import Queues
from profdb.queries.analyses.steps import Steps
from profdb.queries.analyses.tensors import Tensors
from profdb.queries.analyses.window import Window
from profdb.queries.analyses.work import Flops, TimelineSummary
from profdb.queries.export import Exported
from profdb.queries.rows import Rows
from profdb.queries.runs import Run
from profdb.queries.summary import Summary
from profdb.queries.trends.comparison import Change, Comparison
from profdb.queries.trends.gate import Check, MetricLimit, Thresholds
from profdb.queries.trends.history import History
from profdb.queries.trends.pruning import Pruned
from profdb.simulator import Instruction

__all__ = [
    "AicoreReport",
    "Breakdown",
    "Change",
    "Check",
    "Cluster",
    "Comparison",
    "ConditionError",
    "Copied",
    "Database",
    "DatabaseError",
    "DeviceIdError",
    "Exported",
    "FilterConditionError",
    "Finding",
    "Flops",
    "GroupConditionError",
    "History",
    "IngestOptions",
    "IngestReport",
    "InputError",
    "Instruction",
    "Ipu",
    "Memory",
    "MetricLimit",
    "NoDatabaseError",
    "NotFoundError",
    "Problem",
    "ProfdbError",
    "Pruned",
    "QueryError",
    "Queues",
    "Rebuilt",
    "Rows",
    "Run",
    "RunNotFoundError",
    "RunOptions",
    "SchemaVersionError",
    "SortConditionError",
    "SourceReport",
    "Steps",
    "Summary",
    "TableError",
    "Tensors",
    "Thresholds",
    "TimelineSummary",
    "UsageError",
    "Window",
    "connect",
]
