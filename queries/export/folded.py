"""Code paths as folded stacks, which flamegraph.pl, inferno and speedscope read."""

import re
from collections import Counter
from typing import IO

import sqlalchemy as sa

from profdb.db.errors import NotFoundError, UsageError
from profdb.db.tables import code
from profdb.queries.export import Exported, Selection
from profdb.queries.scope import Scope, by_id

_PATH, _FRAME = code.code_path.c, code.frame.c
_SEPARATORS = re.compile(r"[;\x00-\x1f\x7f-\x9f\u2028\u2029]")


def write_folded(scope: Scope, selection: Selection, file: IO[bytes]) -> Exported:
    """Nanoseconds over the whole capture, summed over the ranks. Host and device time each have a root."""
    if selection.steps or selection.start_ns is not None or selection.end_ns is not None:
        raise UsageError("Folded stacks are sums over the whole capture. Only --rank narrows them.")
    for rank in selection.ranks:
        Scope(scope.connection, scope.run, rank=rank).checked()
    spent: Counter[str] = Counter()
    for source in scope.sources():
        if selection.ranks and source["rank"] not in selection.ranks:
            continue
        query = sa.select(*_PATH["id", "parent_id", "host_ns", "device_ns"], *_FRAME["name", "file", "line"])
        query = query.join_from(code.code_path, code.frame, by_id(code.frame, _PATH.frame_id))
        stacks: dict[int, str] = {}
        for row in scope.connection.execute(query.where(_PATH.source_id == source["id"]).order_by(_PATH.id)):
            place = "" if not row.file else f" ({row.file})" if row.line is None else f" ({row.file}:{row.line})"
            name = _SEPARATORS.sub(" ", row.name + place)
            stacks[row.id] = "" if row.parent_id is None else f"{stacks[row.parent_id]};{name}"
            spent[f"host{stacks[row.id]}"] += row.host_ns
            spent[f"device{stacks[row.id]}"] += row.device_ns
    if not (spent := +spent):
        raise NotFoundError(f"{scope.run.name} has no code paths: it has no timeline, or needs `profdb db rebuild`.")
    size = sum(file.write(f"{stack} {ns}\n".encode()) for stack, ns in sorted(spent.items()))
    return Exported({"stacks": len(spent)}, size_bytes=size)
