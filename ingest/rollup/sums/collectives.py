"""Each call of a collective, with what its kernel or the operators around it say about it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from math import prod
from typing import NamedTuple

from profdb.db.meanings.names import Names, collective_in
from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup import tensors
from profdb.ingest.rollup.catalog import COMMUNICATION, Catalog
from profdb.ingest.rollup.code import Code
from profdb.ingest.rollup.code.operator_calls import OperatorCall
from profdb.ingest.rollup.steps import Steps
from profdb.ingest.rollup.sums.slice_rows import Activity


class _Description(NamedTuple):
    collective: str
    group_name: str | None
    group_size: int | None
    size_bytes: int | None


def write_collectives(
    recording: Recording, catalog: Catalog, steps: Steps, code: Code, activities: Iterable[Activity]
) -> None:
    if not (catalog.role == COMMUNICATION).any():
        return

    @cache
    def described(op: int, number: int) -> _Description:
        around = []
        while number >= 0:
            around.append(code.operator_calls[number])
            number = around[-1].outer
        return _describe(catalog.names, catalog.keys[op], around, recording.facts.world_size)

    def calls() -> Iterator[tuple[_Description, int, int, int, int]]:
        for activity in activities:
            own = activity[catalog.role[activity.site] == COMMUNICATION]
            told = map(described, catalog.op[own.site].tolist(), own.operator_call.tolist())
            yield from zip(told, *(of.tolist() for of in (own.step, own.start_ns, own.end_ns, own.path)), strict=True)

    siblings = Counter((step, call.collective, call.group_name) for call, step, *_ in calls())
    seen: Counter[tuple[int, str, str | None]] = Counter()
    counted = steps.status.counted
    for call, step, start_ns, end_ns, path in calls():
        series = (step, call.collective, call.group_name)
        recording.add(
            "collective",
            **call._asdict(),
            step=steps.spans.number_of(step),
            counted=bool(counted[step]),
            start_ns=start_ns,
            dur_ns=end_ns - start_ns,
            ordinal=seen[series],
            siblings=siblings[series],
            module_id=code.paths.module_id(path),
        )
        seen[series] += 1


def _describe(names: Names, own_name: str, around: list[OperatorCall], world_size: int | None) -> _Description:
    """`around` are the operators that launched it, the innermost first."""
    stated = next((c.signature for c in around if c.signature.collective or c.signature.elements is not None), None)
    with_buffer = [call for call in around if names.means("collective_buffer", call.key)]
    told = [stated and stated.collective, *(call.key for call in with_buffer), own_name]
    collective = next(filter(None, map(collective_in, filter(None, told))), "other")
    group_size = int(stated.group_size) if stated and stated.group_size else 2 if world_size == 2 else None
    size = None
    if stated and stated.elements is not None and (found := tensors.dtype(stated.dtype)):
        size = int(stated.elements) * found[1]
    elif buffer := next((call for call in with_buffer if tensors.inputs(call.shapes)), None):
        found = tensors.dtype(next(iter(buffer.signature.types), None))
        size = found and sum(map(prod, tensors.inputs(buffer.shapes)[0])) * found[1]
    if collective in ("all_gather", "gather") and not (stated and stated.collective):
        size = size and group_size and size * group_size
    return _Description(collective, stated and stated.group, group_size, size if (size or 0) < 2**62 else None)
