"""The slices of a few steps of one source, each with the operator and the module that it works for."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import sqlalchemy as sa

from profdb.db.errors import NotFoundError
from profdb.db.tables import events, rollups, runs
from profdb.ingest.reader.kinds import DEVICE_ROLES, kind_of
from profdb.queries.rows import parsed
from profdb.queries.scope import OP, OP_KEY, Clause, Row, Scope, by_id

MOST_STEPS = 10
_SLICE, _SITE = events.slice_.c, events.site.c
_BACKWARD = re.compile(r"^autograd::engine::evaluate_function: |Backward\d*$")
_STREAM_WAIT = "Stream Wait Event"
_MODULE = "nn.Module: "


@dataclass(slots=True, eq=False)
class Slice:
    start: int
    end: int
    name: str
    key: str
    is_mark: bool
    kind: str
    role: str | None
    on_device: bool
    track: int
    thread: str
    """Ascend files a thread's runtime calls on another track than its operators."""
    step: int | None
    correlation: int | None
    parent: "Slice | None" = None
    """For device work, what launched it."""
    owner: "Slice | None" = None
    """The parent; for a backward operator, the forward one."""
    operator: str | None = None
    module: str | None = None


class Wait(NamedTuple):
    """The device's record of a wait for an event."""

    correlation: int
    track: int | None
    """The waiting stream; None if the host waits."""
    awaited_track: int
    awaited_correlation: int


@dataclass(frozen=True)
class Stretch:
    source: Row
    steps: list[Row]
    """Consecutive ones. Empty for a capture without steps."""
    counted: list[int]
    """The numbers of those that are asked about."""
    slices: list[Slice]
    """In order of start."""
    waits: list[Wait]
    is_cut: bool
    begins_with_work: bool
    """The capture lacks earlier work, so its first step counts from the first work that it has."""


def load(scope: Scope, most_slices: int, *, refuses_more: bool) -> Stretch:
    split = rollups.step_breakdown
    rows = scope.all(split, scope.counted(split), split.c.split_ns.is_not(None))
    sources = {source["id"]: source for source in scope.sources()}
    if not rows:
        raise NotFoundError(
            f"{scope.run.name} has no timeline of device work or operators. Ingest the profiler's trace."
        )
    best = max(
        rows,
        key=lambda row: (
            row["split_devices"] > 0,
            row["step"] is not None,
            -row["rank"],
            sources[row["source_id"]]["slices"],
        ),
    )
    source = sources[best["source_id"]]
    if not source["has_events"]:
        raise NotFoundError(
            f"{scope.run.name} has only roll-ups: its events were pruned, or never loaded. Ingest it again."
        )
    timed = (rollups.step.c.start_ns.is_not(None), rollups.step.c.dur_ns.is_not(None))
    steps = scope.all(rollups.step, rollups.step.c.source_id == source["id"], *timed)
    if not steps and best["step"] is not None:
        # Ascend's step trace is a source of its own.
        beside = replace(scope, rank=source["rank"]).all(rollups.step, *timed)
        steps = [row for row in beside if row["source_id"] == beside[0]["source_id"]]
    if refuses_more and source["slices"] > most_slices * max(1, len(steps)):
        raise NotFoundError(f"A step of {scope.run.name} has too many slices for a quick replay.")
    wanted = {row["step"] for row in rows if row["source_id"] == source["id"]}
    places = [place for place, step in enumerate(steps) if step["step"] in wanted]
    if places:
        # The steps before carry the queue that the first one finds.
        fit = most_slices * len(steps) // max(1, source["slices"])
        first = max(0, places[0] - (2 if fit > 3 else 1))
        room = max(1, fit - (places[0] - first) - 1)
        places = [place for place in places[:MOST_STEPS] if place < places[0] + room]
        # A step's last work may run beside the next step and hold nothing up. Only that next step can show it.
        followed = [place for place in places if steps[place + 1 :] and steps[place + 1]["status"] == "ok"]
        places, last = followed or places, followed[-1] + 1 if followed else places[-1]
        counted, steps = [steps[place]["step"] for place in places], steps[first : last + 1]
    else:
        counted, steps = [], []
    where = _within(scope, source, steps)
    slices, is_cut = _slices(scope, source, where, None if steps else most_slices)
    problem = runs.problem.c
    lacks_work = bool(
        scope.all(runs.problem, problem.source_id == source["id"], problem.code == "earlier_work_missing")
    )
    return Stretch(source, steps, counted, slices, _waits(scope, source, where), is_cut, lacks_work)


def _within(scope: Scope, source: Row, steps: list[Row]) -> Clause:
    """The steps' host work, and the device work that they launched, however late that ran."""
    own: Clause = _SLICE.source_id == source["id"]
    if not steps:
        return own
    step = rollups.step.c
    behind = sa.select(sa.func.sum(step.time_ns - step.dur_ns)).where(
        step.source_id == source["id"], step.step <= steps[-1]["step"]
    )
    end = max(row["start_ns"] + row["dur_ns"] for row in steps)
    longest = max(row["time_ns"] or 0 for row in steps)
    reach = end + max(0, int(scope.connection.execute(behind).scalar() or 0)) + max(10 * longest, 10**9)
    is_ours = sa.or_(_SLICE.start_ns < end, _SLICE.step.is_(None), _SLICE.step <= steps[-1]["step"])
    return sa.and_(own, _SLICE.start_ns.between(steps[0]["start_ns"], min(reach, 2**63 - 1)), is_ours)


def _slices(scope: Scope, source: Row, where: Clause, most: int | None) -> tuple[list[Slice], bool]:
    described = sa.select(
        _SITE.id, OP.name, OP_KEY, OP.kind, OP.role, _SITE.track_id, events.track.c.tid, _SITE.marks_step
    )
    described = described.join_from(events.site, events.op, by_id(events.op, _SITE.op_id))
    described = described.join(events.track, by_id(events.track, _SITE.track_id))
    sites = {}
    for number, name, key, kind, role, track, thread, marks in scope.connection.execute(
        described.where(_SITE.source_id == source["id"])
    ):
        on_device = role in DEVICE_ROLES and kind_of(kind).call not in ("operator", "annotation")
        if on_device or kind_of(kind).call or kind == "tf_op":
            call = None if marks else kind_of(kind).call or ("operator" if kind == "tf_op" else None)
            sites[number] = ((name, key, marks, kind, role, on_device, track, thread), key, call)
    columns = _SLICE["seq", "parent_seq", "site_id", "start_ns", "dur_ns", "step", "correlation", "sequence_number"]
    query = sa.select(*columns).where(where, _SLICE.dur_ns.is_not(None)).order_by(_SLICE.start_ns, _SLICE.seq)
    rows = scope.connection.execute(query.limit(most)).all()

    found: dict[int, Slice] = {}
    forward: dict[int, Slice] = {}
    for seq, parent_seq, site_id, start, dur, step, correlation, sequence in rows:
        if site_id not in sites:
            continue
        plain, key, call = sites[site_id]
        this = found[seq] = Slice(start, start + dur, *plain, step, correlation, parent := found.get(parent_seq))
        this.owner = parent
        if sequence is not None and sequence >= 0:
            if not _BACKWARD.search(key):
                forward[sequence] = this
            elif not (parent and parent.owner is not parent.parent):
                this.owner = forward.get(sequence, parent)
        if owner := this.owner:
            this.operator, this.module = owner.operator, owner.module
            if owner is not parent and owner.operator:
                this.operator = f"{owner.operator} (backward)"
        if this.name.startswith(_MODULE):
            this.module, this.operator = "/".join(filter(None, (this.module, this.name.removeprefix(_MODULE)))), None
        elif call == "operator" and not (
            this.operator or this.role == "input" or key.startswith(("## ", "Optimizer."))
        ):
            this.operator = key
    # Device work may be stamped before its launch.
    for seq, parent_seq, *_ in rows:
        if (late := found.get(seq)) and not late.parent and (launch := found.get(parent_seq)):
            late.parent, late.owner, late.operator, late.module = launch, launch, launch.operator, launch.module
    return list(found.values()), len(rows) == most


def _waits(scope: Scope, source: Row, where: Clause) -> list[Wait]:
    sites = sa.select(_SITE.id, _SITE.track_id, OP.name).join_from(
        events.site, events.op, by_id(events.op, _SITE.op_id)
    )
    sites = sites.where(
        _SITE.source_id == source["id"], OP.kind == "cuda_sync", OP.name.in_((_STREAM_WAIT, "Event Sync"))
    )
    if not (waiting := {row.id: row for row in scope.connection.execute(sites)}):
        return []
    tracks = {
        row["id"]: (row["pid"], row["tid"]) for row in scope.all(events.track, events.track.c.source_id == source["id"])
    }
    numbers = {place: number for number, place in tracks.items()}
    arguments = sa.and_(events.arg_set.c.source_id == _SLICE.source_id, events.arg_set.c.seq == _SLICE.arg_set)
    query = sa.select(_SLICE.site_id, _SLICE.correlation, sa.cast(events.arg_set.c.args, sa.Text)).join_from(
        events.slice_, events.arg_set, arguments
    )
    found = []
    for site_id, correlation, text in scope.connection.execute(query.where(where, _SLICE.site_id.in_(waiting))):
        site, args = waiting[site_id], parsed(text)
        awaited = numbers.get((tracks[site.track_id][0], str(args.get("wait_on_stream"))))
        recorded = args.get("wait_on_cuda_event_record_corr_id")
        if awaited is not None and correlation is not None and isinstance(recorded, int) and recorded >= 0:
            found.append(Wait(correlation, site.track_id if site.name == _STREAM_WAIT else None, awaited, recorded))
    return found
