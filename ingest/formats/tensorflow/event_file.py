"""TensorBoard event files. Of their records, IPU trace events and run metadata are ours."""

import re
from typing import Any

from google.protobuf.message import DecodeError

from profdb.ingest.formats.tensorflow import ipu
from profdb.ingest.formats.tensorflow.ipu.events import looks_like_event, parse
from profdb.ingest.formats.tensorflow.records import framed, messages
from profdb.ingest.formats.tensorflow.schema import DATA_TYPES, message
from profdb.ingest.formats.tensorflow.step_stats import Recorder
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.source import Source

_IPU_TAG = re.compile(r"(.*/)?(ipu_trace|compile_summary)(_\d+)?")
_RUN_METADATA_PLUGINS = ("graph_run_metadata", "graph_run_metadata_graph")
NO_STEP = -1


def read(source: Source, recording: Recording) -> None:
    recording.empty_reason = "it holds only summaries such as scalars and images"
    ipu_events, step_stats = ipu.Recorder(recording), Recorder(recording)
    for place, event in messages(source.file, recording.problems, "Event"):
        step = event.step if event.step > NO_STEP else None
        serialized = [event.tagged_run_metadata.run_metadata] if event.HasField("tagged_run_metadata") else []
        for value in event.summary.value:
            if value.metadata.plugin_data.plugin_name in _RUN_METADATA_PLUGINS:
                serialized += value.tensor.string_val
                continue
            for record in value.tensor.string_val:
                if record and (_IPU_TAG.fullmatch(value.tag) or looks_like_event(record)):
                    try:
                        ipu_events.add(parse(record), record, step, place)
                    except ValueError as error:
                        recording.problems.add("bad_record", f"an IPU event cannot be read: {error}.", place=place)
        for data in serialized:
            try:
                step_stats.add(message("RunMetadata").FromString(data), step)
            except DecodeError:
                recording.problems.add("bad_record", "its run metadata cannot be read.", place=place)


def _file(**content: Any) -> bytes:
    version = message("Event")(wall_time=1, file_version="brain.Event:2")
    return b"".join(framed(event.SerializeToString()) for event in (version, message("Event")(**content)))


def with_ipu_events(records: list[bytes], step: int | None) -> bytes:
    """An event file, which is how events that are handed to the API reach the reader."""
    tensor = {"dtype": DATA_TYPES.index("STRING"), "string_val": records}
    return _file(step=NO_STEP if step is None else step, summary={"value": [{"tag": "ipu_trace", "tensor": tensor}]})


def with_run_metadata(serialized: bytes, step: int | None) -> bytes:
    return _file(step=NO_STEP if step is None else step, tagged_run_metadata={"run_metadata": serialized})
