"""Chrome trace JSON, as PyTorch, TensorFlow, MindSpore, msprof, Gaudi and `profdb export` write it."""

import re
from collections.abc import Iterator

from profdb.ingest.files import InputFile, as_utf8, text_head
from profdb.ingest.formats.chrome import merged
from profdb.ingest.reader.chrome.glance import process_of
from profdb.ingest.reader.chrome.header import exported_sources
from profdb.ingest.reader.chrome.pieces import EVENT_LIST
from profdb.ingest.reader.chrome.reader import FORMAT, parse_header, read_source
from profdb.ingest.reader.problems import Problems
from profdb.ingest.reader.source import Inventory, Source

_PHASE = re.compile(rb'"ph"\s*:\s*"."')
_TRACE_NAME = re.compile(r"trace|timeline|rank|profil|worker", re.IGNORECASE)
_HEADER_SEARCH_BYTES = 8 << 20


def find(inventory: Inventory) -> Iterator[Source]:
    traces = [(file, head) for file in inventory.free if (head := _trace_head(file))]
    for file, head in traces:
        yield from merged.ranks_in(inventory.take(file), head, inventory) or _sources(file, head)
    folders = {file.folder for file, _ in traces}
    for file in inventory.free:
        if _was_a_trace(file, beside_traces=file.folder in folders):
            yield Source(FORMAT, [inventory.take(file)], read_source)


def _trace_head(file: InputFile) -> bytes | None:
    head = text_head(file).lstrip()
    if head.startswith(b"["):
        return head if _PHASE.search(head) else None
    if head.startswith(b"{") and not EVENT_LIST.search(head) and file.name.lower().endswith(".json"):
        head = b"".join(as_utf8([file.head(_HEADER_SEARCH_BYTES)])).lstrip()
    return head if head.startswith(b"{") and EVENT_LIST.search(head) else None


def _was_a_trace(file: InputFile, *, beside_traces: bool) -> bool:
    """A .json file that is no JSON at all, where a trace is expected, is reported and not passed over."""
    name = file.name.lower()
    if name.endswith(".trace.json"):
        return True
    if not name.endswith(".json"):
        return False
    head = text_head(file)
    has_events = EVENT_LIST.search(head) or _PHASE.search(head)
    expected = has_events or _TRACE_NAME.search(name) or (beside_traces and file.size > 0)
    return bool(expected) and not re.match(rb'\s*(\{\s*["}]|\[\s*[][{"\d-])', head)


def _sources(file: InputFile, head: bytes) -> Iterator[Source]:
    """One source, or one for each that `profdb export` put into the file."""
    start = EVENT_LIST.search(head)
    ours = start and head.startswith(b'{"profdb"')
    exported = exported_sources(parse_header(head[: start.end() - 1], b"}", Problems(""))) if start and ours else []
    for source in exported:
        path = f"{file.path}#{source['id']}" if len(exported) > 1 else file.path
        yield Source(FORMAT, [file], read_source, path=path, details={"part": source["id"]})
    if not exported:
        yield Source(FORMAT, [file], read_source, process=process_of(head, file.name))
