"""A source between its reading and its transaction."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from profdb.db.columns import Batch
from profdb.ingest.reader.problems import Problem
from profdb.ingest.reader.recording import Facts


class Output(Protocol):
    def __iter__(self) -> Iterator[Batch]: ...

    def clear(self) -> None: ...


@dataclass
class Staged:
    """A source that has been read and rolled up, and waits on disk for its transaction."""

    facts: Facts = field(default_factory=Facts)
    problems: list[Problem] = field(default_factory=list)
    output: Output | None = None
    """None if there is nothing to load."""
    status: str = "skipped"
    reason: str = ""
    folder: Path | None = None
    owns_steps: bool = True
    shares_steps: bool = False

    @classmethod
    def failure(cls, message: str, facts: Facts | None = None, folder: Path | None = None) -> "Staged":
        facts = Facts(facts.rank, facts.host, facts.device) if facts else Facts()
        return cls(facts, [Problem("unreadable", "error", 1, message)], None, "failed", message, folder)
