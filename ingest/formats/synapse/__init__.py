"""Gaudi's Synapse logs: Chrome traces of API calls, with the rank and the step in the file's name."""

import re
from collections.abc import Iterator

from profdb.ingest.reader.chrome.reader import read_trace
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.source import Inventory, Source


def find(inventory: Inventory) -> Iterator[Source]:
    for file, match in inventory.take_named(r"(.*)\.local\.synapse_log\.(json|data)"):
        if match[2].lower() == "data":
            yield Source("gaudi.synapse", [file], reason="it holds the raw buffers of the calls")
            continue
        step = re.search(r"step_([0-9]{1,18})$", match[1])
        yield Source("gaudi.synapse", [file], read, details={"step": step and int(step[1])})


def read(source: Source, recording: Recording) -> None:
    if source.size:
        read_trace(source.file, recording)
    recording.only_step = source.details["step"]
    recording.facts.device_model = "Intel Gaudi"
