"""The arithmetic and the time of each operator with one set of inputs. Nested operators count once."""

import re
from collections import defaultdict
from functools import cache

import msgspec

from profdb.ingest.reader.recording import Recording
from profdb.ingest.rollup import arithmetic
from profdb.ingest.rollup.arguments import Signature
from profdb.ingest.rollup.arithmetic import Cost
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.chains import Chain
from profdb.ingest.rollup.frames import Frame
from profdb.ingest.rollup.path_sums import PARTS, PHASES, PathSums
from profdb.ingest.rollup.paths import Paths

_TRANSFER = re.compile(r"HtoD|DtoH|H2D|D2H|HostToDevice|DeviceToHost|PtoP|^%?(copy-(start|done)|async-|infeed|outfeed)")
# Only its kernel tells whether an operator on `float` tensors uses the matrix units.
_TF32 = re.compile(r"tf32|tensorop_s1688|_s1688gemm")
_COLUMNS = (
    "key",
    "chain",
    "calls",
    "links",
    "host_ns",
    "device_ns",
    "steady_calls",
    "steady_links",
    "steady_host_ns",
    "steady_device_ns",
)
_UNKNOWN = Cost("other", None, None, None)


class _Tensor(msgspec.Struct):
    data_type: str = ""
    shape: str = ""


def write_costs(recording: Recording, catalog: Catalog, paths: Paths, chains: list[Chain], sums: PathSums) -> None:
    if not sums.totals:
        return
    owners, costs = _owners(chains)
    has_device, collectives = bool(catalog.on_device.any()), catalog.communicating_keys()
    for key, chain in zip(sums.totals["key"].tolist(), sums.totals["chain"].tolist(), strict=True):
        cost = costs[owners[chain]] if chain >= 0 else None
        if cost and cost.dtype == "fp32" and _TF32.search(paths.all[key // len(PARTS)].frame.name):
            costs[owners[chain]] = cost._replace(dtype="tf32")
    found: dict[tuple[int, int | None, str, str, str | None, Cost], list[int]] = defaultdict(lambda: [0] * 5)
    for key, chain, calls, links, host_ns, device_ns, steady_calls, steady_links, *steady in zip(
        *(sums.totals[name].tolist() for name in _COLUMNS), strict=True
    ):
        number, part = divmod(key, len(PARTS))
        frame, owner = paths.all[number].frame, owners[chain]
        apart = _apart(frame, collectives)
        if apart or owner < 0:
            if frame.kind not in ("kernel", "operator"):
                continue
            name, shapes, cost = frame.name, None, _UNKNOWN._replace(family=apart or "other")
        else:
            name, shapes, cost = (
                chains[owner].key.rpartition("/")[2] if chains[owner].site.op_type else chains[owner].key,
                chains[owner].shapes,
                costs[owner] or _UNKNOWN,
            )
            calls, steady_calls = (links, steady_links) if owner == chain else (0, 0)
        row = found[part, paths.module_id(number), PHASES[sums.phase[key]], name, shapes, cost]
        for place, value in enumerate((calls, host_ns, device_ns, steady_calls, steady[has_device])):
            row[place] += value
    for (part, module, phase, name, shapes, cost), (calls, host_ns, device_ns, *steady) in found.items():
        if device_ns if has_device else calls:
            recording.add(
                "op_cost",
                work_id=part,
                name=name,
                module_id=module,
                phase=phase,
                family=cost.family,
                shapes=shapes,
                dtype=cost.dtype,
                calls=calls,
                flops=None if cost.flops is None else float(cost.flops * calls),
                bytes=None if cost.bytes is None else float(cost.bytes * calls),
                device_ns=device_ns if has_device else None,
                host_ns=host_ns,
                steady_calls=steady[0],
                steady_ns=steady[1],
            )


def _owners(chains: list[Chain]) -> tuple[list[int], list[Cost | None]]:
    """For each chain the outermost one around it that has a cost, else itself. The last place is for no chain."""
    cost = cache(arithmetic.cost)
    owners: list[int] = []
    costs: list[Cost | None] = []
    for number, chain in enumerate(chains):
        is_inner = chain.above >= 0 and costs[owners[chain.above]] is not None
        owners.append(owners[chain.above] if is_inner else number)
        costs.append(None if is_inner else cost(chain.key, chain.site.op_type, chain.shapes, _with_outputs(chain)))
    return [*owners, -1], costs


def _with_outputs(chain: Chain) -> Signature:
    """MindSpore tells an operator's types and outputs with the operator, and not with each call."""
    try:
        told = msgspec.json.decode(chain.site.op_info or "{}", type=dict[str, _Tensor])
    except msgspec.DecodeError:
        return chain.signature
    if not (made := told.get("output_0")):
        return chain.signature
    types = tuple(tensor.data_type for name, tensor in told.items() if name.startswith("input"))
    return chain.signature._replace(types=types, outputs=made.shape, output_types=made.data_type)


def _apart(frame: Frame, collectives: set[str]) -> str | None:
    """Device work that its own memory and arithmetic do not limit."""
    if frame.role == "communication" or (frame.kind == "kernel" and frame.name in collectives):
        return "communication"
    return "transfer" if frame.kind == "kernel" and _TRANSFER.search(frame.name) else None
