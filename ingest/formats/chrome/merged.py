"""Traces into which a tool has put several ranks. Each rank is a source."""

import re
from contextlib import suppress

from profdb.db.errors import InputError
from profdb.ingest.files import InputFile, as_utf8
from profdb.ingest.reader import Inventory, Problems, Source
from profdb.ingest.reader.chrome import FORMAT, read_source

# SGLang puts a label such as [TP01-DP00] before each process id.
_LABEL = re.compile(rb'"pid"\s*:\s*"(\[TP\d{1,6}(?:-[A-Z]P\d{1,6})*\]) ')
# TraceLens gives each event its rank, and names the processes.
_RANK_ARGUMENT = re.compile(rb'"args"\s*:\s*\{[^{}]*"rank"\s*:\s*\d')
_RANK_PROCESS = re.compile(rb'"RANK (\d{1,6}) - [CG]PU"')
_OVERLAP_BYTES = 200


def ranks_in(file: InputFile, head: bytes, inventory: Inventory) -> list[Source]:
    """None if it is not such a trace."""
    if _LABEL.search(head):
        return _sglangs(file, inventory)
    ranks = sorted(_all(_RANK_PROCESS, file), key=int) if _RANK_ARGUMENT.search(head) else []
    return [_source(file, f"rank{rank}", ("rank", rank), int(rank)) for rank in ranks]


def _source(file: InputFile, name: str, part: tuple[str, str], rank: int) -> Source:
    return Source(FORMAT, [file], read_source, path=f"{file.path}#{name}", details={"part": part}, rank=rank)


def _sglangs(file: InputFile, inventory: Inventory) -> list[Source]:
    places = {label: _place(label) for label in _all(_LABEL, file)}
    labels = sorted(places, key=lambda label: [places[label].get(axis, 0) for axis in ("DP", "PP", "TP")])
    by_tp = len({place["TP"] for place in places.values()}) == len(labels)
    profile = file.name.removeprefix("merged-").removesuffix(".trace.json")
    own = [other for other in inventory.all if other.folder == file.folder and other.name.startswith(f"{profile}-")]
    sources = []
    for number, label in enumerate(labels):
        source = _source(file, label.strip("[]"), ("pid", label), places[label]["TP"] if by_tp else number)
        for other in own:
            if other.name.endswith(".trace.json") and _place(other.name.removeprefix(profile)) == places[label]:
                source.read, source.reason = None, f"it repeats {other.path}"
        sources.append(source)
    return sources


def _place(text: str) -> dict[str, int]:
    return {axis: int(number) for axis, number in re.findall(r"([TDPE]P)-?(\d{1,6})", text)}


def _all(pattern: re.Pattern[bytes], file: InputFile) -> set[str]:
    found, rest = set[bytes](), b""
    # The reader meets the same faults, and reports them.
    with suppress(InputError, OSError):
        for block in as_utf8(file.kept_blocks(Problems(file.path))):
            found.update(pattern.findall(rest + block))
            rest = block[-_OVERLAP_BYTES:]
    return {text.decode() for text in found}
