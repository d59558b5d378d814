"""What the roll-ups take from events' arguments. PyTorch's keys are the common language, beside Ascend's."""

import re
from array import array
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from profdb.db.columns import Ints, Mask
from profdb.ingest.reader.recording import Recording

_TYPES = re.compile(r'"Input (?:type|Data Types)": ?(\[[^\]]*\]|"[^"]*")')
_PUNCTUATION = str.maketrans({";": ",", '"': None, "[": None, "]": None})


class Arguments:
    def __init__(self, recording: Recording) -> None:
        self._output = recording.output
        self._batches = len(recording.output)
        numbers: dict[str, int] = {"": 0}
        types, collective = array("i"), bytearray()
        for text in self._texts():
            found = _TYPES.search(text)
            types.append(numbers.setdefault(found[1].replace(", ", ",") if found else "", len(numbers)))
            collective.append('"Collective name"' in text)
        self.types = [text.translate(_PUNCTUATION) for text in numbers]
        """The distinct lists of input types, with commas between them. The first is empty."""
        # The last place stands for an event without arguments.
        self._types = np.r_[np.frombuffer(types, np.int32), 0]
        self._collective = np.r_[np.frombuffer(collective, bool), False]

    def types_of(self, arg_sets: Ints) -> Ints:
        found: Ints = self._types[np.maximum(arg_sets, -1)].astype(np.int64)
        return found

    def name_a_collective(self, arg_sets: Ints) -> Mask:
        found: Mask = self._collective[np.maximum(arg_sets, -1)]
        return found

    def fetch(self, arg_sets: Iterable[int]) -> dict[int, dict[str, Any]]:
        wanted = set(arg_sets)
        texts = enumerate(self._texts()) if wanted else ()
        return {number: msgspec.json.decode(text) for number, text in texts if number in wanted}

    def _texts(self) -> Iterator[str]:
        for table, rows in map(self._output.__getitem__, range(self._batches)):
            if table == "arg_set" and isinstance(rows, list):
                yield from (row["args"] for row in rows)
