"""Dumps the outputs of chosen TensorFlow operators in tfdbg v2's format."""

import os
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import msgspec

import profdb
from profdb.capture.destination import Destination, current_rank

_FLAG = "--dump_config"
# These hold no data, or must stay next to their consumer.
_NEVER_WRAPPED = {"DebugIdentityV2", "Placeholder", "Const", "Enter", "Exit", "Merge", "Switch", "NextIteration"}
_Mode = Literal[
    "NO_TENSOR", "CURT_HEALTH", "CONCISE_HEALTH", "FULL_HEALTH", "SHAPE", "FULL_TENSOR", "REDUCE_INF_NAN_THREE_SLOTS"
]


class _Configuration(msgspec.Struct, forbid_unknown_fields=True):
    dump_root: str
    op_regex: str
    tensor_debug_mode: _Mode = "FULL_TENSOR"
    circular_buffer_size: int = 0
    """Only the last so many tensors are kept; 0 or less keeps all."""
    output_regex: str | None = None


def _configuration(path: str | os.PathLike[str] | None) -> _Configuration | None:
    for place, argument in enumerate(sys.argv):
        if path is None and argument.partition("=")[0] == _FLAG:
            path = argument.partition("=")[2] or "".join(sys.argv[place + 1 : place + 2])
    if not path:
        return None
    try:
        found = msgspec.json.decode(Path(path).read_text(encoding="utf-8-sig"), type=_Configuration)
        re.compile(found.op_regex), re.compile(found.output_regex or "")
    except (OSError, ValueError, re.error) as error:
        raise profdb.UsageError(f"{path}: the dump configuration cannot be used: {error}.") from None
    return found


@contextmanager
def tensor_dump(
    config: str | os.PathLike[str] | None = None, *, run: str | None = None, db: str | None = None, **options: Any
) -> Iterator[None]:
    """Dump tensors of the graphs that are traced inside the block, and store them at its end.

    `config` is a JSON file, by default the one after `--dump_config`. With neither, nothing is done.
    """
    settings = _configuration(config)
    if settings is None:
        yield
        return
    callbacks = import_module("tensorflow.python.framework.op_callbacks")
    debug_ops = import_module("tensorflow.python.ops.gen_debug_ops")
    writers = import_module("tensorflow.python.debug.lib.debug_events_writer")
    modes = import_module("tensorflow.core.protobuf.debug_event_pb2").TensorDebugMode
    rank = current_rank()
    destination = Destination(Path(settings.dump_root, "" if rank is None else f"rank_{rank}"), run, db, options)
    shared = {"circular_buffer_size": settings.circular_buffer_size, "tfdbg_run_id": uuid.uuid4().hex[:8]}

    def wrap(op_type: Any, inputs: Any, attrs: Any, outputs: Any, op_name: str | None = None, graph: Any = None) -> Any:
        op_type = op_type.decode() if isinstance(op_type, bytes) else op_type
        if graph is None or op_type in _NEVER_WRAPPED or not re.match(settings.op_regex, op_name or ""):
            return None
        return [
            debug_ops.debug_identity_v2(
                output,
                tfdbg_context_id=getattr(graph, "name", None) or "graph",
                op_name=op_name,
                output_slot=slot,
                tensor_debug_mode=modes.Value(settings.tensor_debug_mode),
                debug_urls=[f"file://{destination.folder}"],
                **shared,
            )
            if output.dtype.is_numpy_compatible and re.match(settings.output_regex or "", output.name)
            else output
            for slot, output in enumerate(outputs)
        ]

    writer = writers.DebugEventsWriter(str(destination.folder), **shared)
    callbacks.add_op_callback(wrap)
    try:
        yield
    finally:
        callbacks.remove_op_callback(wrap)
        writer.Close()
        # The folder may hold the dumps of earlier jobs too.
        newest = max(
            destination.folder.glob("tfdbg_events.*.metadata"), key=lambda path: path.stat().st_mtime, default=None
        )
        ours = [path for path in destination.folder.iterdir() if newest and path.stem == newest.stem]
        destination.store(*ours, rank=rank)
