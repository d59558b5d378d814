"""The methods of `Database` that look across runs."""

from collections.abc import Mapping
from datetime import datetime

from profdb.queries import runs
from profdb.queries.trends import comparison, gate, history, pruning
from profdb.queries.trends.comparison import Comparison
from profdb.queries.trends.gate import Check
from profdb.queries.trends.history import History
from profdb.queries.trends.pruning import Pruned
from profdb.queries.trends.thresholds import Thresholds
from profdb.session import PathLike, Session


class Tracking(Session):
    def compare(self, base: str, new: str, *, phase: str | None = None) -> Comparison:
        """The change in step time, split into the parts that explain it. `phase` is `prefill` or `decode`."""
        with self._store.reading() as connection:
            return comparison.compare(connection, runs.resolve(connection, base), runs.resolve(connection, new), phase)

    def history(
        self,
        workload: str,
        *,
        metric: str | None = None,
        operator: str | None = None,
        labels: Mapping[str, str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        kind: str | None = None,
        module: str | None = None,
    ) -> History:
        """A metric, by default the step time, an operator or a module over a workload's runs, with its changes."""
        chosen = runs.RunFilter(workload, labels, since, until)
        with self._store.reading() as connection:
            return history.history(connection, chosen, metric, operator, kind, module)

    def check(
        self,
        run: str,
        *,
        baseline: str | None = None,
        thresholds: Thresholds | PathLike | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Check:
        """Judge a run against a named one, or its workload's recent like runs with these labels.

        `thresholds` may be a TOML file.
        """
        limits = (
            Thresholds()
            if thresholds is None
            else thresholds
            if isinstance(thresholds, Thresholds)
            else Thresholds.read(thresholds)
        )
        with self._store.reading() as connection:
            base = None if baseline is None else runs.resolve(connection, baseline)
            return gate.check(connection, runs.resolve(connection, run), base, limits, labels)

    def prune(
        self,
        *,
        older_than: datetime | None = None,
        keep_last: int | None = None,
        workload: str | None = None,
        dry_run: bool = False,
    ) -> list[Pruned]:
        """Drop the events of old runs that are not pinned, and keep their roll-ups."""
        return pruning.prune(self._store, older_than, keep_last, workload, dry_run=dry_run)
