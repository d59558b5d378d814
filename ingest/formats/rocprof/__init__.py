"""AMD's rocprofv3. It writes each process as JSON, as CSV tables, as a rocpd database, or in several of these forms."""

import re
from collections.abc import Iterator

from profdb.ingest.files import InputFile
from profdb.ingest.formats.rocprof import results, rocpd, tables
from profdb.ingest.reader import Inventory, Source

_PREFIX = re.compile(r"(?:(.*)_)?results\.\w+|(.*)\.\w+", re.IGNORECASE)


def find(inventory: Inventory) -> Iterator[Source]:
    captures: dict[str, list[Source]] = {}
    for file in inventory.free:
        for source in (*rocpd.sources(file), *results.sources(file)):
            inventory.take(file)
            captures.setdefault(_capture(file, _prefix(file)) + source.path.removeprefix(file.path), []).append(source)
    for prefix, source in tables.sources(inventory):
        captures.setdefault(_capture(source.file, prefix), []).append(source)
    for name, sources in captures.items():
        process = next((s.process for s in sorted(sources, key=lambda s: s.coarseness) if s.process), None)
        for source in sources:
            source.fact, source.process = f"rocprof {name}", process
            yield source
    for file in inventory.free:
        if file.name.endswith(".pftrace") and _capture(file, _prefix(file)) in captures:
            yield Source("rocprof.other", [inventory.take(file)], ranked=False, reason="it is the same capture again")


def _prefix(file: InputFile) -> str:
    found = _PREFIX.fullmatch(file.name)
    return (found[1] or found[2] or "") if found else file.name


def _capture(file: InputFile, prefix: str) -> str:
    return f"{file.folder}/{prefix.lower()}"
