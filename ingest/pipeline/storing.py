"""Stores one source in one transaction, in place of its earlier version and of coarser sources of its fact."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from profdb.db import loading, locking
from profdb.db.names import storable
from profdb.db.settling import LOADED
from profdb.db.tables import runs
from profdb.db.versions import ROLLUP_VERSION
from profdb.ingest.pipeline.deciding import Decision, Stored, decide, may_share_rank, tells_the_same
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
        row = _describe(ledger, source, fingerprint, staged)
        ledger.hold(connection)
        ledger.store.backend.lock(connection, f"{row['run_id']} {row['rank']} {source.fact or source.path}")
        decision = decide(row, _stored(connection, source, row, forms), ledger.options)
        if decision.skip_reason:
            staged = Staged(reason=decision.skip_reason)
            row |= {"status": "skipped", "reason": decision.skip_reason, **_NOT_LOADED}
        if decision.action == "keep":
            return _keep(connection, decision.earlier_versions[0], source, staged)
        if decision.action == "unchanged":
            return (
                _report(row, "unchanged") if row["status"] in LOADED else _report(row, row["status"], staged.problems)
            )
        _clear_away(ledger, connection, decision, source)
        _write(ledger, connection, row, reserved, staged)
        replaces = any(old.status in LOADED for old in decision.earlier_versions)
        action = row["status"] if row["status"] not in LOADED else "replaced" if replaces else "loaded"
        return _report(row, action, staged.problems)


def _stored(connection: sa.Connection, source: Source, row: dict[str, Any], forms: Sequence[Source]) -> Stored:
    names = [name for name in ("path", "origin", "fingerprint", "fact") if row[name] is not None]
    alike = (_SOURCE.run_id == row["run_id"], sa.or_(*(_SOURCE[name] == row[name] for name in names)))
    # Another rank's source is only replaced if it is this very file. The others may be being rebuilt.
    may_change = sa.or_(_SOURCE.rank.is_not_distinct_from(row["rank"]), _SOURCE.origin == row["origin"])
    locking.own_sources(connection, connection.execute(sa.select(_SOURCE.id).where(*alike, may_change)).scalars())
    sources = connection.execute(sa.select(runs.source).where(*alike).order_by(_SOURCE.id)).all()
    same_file = [old for old in sources if old.path == row["path"] or old.origin == row["origin"]]
    of_other_hosts = [old for old in same_file if old.host != row["host"] and may_share_rank(old, row)]
    files = {(form.origin, form.size, form.file.head_hash) for form in forms}
    ranks = {old.rank for old in same_file if old.host == row["host"] and old.rank != row["rank"]}
    return Stored(
        sources,
        grown=frozenset(old.id for old in of_other_hosts if has_grown(source.file, old)),
        other_forms=frozenset(old.id for old in sources if (old.origin, old.size_bytes, old.head_hash) in files),
        contested_ranks=frozenset(rank for rank in ranks if _other_host(connection, row, rank)),
    )


def _keep(connection: sa.Connection, old: StoredSource, source: Source, staged: Staged) -> SourceReport:
    cause = staged.reason if staged.status == "failed" else f"{source.path}: {staged.reason}."
    problem = Problem("replacement_failed", "error", 1, storable(f"{cause} Its earlier rows were kept."))
    earlier = sa.and_(runs.problem.c.source_id == old.id, runs.problem.c.code == problem.code)
    connection.execute(runs.problem.delete().where(earlier))
    connection.execute(runs.problem.insert().values(source_id=old.id, **asdict(problem)))
    return SourceReport(old.path, old.format, old.rank, "failed", 0, problem.message, (problem,))


def _clear_away(ledger: Ledger, connection: sa.Connection, decision: Decision, source: Source) -> None:
    loading.delete_sources(ledger.store, connection, [old.id for old in decision.earlier_versions + decision.coarser])
    for old in decision.coarser:
        skipped = {"status": "skipped", "reason": tells_the_same(source.path), **_NOT_LOADED}
        connection.execute(runs.source.insert().values(old._asdict() | skipped))


def _write(
    ledger: Ledger, connection: sa.Connection, row: dict[str, Any], reserved_id: int | None, staged: Staged
) -> None:
    """It completes the `row` with what the roll-up found."""
    store = ledger.store
    source_id = loading.insert(connection, runs.source, row | {"id": reserved_id})
    store.backend.hold_room(connection, source_id)
    if staged.output is not None:
        loading.load(store, connection, source_id, staged.output, events=row["has_events"])
        # Only now is it certain that the roll-up has finished.
        row |= extent(staged.facts)
        connection.execute(runs.source.update().where(_SOURCE.id == source_id).values(row))
        if other := _other_host(connection, row, row["rank"]):
            message = (
                f"{row['path']}: {row['host']} and {other} both claim rank {row['rank']}, and both are kept. "
                "If they are different ranks, ingest one host's files again with --rank-offset."
            )
            staged.problems.append(Problem("rank_conflict", "warning", 1, message))
    problems = [asdict(problem) | {"message": storable(problem.message)} for problem in staged.problems]
    loading.load(store, connection, source_id, [("problem", problems)])
    ledger.changed = True


def _other_host(connection: sa.Connection, row: dict[str, Any], rank: int | None) -> str | None:
    """Another host than the row's that has loaded this rank."""
    claims = (_SOURCE.run_id == row["run_id"], _SOURCE.rank == rank, _SOURCE.status.in_(LOADED))
    query = sa.select(sa.func.min(_SOURCE.host)).where(*claims, _SOURCE.host != row["host"])
    return None if rank is None else connection.execute(query).scalar()


def _report(row: dict[str, Any], action: str, problems: Sequence[Problem] = ()) -> SourceReport:
    return SourceReport(
        row["path"], row["format"], row["rank"], action, row["slices"], row["reason"] or "", tuple(problems)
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
        "trains": facts.trains,
        "replays_graphs": facts.replays_graphs,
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
        "host_is_named": bool(facts.host or source.host or ledger.options.host),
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
