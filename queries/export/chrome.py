"""Writes a run as Chrome trace JSON, for Perfetto. Keys named `profdb` let an ingest of it give the same slices."""

from collections.abc import Iterator
from typing import IO, Any

import msgspec
import sqlalchemy as sa

from profdb.db.errors import UsageError
from profdb.db.views import VIEWS
from profdb.queries.export import Exported, Selection, clauses, stream
from profdb.queries.export.traces import ID_ARGUMENTS, traced_sources, views_of
from profdb.queries.rows import parsed
from profdb.queries.scope import (
    Row,
    Scope,
)

_encode = msgspec.json.Encoder().encode


def _microseconds(ns: int) -> msgspec.Raw:
    return msgspec.Raw(b"%s%d.%03d" % (b"-" * (ns < 0), *divmod(abs(ns), 1000)))


def write_chrome(scope: Scope, selection: Selection, file: IO[bytes], max_bytes: int | None) -> Exported:
    """Under a size limit each source gets an equal share, and keeps its earliest slices."""
    sources, listed = traced_sources(scope, selection)
    # Viewers hold times in doubles, which lose the nanoseconds of an epoch time.
    base_ns = max(0, min((s["start_ns"] for s in sources if s["start_ns"] is not None), default=0))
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
        for what, view, wanted in views_of(scope, source, selection):
            written = 0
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
            key: row[c] for c, key in ID_ARGUMENTS.items() if row.get(c) is not None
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
