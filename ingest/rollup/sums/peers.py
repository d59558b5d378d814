"""Whom a send goes to, and whom a receive comes from.

A kernel may state that. Else the operators that asked for it do, which ran since the last collective was launched:
gloo's one, or all of a batch, which NCCL carries out in one kernel.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from profdb.db.columns import Ints
from profdb.db.meanings.names import collective_in
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.code import Code
from profdb.ingest.rollup.code.operator_calls import OperatorCall
from profdb.ingest.rollup.sums.slice_rows import KnownSlices

_BETWEEN_TWO = ("send", "recv", "send_recv", "other")


class Message(NamedTuple):
    sends: bool
    peer: int


class Peers:
    def __init__(self, recording: Recording, catalog: Catalog, code: Code) -> None:
        self._recording, self._catalog = recording, catalog
        self._messages = (
            [self._asked_for(call) for call in code.operator_calls] if catalog.starts_collective.any() else []
        )
        self._asks = np.array([*(message is not None for message in self._messages), False], bool)
        self._starts, self._numbers = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]

    def _asked_for(self, call: OperatorCall) -> Message | None:
        stated, facts = call.signature, self._recording.facts
        if stated.peer is not None and stated.peer < 2**31:
            return Message(collective_in(stated.collective or "") == "send", int(stated.peer))
        # Its number counts within the group, so it is the rank only if there is no other group.
        has_one_group = "only_group.name" in self._recording.settings or facts.world_size == 2
        number = "".join(stated.values[2:3])
        if (
            has_one_group
            and number.isdecimal()
            and len(number) < 10
            and self._catalog.names.means("peer_operator", call.key)
        ):
            return Message(collective_in(call.key) == "send", int(number))
        return None

    def add(self, slices: KnownSlices) -> None:
        if self._asks.any():
            rows = slices.is_operator_call & self._asks[slices.operator_call] & self._catalog.nested[slices.site]
            self._starts.append(slices.start_ns[rows])
            self._numbers.append(slices.operator_call[rows])

    def finish(self, launches: Iterable[Ints]) -> None:
        """With the times at which all collectives were launched."""
        self._starts, self._numbers = [np.concatenate(self._starts)], [np.concatenate(self._numbers)]
        self._launches = np.unique(np.concatenate([[-1], *launches]))

    def messages(self, collective: str, stated_peer: int | None, launch_ns: int) -> list[Message]:
        """First comes the one by which its other end, too, will be matched: the one that goes to a higher rank."""
        if collective not in _BETWEEN_TWO:
            return []
        if stated_peer is not None:
            return [Message(collective == "send", stated_peer)]
        before = self._launches[max(int(np.searchsorted(self._launches, launch_ns)) - 1, 0)]
        first, last = np.searchsorted(self._starts[0], (before, launch_ns), "right")
        asked = dict.fromkeys(filter(None, (self._messages[number] for number in self._numbers[0][first:last])))
        own = self._recording.facts.rank or 0
        fitting = [each for each in asked if collective not in ("send", "recv") or each.sends == (collective == "send")]
        return sorted(fitting, key=lambda each: (each.sends != (each.peer > own), each.sends))
