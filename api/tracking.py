"""The methods of `Database` that look across runs. Each imports its query late, which an ingest is spared."""

from collections.abc import Mapping
from datetime import datetime

import profdb
from profdb.queries import runs
from profdb.session import PathLike, Session


class Tracking(Session):
    def compare(self, base: str, new: str, *, phase: str | None = None) -> "profdb.Comparison":
        """The change in step time, split into the parts that explain it. `phase` is one of `v_step`."""
        from profdb.queries.trends import comparison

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
    ) -> "profdb.History":
        """A metric, by default the step time, an operator or a module over a workload's runs, with its changes."""
        from profdb.queries.trends import history

        chosen = runs.RunFilter(workload, labels, since, until)
        with self._store.reading() as connection:
            return history.history(connection, chosen, metric, operator, kind, module)

    def check(
        self,
        run: str,
        *,
        baseline: str | None = None,
        thresholds: "profdb.Thresholds | PathLike | None" = None,
        labels: Mapping[str, str] | None = None,
    ) -> "profdb.Check":
        """Judge a run against a named one, or its workload's recent like runs with these labels.

        `thresholds` may be a TOML file.
        """
        from profdb.queries.trends import gate
        from profdb.queries.trends.thresholds import Thresholds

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
    ) -> "list[profdb.Pruned]":
        """Drop the events of old runs that are not pinned, and keep their roll-ups."""
        from profdb.queries.trends import pruning

        return pruning.prune(self._store, older_than, keep_last, workload, dry_run=dry_run)
