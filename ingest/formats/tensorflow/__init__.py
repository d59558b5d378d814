"""TensorFlow's and JAX's files. Their readers, and protobuf with them, load only when such a file is read."""

import re
from collections.abc import Iterator
from importlib import import_module

from profdb.ingest.files import InputFile, text_head
from profdb.ingest.reader import chrome, wire
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.source import Inventory, Source

_TEXT = re.compile(rb"(?:\s++|#[^\n]*+)*+(dev_stats|step_stats)\s*:?\s*[{<]")
_MODULES = {"tensorflow.events": "event_file", "tensorflow.step_stats": "step_stats"}
_MODULES |= {"tensorflow.xplane": "xplane", "tensorflow.tfdbg": "tfdbg"}
_DUMP_PARTS = ("graph_execution_traces", "execution", "graphs", "metadata", "source_files", "stack_frames")


def read(source: Source, recording: Recording) -> None:
    import_module(f"{__name__}.{_MODULES[source.format]}").read(source, recording)


def find(inventory: Inventory) -> Iterator[Source]:
    dumps: dict[str, dict[str, InputFile]] = {}
    for file, match in inventory.take_named(rf"(tfdbg_events\..*)\.({'|'.join(_DUMP_PARTS)})"):
        dumps.setdefault(f"{file.folder}/{match[1]}", {})[match[2].lower()] = file
    for parts in dumps.values():
        yield Source("tensorflow.tfdbg", [parts[part] for part in _DUMP_PARTS if part in parts], read)
    for file, _ in inventory.take_named(r".*tfevents.*"):
        yield Source("tensorflow.events", [file], read)
    for file, match in inventory.take_named(r"(.*)\.xplane\.pb"):
        yield Source("tensorflow.xplane", [file], read, fact=file.origin)
        for twin in inventory.free:
            if (twin.folder, twin.name) in (
                (file.folder, f"{match[1]}.trace.json"),
                (file.folder, "perfetto_trace.json"),
            ):
                yield Source(chrome.FORMAT, [inventory.take(twin)], chrome.read_source, fact=file.origin, coarseness=1)
    for file in inventory.free:
        head = file.head(4096)
        if form := _step_stats_form(file, head):
            yield Source("tensorflow.step_stats", [inventory.take(file)], read, details={"form": form})
        elif head[12:13] == b"\x09" and b"brain.Event:" in head[:64]:
            yield Source("tensorflow.events", [inventory.take(file)], read)


def _step_stats_form(file: InputFile, head: bytes) -> tuple[str, str] | None:
    if text := _TEXT.match(text_head(file)):
        return "text", "StepStats" if text[1] == b"dev_stats" else "RunMetadata"
    for name, levels in (("StepStats", 2), ("RunMetadata", 3)):
        if starts_with_device(head, levels):
            return "binary", name
    # Such a name promises step stats, so damage to the file is reported.
    return ("binary", "StepStats") if re.fullmatch(r"(step_stats|run_metadata).*\.(pb|bin|pbtxt)", file.name) else None


def starts_with_device(head: bytes, levels: int) -> bool:
    """Whether field 1, so many levels down, is a device's name. A GraphDef starts alike, but no node follows."""
    at = length = 0
    try:
        for _ in range(levels):
            if head[at : at + 1] != b"\x0a":
                return False
            length, at = wire.read_varint(head, at + 1)
        name, rest = head[at : at + length], head[at + length :]
        has_node = rest[:1] == b"\x12" and rest[wire.read_varint(rest, 1)[1] :][:1] == b"\x0a"
    except ValueError:
        return False
    return bool(re.fullmatch(rb"[ -~\x80-\xff]{1,300}", name)) and (
        has_node or name.startswith((b"/job:", b"/device:"))
    )
