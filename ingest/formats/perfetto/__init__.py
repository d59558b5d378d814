"""Perfetto's protobuf traces: their track events, as its SDK, Chrome and `profdb export` write them."""

from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module

from profdb.ingest.files import InputFile
from profdb.ingest.formats.perfetto.header import header_of
from profdb.ingest.reader import Inventory, Recording, Source, wire
from profdb.ingest.reader.chrome.header import exported_sources

FORMAT = "perfetto"
_ENDINGS = (".pftrace", ".perfetto-trace", ".perfetto_trace", ".perfetto")
_SEQUENCE_ID, _COMPRESSED = (10, wire.VARINT), {(50, wire.BYTES), (133, wire.BYTES)}
_EVENT, _TRACK, _CLOCKS = ((number, wire.BYTES) for number in (11, 60, 6))


def read(source: Source, recording: Recording) -> None:
    import_module(f"{__name__}.reader").read(source, recording)


def find(inventory: Inventory) -> Iterator[Source]:
    for file in inventory.free:
        is_json = file.head(1) in (b"{", b"[")
        if not (_starts_with_packets(file) or (file.name.lower().endswith(_ENDINGS) and not is_json)):
            continue
        inventory.take(file)
        exported = exported_sources(header_of(file))
        for sequence, source in enumerate(exported, 1):
            path = f"{file.path}#{source['id']}" if len(exported) > 1 else file.path
            yield Source(FORMAT, [file], read, path=path, details={"part": source["id"], "sequence": sequence})
        if not exported:
            yield Source(FORMAT, [file], read)


def _starts_with_packets(file: InputFile) -> bool:
    with suppress(ValueError):
        for number, _, packet in wire.fields(file.head() if file.head(1) == b"\n" else b""):
            if number != 1 or not isinstance(packet, bytes):
                return False
            found = {field[:2] for field in wire.fields(packet)}
            if found & {_TRACK, *_COMPRESSED} or (_SEQUENCE_ID in found and found & {_EVENT, _CLOCKS}):
                return True
    return file.head(1) == b"\n" and bool(header_of(file))
