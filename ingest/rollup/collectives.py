"""Each call of a collective, with what its kernel or the operators around it say about it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from profdb.db.columns import Columns, take
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup import tensors
from profdb.ingest.rollup.catalog import COMMUNICATION, Catalog
from profdb.ingest.rollup.chains import Chain
from profdb.ingest.rollup.paths import Paths
from profdb.ingest.rollup.steps import Steps, Verdicts

# In the order in which they are tried, on a name without its underscores and dashes.
_NAMES = {
    "reduce_scatter": "reducescatter",
    "all_reduce": "allreduce|crossdevicereduce|quickreduce|psum",
    "all_gather": "allgather",
    "all_to_all": "alltoall|all2all|deepep|dpsk::ep",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "send_recv": "sendrecv|collectivepermute",
    "send": "send",
    "recv": "recv|receive",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}
# Their first input is what this rank puts in.
_HAS_BUFFER = re.compile(r"^(nccl|gloo|mpi|ucc|xccl|hccl):\w|^Hccl|::all_(reduce|gather)$")


class _Call(NamedTuple):
    collective: str
    group_name: str | None
    group_size: int | None
    size_bytes: int | None


def write_collectives(
    recording: Recording,
    catalog: Catalog,
    paths: Paths,
    chains: list[Chain],
    activities: Iterable[Columns],
    steps: Steps,
    verdicts: Verdicts,
) -> None:
    if not (catalog.role == COMMUNICATION).any():
        return

    @cache
    def described(op: int, chain: int) -> _Call:
        around = []
        while chain >= 0:
            around.append(chains[chain])
            chain = chains[chain].above
        return _describe(catalog.keys[op], around, recording.facts.world_size)

    def calls() -> Iterator[tuple[_Call, int, int, int, int]]:
        for batch in activities:
            rows = take(batch, np.flatnonzero(catalog.role[batch["site_id"]] == COMMUNICATION))
            told = map(described, catalog.op[rows["site_id"]].tolist(), rows["chain"].tolist())
            yield from zip(
                told, *(rows[name].tolist() for name in ("step_place", "start_ns", "end_ns", "path")), strict=True
            )

    siblings = Counter((place, call[:2]) for call, place, *_ in calls())
    seen: Counter[tuple[int, object]] = Counter()
    for call, place, start_ns, end_ns, path in calls():
        recording.add(
            "collective",
            **call._asdict(),
            step=None if place < 0 else steps.numbers[place],
            counted=bool(verdicts.counted[place]),
            start_ns=start_ns,
            dur_ns=end_ns - start_ns,
            ordinal=seen[place, call[:2]],
            siblings=siblings[place, call[:2]],
            module_id=paths.module_id(path),
        )
        seen[place, call[:2]] += 1


def _describe(own_name: str, around: list[Chain], world_size: int | None) -> _Call:
    """`around` are the operators that launched it, the innermost first."""
    stated = next((c.signature for c in around if c.signature.collective or c.signature.elements is not None), None)
    ranges = [chain for chain in around if _HAS_BUFFER.search(chain.key)]
    names = [stated and stated.collective, *(chain.key for chain in ranges), own_name]
    collective = next(filter(None, map(_named, filter(None, names))), "other")
    group_size = int(stated.group_size) if stated and stated.group_size else 2 if world_size == 2 else None
    size = None
    if stated and stated.elements is not None and (found := tensors.dtype(stated.dtype)):
        size = int(stated.elements) * found[1]
    elif buffer := next((chain for chain in ranges if tensors.inputs(chain.shapes)), None):
        found = tensors.dtype(next(iter(buffer.signature.types), None))
        size = found and sum(map(prod, tensors.inputs(buffer.shapes)[0])) * found[1]
    if collective in ("all_gather", "gather") and not (stated and stated.collective):
        size = size and group_size and size * group_size
    return _Call(collective, stated and stated.group, group_size, size if (size or 0) < 2**62 else None)


def _named(name: str) -> str | None:
    plain = re.sub("[-_]", "", re.split("[<(]", name.lower().replace("(anonymous namespace)", ""))[0]).rpartition("/")[
        2
    ]
    return next((collective for collective, pattern in _NAMES.items() if re.search(pattern, plain)), None)
