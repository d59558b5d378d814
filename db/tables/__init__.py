"""The tables. They are private: programs and dashboards read the views."""

from profdb.db.tables import details, events, rollups, runs
from profdb.db.tables.runs import metadata

__all__ = ["details", "events", "metadata", "rollups", "runs"]
