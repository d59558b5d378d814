"""What profdb's recorder and handler add to a PyTorch trace, under the key `profdb_job`."""

from typing import Annotated, Any

import msgspec

from profdb.db.names import storable
from profdb.ingest.reader.recording import Recording

_Line = Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None
UNPROFILED = "unprofiled_step_ns"


class SourceLine(msgspec.Struct, frozen=True):
    function: str
    function_class: str | None
    file: str
    line: _Line
    line_key: str
    """Stands for the line's text."""


class _CompiledCall(msgspec.Struct):
    graph: str
    name: str
    stacks: list[list[SourceLine]]


class _GraphBreak(msgspec.Struct):
    function: str
    file: str
    line: _Line
    reason: str


class _Job(msgspec.Struct):
    settings: dict[str, str] = {}
    compiled_calls: list[_CompiledCall] = []
    graph_breaks: list[_GraphBreak] = []


def apply_job(recording: Recording, given: Any) -> None:
    try:
        job = msgspec.convert(given, _Job)
        if not job.settings.get(UNPROFILED, "0").isdecimal():
            raise msgspec.ValidationError(f"{UNPROFILED} is no number")
    except msgspec.ValidationError as error:
        recording.problems.add("bad_header", f"`profdb_job` cannot be read: {error}.")
        return
    recording.settings.update({storable(key): storable(value) for key, value in job.settings.items()})
    for call in job.compiled_calls:
        stacks = msgspec.json.encode(call.stacks).decode()
        recording.add("compiled_call", graph=storable(call.graph), name=storable(call.name), stacks=stacks)
    for found in job.graph_breaks:
        texts = {name: storable(getattr(found, name)) for name in ("function", "file", "reason")}
        recording.add("graph_break", line=found.line, **texts)
