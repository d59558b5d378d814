"""A source's operators, and its sites' properties as arrays that a column of site ids can index."""

import re
from collections.abc import Callable
from dataclasses import asdict

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask
from profdb.db.names import storable
from profdb.ingest.files import short_hash
from profdb.ingest.reader.kinds import kind_of
from profdb.ingest.reader.names import Names, op_key
from profdb.ingest.reader.recording import Recording, Site

ROLES = (None, "compute", "communication", "memory", "input")
COMPUTE, COMMUNICATION, MEMORY, INPUT = range(1, 5)
STORED_OF_SITE = (
    *("category", "shapes", "phase", "hwts_stream_id", "hwts_task_id"),
    *("role", "marks_step", "step", "probe", "summed"),
)
_SCOPED_KINDS = ("aicore", "gpu_op")


class Catalog:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        sites = recording.sites
        op_ids: dict[tuple[str, str], int] = {}
        self.op = _ints([op_ids.setdefault((site.kind, storable(site.name)), len(op_ids)) for site in sites])
        self.ops = [sites[first] for first in np.unique(self.op, return_index=True)[1]]
        """The site that describes each operator: its first, unless only a later one knows its type."""
        for site, op_id in zip(sites, self.op.tolist(), strict=True):
            if site.op_type and not self.ops[op_id].op_type:
                self.ops[op_id] = site
        self.keys = [op_key(op.name, op.op_type) for op in self.ops]
        self.names = names = Names()
        own_roles = [names.own_role(op.kind, op.name) for op in self.ops]
        self._roles = [
            own or op.role or names.role(op.kind, op.name) for own, op in zip(own_roles, self.ops, strict=True)
        ]
        self._role_is_given = [bool(own or op.role) for own, op in zip(own_roles, self.ops, strict=True)]
        is_range = [kind_of(op.kind).call in ("operator", "annotation") for op in self.ops]
        starts = [ranges and names.starts_collective(op.name) for ranges, op in zip(is_range, self.ops, strict=True)]
        self.starts_collective = np.array(starts, bool)
        """By operator."""
        firsts: dict[tuple[str, str], int] = {}
        self.key_op = _ints([firsts.setdefault((op.kind, self.keys[i]), i) for i, op in enumerate(self.ops)])
        """For each operator, the first one with the same key."""

        kind_ids: dict[str, int] = {}
        device_ids: dict[str | None, int] = {}
        self.kind = _ints([kind_ids.setdefault(site.kind, len(kind_ids)) for site in sites])
        self.track = _ints([site.track for site in sites])
        self.summed = self._where(lambda site: site.summed and kind_of(site.kind).summed and not site.probe)
        self.role = _ints([ROLES.index(role) for role in self._roles])[self.op]
        self.on_device = (self.role > 0) & (self.role < INPUT) & ~np.array(is_range, bool)[self.op]
        """Device work, as opposed to the host's waiting and its own collectives."""
        self.device = _ints(
            [
                device_ids.setdefault(recording.tracks[site.track].device, len(device_ids)) if works else 0
                for site, works in zip(sites, self.on_device.tolist(), strict=True)
            ]
        )
        self.device_names = list(device_ids)
        self.devices = max(1, len(device_ids))
        self.dropped = self._where(lambda site: site.dropped)
        self.probe = self._where(lambda site: site.probe)
        self.marker = self._where(lambda site: site.marks_step)
        self.nested = self._where(lambda site: kind_of(site.kind).call is not None) | self.probe
        self.launch = self._calls("launch") | self.probe
        self.launched = self._where(lambda site: kind_of(site.kind).launched)
        self.operator = self._calls("operator") & ~self.marker
        self.annotation = self._calls("annotation") & ~self.marker
        self.function = self._calls("function") & ~self.marker
        computes = self._where(lambda site: site.kind == "tf_op") | self.operator
        self.host_work = computes & (self.role == 0) & ~self.starts_collective[self.op] & ~self.on_device.any()
        """In a source without device work: the operators."""
        self.states_step = np.zeros(len(sites), bool)
        """Sites on whose slices the reader has put a step."""
        self.has_launches = bool(self.launched.any() and self.nested.any())
        self.used = np.zeros(len(sites), bool)
        """Sites that have an event or totals. The others are not stored."""
        self.used[[*recording.totals, *recording.stored_sites]] = True

    def make_communication(self, ops: Ints) -> None:
        """For kernels that turn out to be collectives, unless their file or the user has said what they are."""
        for op_id in ops.tolist():
            if self._roles[op_id] == "compute" and not self._role_is_given[op_id]:
                self._roles[op_id] = "communication"
        self.role = _ints([ROLES.index(role) for role in self._roles])[self.op]

    def communicating_keys(self) -> set[str]:
        return {key for key, role in zip(self.keys, self._roles, strict=True) if role == "communication"}

    def named(self, pattern: re.Pattern[str]) -> Mask:
        """The sites whose name has the pattern."""
        return np.array([bool(pattern.search(op.name)) for op in self.ops], bool)[self.op]

    def write(self, by_site: Columns) -> None:
        recording = self._recording
        recording.facts.own_names = short_hash(sorted(self.names.own_used))[:8] if self.names.own_used else None
        used = self.used | (by_site["slices"] > 0)
        for track_id in np.unique(self.track[used]).tolist():
            recording.add("track", id=track_id, **asdict(recording.tracks[track_id]))
        ops = np.unique(self.op[used])
        for op_id in np.union1d(ops, self.key_op[ops]).tolist():
            self._write_op(op_id)
        recording.flush()
        for site_id in np.flatnonzero(used).tolist():
            site = recording.sites[site_id]
            recording.add(
                "site",
                id=site_id,
                track_id=site.track,
                op_id=int(self.op[site_id]),
                **{name: getattr(site, name) for name in STORED_OF_SITE},
                states_step=bool(self.states_step[site_id]),
                **{name: None if of[site_id] == NULL else int(of[site_id]) for name, of in by_site.items()},
            )

    def _write_op(self, op_id: int) -> None:
        op, key = self.ops[op_id], self.keys[op_id]
        scoped = op.kind in _SCOPED_KINDS
        self._recording.add(
            "op",
            id=op_id,
            kind=op.kind,
            name=op.name,
            op_key=None if key == op.name else key,
            op_type=op.op_type,
            role=self._roles[op_id],
            short_name=op.name.rpartition("/")[2] if scoped else None,
            subgraph=op.name.partition("/")[0] if scoped and "/" in op.name else None,
            op_info=op.op_info,
        )

    def _calls(self, sort: str) -> Mask:
        return self._where(lambda site: kind_of(site.kind).call == sort)

    def _where(self, test: Callable[[Site], bool]) -> Mask:
        return np.array([test(site) for site in self._recording.sites], bool)


def _ints(values: list[int]) -> Ints:
    return np.array(values, np.int64)
