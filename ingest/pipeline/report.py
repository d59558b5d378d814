"""What an ingest did."""

from dataclasses import dataclass, field

from profdb.ingest.reader.problems import Problem


@dataclass(frozen=True)
class SourceReport:
    path: str
    format: str
    rank: int | None
    action: str
    """`loaded`, `replaced`, `unchanged`, `skipped`, `unsupported`, `failed`, or `found` in a dry run."""
    slices: int = 0
    reason: str = ""
    problems: tuple[Problem, ...] = ()
    run: str | None = None


@dataclass
class IngestReport:
    run: str | None
    """The newest job's. None if nothing was recognised, so that no run was made."""
    sources: list[SourceReport] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """Files that are no profiler output."""
    unreadable: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    """One for each job, the oldest first."""
    notes: list[str] = field(default_factory=list)

    @property
    def failed(self) -> list[SourceReport]:
        return [source for source in self.sources if source.action == "failed"]

    @property
    def ok(self) -> bool:
        """Something was recognised, and every recognised file could be read."""
        lost_a_file = any(problem.code == "unreadable" for source in self.sources for problem in source.problems)
        return self.run is not None and not (self.failed or self.unreadable or lost_a_file)
