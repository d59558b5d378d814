"""The methods of `Database` that take runs out of it. Each imports its writer late."""

from collections.abc import Sequence
from typing import IO

import profdb
from profdb.db.errors import UsageError
from profdb.db.store import Store
from profdb.session import PathLike, Session


class Exporting(Session):
    def export(
        self,
        run: str,
        output: PathLike | IO[bytes],
        *,
        to: str = "chrome",
        ranks: Sequence[int] = (),
        steps: Sequence[int] = (),
        start_ns: int | None = None,
        end_ns: int | None = None,
        max_bytes: int | None = None,
        text: bool = False,
    ) -> "profdb.Exported":
        """Write a `chrome` or `perfetto` trace, `stepstats` (text if asked or so named), `folded` or `parquet`."""
        from profdb.queries.export import Selection
        from profdb.trace_files import write_run

        if to not in ("chrome", "perfetto", "stepstats", "parquet", "folded"):
            raise UsageError(f"Export goes to chrome, perfetto, stepstats, parquet or folded, not {to[:40]!r}.")
        if max_bytes is not None and to != "chrome":
            raise UsageError("Only a Chrome trace can be kept under a size limit.")
        with self._scope(run, events=True) as scope:
            return write_run(scope, Selection(ranks, steps, start_ns, end_ns), output, to, max_bytes, text=text)

    def copy(self, url: PathLike, *, runs: Sequence[str] = ()) -> "list[profdb.Copied]":
        """Copy these runs, or all, into another database, or bring their copies there up to date."""
        from profdb.db.copying import copy_run

        ids = self._run_ids(runs)
        target = Store(url)
        try:
            target.create_if_missing()
            return [copy_run(self._store, target, run_id) for run_id in ids]
        finally:
            target.close()
