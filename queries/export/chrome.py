"""Writes a run as Chrome trace JSON, for Perfetto. Keys named `profdb` let an ingest of it give the same slices."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import msgspec
import sqlalchemy as sa

from profdb.db.errors import UsageError
from profdb.db.tables import events, rollups
from profdb.db.views import VIEWS
from profdb.queries.export import Exported, Selection, chosen_sources, clauses, stream
from profdb.queries.rows import parsed
from profdb.queries.scope import (
    SOURCE,
    Row,
    Scope,
    grouped,
)

_ARGUMENTS = {
    "correlation": "correlation",
    "external_id": "External id",
    "event_index": "Ev Idx",
    "sequence_number": "Sequence number",
    "python_id": "Python id",
    "python_parent_id": "Python parent id",
}
_VIEWS = {"slices": "v_slice_args", "instants": "v_instant", "flow points": "v_flow", "counter samples": "v_counter"}
_SOURCE_FACTS = ("id", "rank", "host", "device", "device_model", "world_size")
_encode = msgspec.json.Encoder().encode


def _microseconds(ns: int) -> msgspec.Raw:
    return msgspec.Raw(b"%s%d.%03d" % (b"-" * (ns < 0), *divmod(abs(ns), 1000)))


def write_chrome(scope: Scope, selection: Selection, file: IO[bytes], max_bytes: int | None) -> Exported:
    """Under a size limit each source gets an equal share, and keeps its earliest slices."""
    sources = chosen_sources(scope, selection)
    covered, own = rollups.step_breakdown.c, rollups.step.c
    columns = (*covered["source_id", "step", "status", "dur_ns", "phase"], own.start_ns, own.origin)
    query = scope.select(rollups.step_breakdown, *columns).where(covered.step.is_not(None))
    query = query.outerjoin(rollups.step, (own.source_id == covered.source_id) & (own.step == covered.step))
    steps = scope.rows(query.order_by(covered.source_id, covered.seq))
    steps_of = grouped((row for row in steps if not selection.steps or row["step"] in selection.steps), "source_id")
    tracked = set(scope.values(scope.select(events.site, SOURCE.id).distinct()))
    sources = [source for source in sources if source["id"] in tracked]
    # Viewers hold times in doubles, which lose the nanoseconds of an epoch time.
    base_ns = max(0, min((s["start_ns"] for s in sources if s["start_ns"] is not None), default=0))
    listed = [
        {name: source[name] for name in _SOURCE_FACTS} | {"steps": steps_of.get(source["id"], [])} for source in sources
    ]
    header = _encode({"profdb": {"sources": listed}, "baseTimeNanoseconds": base_ns, "displayTimeUnit": "ns"})
    opening, closing = header[:-1] + b',"traceEvents":[', b"\n]}\n"
    result = Exported(size_bytes=len(opening) + len(closing))
    if max_bytes is not None and max_bytes < result.size_bytes:
        raise UsageError(f"Even without events the file takes {result.size_bytes} bytes, which is over the limit.")

    file.write(opening)
    separator, process_ids = b"\n", dict[tuple[int, str], int]()
    for place, source in enumerate(sources):
        share = (
            None if max_bytes is None else result.size_bytes + (max_bytes - result.size_bytes) // (len(sources) - place)
        )
        writer = _SourceWriter(source, base_ns, process_ids)
        window = _window(scope, source, selection)
        for what, view in _VIEWS.items():
            written, wanted = 0, selection if what == "slices" else window
            if wanted is None:
                continue
            for row in stream(scope.connection, view, source["id"], wanted):
                text = separator + b",\n".join(map(_encode, writer.events(view, row)))
                if share is not None and result.size_bytes + len(text) > share:
                    table = VIEWS[view].table
                    count = sa.select(sa.func.count()).select_from(table).where(*clauses(table, source["id"], wanted))
                    result.left_out[what] = (
                        result.left_out.get(what, 0) + scope.connection.execute(count).scalar_one() - written
                    )
                    writer.forget_tracks()
                    break
                file.write(text)
                separator, written, result.size_bytes = b",\n", written + 1, result.size_bytes + len(text)
            result.rows[what] = result.rows.get(what, 0) + written
    file.write(closing)
    return result


def _window(scope: Scope, source: Row, selection: Selection) -> Selection | None:
    """Instants, flows and counters have no step, so they go by the time that the chosen steps' slices span."""
    if not selection.steps:
        return selection
    table = VIEWS["v_slice"].table
    extent = sa.select(
        sa.func.min(table.c.start_ns), sa.func.max(table.c.start_ns + sa.func.coalesce(table.c.dur_ns, 0))
    )
    first, last = scope.connection.execute(extent.where(*clauses(table, source["id"], selection))).one()
    return None if first is None else replace(selection, start_ns=first, end_ns=last)


class _SourceWriter:
    def __init__(self, source: Row, base_ns: int, process_ids: dict[tuple[int, str], int]) -> None:
        self._source = source
        self._base_ns = base_ns
        self._process_ids = process_ids
        self._thread_ids: dict[tuple[str, str], int] = {}
        self._named: set[tuple[str, str]] = set()

    def forget_tracks(self) -> None:
        """The last event was not written, and its track's names may have gone with it."""
        self._named.clear()

    def events(self, view: str, row: Row) -> Iterator[dict[str, Any]]:
        """The row's event, after the names of its track if that is new."""
        ours, track = {"source": self._source["id"]}, (row["pid"], row["tid"])
        pid = self._process_ids.setdefault((self._source["id"], row["pid"]), len(self._process_ids) + 1)
        place = {"pid": pid, "tid": self._thread_ids.setdefault(track, len(self._thread_ids) + 1)}
        if track not in self._named:
            self._named.add(track)
            names = {"process_name": {"name": row["process"]}, "thread_name": {"name": row["thread"]}}
            for name, args in (names | {"process_labels": {"labels": f"rank {self._source['rank']}"}}).items():
                yield {"ph": "M", "name": name, **place, "args": args, "profdb": ours}
        args = (parsed(row.get("args")) or {}) | {
            key: row[c] for c, key in _ARGUMENTS.items() if row.get(c) is not None
        }
        event = {
            "name": row["name"],
            **place,
            "ts": _microseconds(row["ts_ns" if "ts_ns" in row else "start_ns"] - self._base_ns),
        }
        event |= {} if row.get("category") is None else {"cat": row["category"]}
        if view == "v_slice_args":
            event |= {"ph": "B"} if row["dur_ns"] is None else {"ph": "X", "dur": _microseconds(row["dur_ns"])}
            ours |= {name: row[name] for name in ("kind", "role", "device", "op_type", "step") if row[name] is not None}
        elif view == "v_flow":
            event |= {"ph": row["phase"], "id": row["flow_id"], "bp": "e"}
        elif view == "v_counter":
            event, args = event | {"ph": "C"}, {"value": row["value"]}
        else:
            event |= {"ph": "i", "s": "t"}
        yield event | ({"args": args} if args else {}) | {"profdb": ours}
