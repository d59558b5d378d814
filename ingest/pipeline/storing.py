"""Stores one source in one transaction, in place of its earlier version and of coarser tellings of its fact."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from profdb.db import loading
from profdb.db.names import storable
from profdb.db.settling import LOADED
from profdb.db.tables import runs
from profdb.db.versions import ROLLUP_VERSION
from profdb.ingest.pipeline.fingerprints import Fingerprint, StoredSource, has_grown
from profdb.ingest.pipeline.jobs import seen_in
from profdb.ingest.pipeline.ledger import Ledger
from profdb.ingest.pipeline.report import SourceReport
from profdb.ingest.pipeline.staged import Staged
from profdb.ingest.reader.options import Options
from profdb.ingest.reader.problems import Problem
from profdb.ingest.reader.recording import Facts
from profdb.ingest.reader.source import Source

_EPOCH_FROM_NS = 10**18
_SOURCE = runs.source.c
_NOT_LOADED = {"slices": 0, "counted_steps": 0, "has_events": False} | dict.fromkeys(
    ("clock", "start_ns", "end_ns", "world_size")
)


def rank_of(source: Source, staged: Staged, options: Options) -> int | None:
    if not source.ranked:
        return None
    device = staged.facts.device or source.device or ""
    by_device = int(device) if device.isascii() and device.isdigit() and len(device) < 10 else None
    told = (options.rank, staged.facts.rank, source.rank, source.rank_in_path, by_device)
    rank = next((rank for rank in told if rank is not None), 0 if staged.output is not None else None)
    return None if rank is None else rank + options.rank_offset


def store_source(
    ledger: Ledger, source: Source, fingerprint: Fingerprint, forms: Sequence[Source], staged: Staged
) -> SourceReport:
    """`forms` are the sources of this ingest that tell the same fact."""
    ledger.open()
    with ledger.store.writing() as connection:
        reserved = ledger.store.backend.reserve_source_id(connection)
    with ledger.store.writing() as connection:
        return _Transaction(ledger, connection, source, fingerprint, staged).run(reserved, forms)


class _Transaction:
    def __init__(
        self, ledger: Ledger, connection: sa.Connection, source: Source, fingerprint: Fingerprint, staged: Staged
    ) -> None:
        self._ledger = ledger
        self._connection = connection
        self._source = source
        self._staged = staged
        self._row = _describe(ledger, source, fingerprint, staged)

    def run(self, reserved_id: int | None, forms: Sequence[Source]) -> SourceReport:
        source, row, store = self._source, self._row, self._ledger.store
        self._ledger.hold(self._connection)
        store.backend.lock(self._connection, f"{row['run_id']} {row['rank']} {source.fact or source.path}")
        related = self._related()
        versions = [stored for stored in related if self._is_version(stored)]
        loaded = [stored for stored in related if stored.status in LOADED and stored.rank == row["rank"]]
        # One form of a capture may name its host while another does not.
        beside = {(form.origin, form.size, form.file.head_hash) for form in forms}
        of_host = [s for s in loaded if s.host == row["host"] or (s.origin, s.size_bytes, s.head_hash) in beside]
        rivals = [s for s in of_host if s not in versions and s.fact and s.fact == source.fact]
        twins = [stored for stored in loaded if stored.fingerprint == row["fingerprint"]]
        if self._ledger.options.force:
            twins = [stored for stored in twins if stored not in versions]
        if row["has_events"] and (self._ledger.options.restores or self._ledger.options.force):
            pruned = [stored for stored in twins if stored.slices and not stored.has_events]
            versions += [stored for stored in pruned if stored not in versions]
            twins, rivals = ([stored for stored in found if stored not in pruned] for found in (twins, rivals))
        if row["status"] in LOADED:
            if any(stored.path == source.path or stored.origin == row["origin"] for stored in twins):
                return self._report("unchanged")
            if twins:
                self._skip(f"it is a copy of {twins[0].path}")
            elif better := [stored for stored in rivals if stored.coarseness < source.coarseness]:
                self._skip(f"{better[0].path} tells the same, at least as exactly")
        kept = [stored for stored in versions if stored.status in LOADED]
        if row["status"] not in LOADED:
            if kept and (row["status"] == "failed" or not (rivals or twins)):
                return self._keep(kept[0])
            if any(
                all(getattr(s, name) == row[name] for name in ("fingerprint", "status", "reason")) for s in versions
            ):
                return self._report(row["status"])

        loading.delete_sources(store, self._connection, [stored.id for stored in versions])
        if row["status"] in LOADED:
            for rival in rivals:
                self._demote(rival)
        source_id = loading.insert(self._connection, runs.source, row | {"id": reserved_id})
        store.backend.hold_room(self._connection, source_id)
        if self._staged.output is not None:
            loading.load(store, self._connection, source_id, self._staged.output, events=row["has_events"])
            # Only now is it certain that the roll-up has finished.
            row |= extent(self._staged.facts)
            self._connection.execute(runs.source.update().where(_SOURCE.id == source_id).values(row))
            self._note_rank_conflict()
        problems = [asdict(problem) | {"message": storable(problem.message)} for problem in self._staged.problems]
        loading.load(store, self._connection, source_id, [("problem", problems)])
        self._ledger.changed = True
        return self._report(row["status"] if row["status"] not in LOADED else "replaced" if kept else "loaded")

    def _related(self) -> list[StoredSource]:
        names = [name for name in ("path", "origin", "fingerprint", "fact") if self._row[name] is not None]
        alike = sa.or_(*(_SOURCE[name] == self._row[name] for name in names))
        query = sa.select(runs.source).where(_SOURCE.run_id == self._row["run_id"], alike).order_by(_SOURCE.id)
        return list(self._connection.execute(query))

    def _is_version(self, stored: StoredSource) -> bool:
        """Whether a stored source is an earlier state of this one."""
        row = self._row
        if stored.path != row["path"] and stored.origin != row["origin"]:
            return False
        # A file that cannot be read does not tell its rank or its host.
        unread = "failed" in (row["status"], stored.status) and stored.origin == row["origin"]
        if unread and None in (stored.rank, row["rank"]):
            return True
        if stored.rank == row["rank"] or None in (stored.rank, row["rank"]):
            # Hosts often share a file system, and another may have met this file while it was being written.
            return bool(stored.host == row["host"] or has_grown(self._source.file, stored))
        # Under another rank it is another source, unless it was cut before its rank or --rank-offset now mends it.
        same_file = (stored.host, stored.origin) == (row["host"], row["origin"]) and self._ledger.options.rank is None
        return bool(same_file and (stored.status != "ok" or self._other_host(stored.rank)))

    def _skip(self, reason: str) -> None:
        self._staged = Staged(reason=reason)
        self._row |= {"status": "skipped", "reason": reason, **_NOT_LOADED}

    def _keep(self, old: StoredSource) -> SourceReport:
        staged = self._staged
        cause = staged.reason if staged.status == "failed" else f"{self._source.path}: {staged.reason}."
        problem = Problem("replacement_failed", "error", 1, storable(f"{cause} Its earlier rows were kept."))
        earlier = sa.and_(runs.problem.c.source_id == old.id, runs.problem.c.code == problem.code)
        self._connection.execute(runs.problem.delete().where(earlier))
        self._connection.execute(runs.problem.insert().values(source_id=old.id, **asdict(problem)))
        return SourceReport(old.path, old.format, old.rank, "failed", 0, problem.message, (problem,))

    def _demote(self, rival: StoredSource) -> None:
        loading.delete_sources(self._ledger.store, self._connection, [rival.id])
        skipped = {
            "status": "skipped",
            "reason": f"{self._source.path} tells the same, at least as exactly",
            **_NOT_LOADED,
        }
        self._connection.execute(runs.source.insert().values(rival._asdict() | skipped))

    def _other_host(self, rank: int | None) -> str | None:
        row = self._row
        claims = (_SOURCE.run_id == row["run_id"], _SOURCE.rank == rank, _SOURCE.status.in_(LOADED))
        query = sa.select(sa.func.min(_SOURCE.host)).where(*claims, _SOURCE.host != row["host"])
        return None if rank is None else self._connection.execute(query).scalar()

    def _note_rank_conflict(self) -> None:
        row = self._row
        if other := self._other_host(row["rank"]):
            message = (
                f"{row['path']}: {row['host']} and {other} both claim rank {row['rank']}, and both are kept. "
                "If they are different ranks, ingest one host's files again with --rank-offset."
            )
            self._staged.problems.append(Problem("rank_conflict", "warning", 1, message))

    def _report(self, action: str) -> SourceReport:
        row, problems = self._row, () if action == "unchanged" else tuple(self._staged.problems)
        return SourceReport(
            row["path"], row["format"], row["rank"], action, row["slices"], row["reason"] or "", problems
        )


def extent(facts: Facts) -> dict[str, Any]:
    """The columns of `source` that follow from its slices."""
    on_epoch = facts.start_ns is not None and facts.start_ns >= _EPOCH_FROM_NS
    own_start = facts.start_ns if on_epoch else facts.started_ns
    dated = {"started_at": datetime.fromtimestamp(own_start / 1e9, UTC), "start_in_trace": True} if own_start else {}
    return dated | {
        "clock": None if facts.start_ns is None else "epoch" if on_epoch else "device",
        "start_ns": facts.start_ns,
        "end_ns": facts.end_ns,
        "slices": facts.slices,
        "counted_steps": facts.counted_steps,
        "basis": facts.basis,
        "own_names": facts.own_names,
        "rollup_version": ROLLUP_VERSION,
    }


def _describe(ledger: Ledger, source: Source, fingerprint: Fingerprint, staged: Staged) -> dict[str, Any]:
    facts, seen = staged.facts, seen_in(source)
    row = {
        "run_id": ledger.run_id,
        "path": source.path,
        "rank": rank_of(source, staged, ledger.options),
        "host": (facts.host or source.host or ledger.host)[:255],
        "device": facts.device or source.device,
        "device_model": facts.device_model,
        "world_size": facts.world_size,
        "format": source.format,
        "status": staged.status,
        "reason": staged.reason or None,
        "origin": source.origin,
        "fingerprint": fingerprint.whole,
        "content_hash": fingerprint.content_hash,
        "content_bytes": fingerprint.content_bytes,
        "checksum": fingerprint.checksum,
        "head_hash": fingerprint.head_hash,
        **({f"process_{name}": value for name, value in asdict(seen.process).items()} if seen else {}),
        "modified": source.file.modified,
        "fact": source.fact,
        "coarseness": source.coarseness,
        "size_bytes": source.size,
        "cycle_khz": facts.cycle_khz,
        "has_events": not ledger.options.rollups_only,
        "reader_version": source.version,
        "timed_as_version": facts.timed_as_version or source.version,
        "step_marker": ledger.options.step_marker,
        "owns_steps": staged.owns_steps,
        "shares_steps": staged.shares_steps,
        "started_at": datetime.fromtimestamp(source.file.modified, UTC),
        "start_in_trace": False,
        **extent(facts),
        "ingested_at": datetime.now(UTC),
    }
    row |= _NOT_LOADED if staged.output is None else {}
    return {name: storable(value) if isinstance(value, str) else value for name, value in row.items()}
