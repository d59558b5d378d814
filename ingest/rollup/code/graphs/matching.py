"""Which captured launch each kernel of a replay came from. Where several could be it, it gets what they agree on.

captured for 8 requests     embed [8]    gemm [8, 64]    add [8, 64]
captured for 16             embed [16]   gemm [16, 64]   add [16, 64]
replayed                    embed        gemm            add             operators and modules, but no shapes
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from profdb.ingest.rollup.code.frames import Frame, module_class
from profdb.ingest.rollup.code.graphs.captures import Graph, Launch


class Replayed(NamedTuple):
    name: str
    is_kernel: bool


def candidates(
    work: Sequence[Replayed], graphs: Sequence[Graph], is_matrix: Callable[[str], bool]
) -> list[list[Launch]]:
    """For each piece of a replay, the launches that it may be. Empty if no graph fits."""
    fitting = [
        found for graph in graphs if len(graph.launches) == len(work) and (found := _fit(work, graph, is_matrix))
    ]
    return [[launch for found in fitting for launch in found[place]] for place in range(len(work))] if fitting else []


def _fit(work: Sequence[Replayed], graph: Graph, is_matrix: Callable[[str], bool]) -> list[list[Launch]] | None:
    has_names = all(launch.kernel for launch in graph.launches if launch.is_kernel)
    replayed = [(piece.is_kernel, piece.name if has_names and piece.is_kernel else None) for piece in work]
    captured = [
        (launch.is_kernel, launch.kernel if has_names and launch.is_kernel else None) for launch in graph.launches
    ]
    if not graph.has_branches:
        fits = replayed == captured and (has_names or _is_plausible(work, graph.launches, is_matrix))
        return [[launch] for launch in graph.launches] if fits else None
    if Counter(replayed) != Counter(captured):
        return None
    by_name = defaultdict(list)
    for key, launch in zip(captured, graph.launches, strict=True):
        by_name[key].append(launch)
    return [by_name[key] for key in replayed]


def _is_plausible(work: Sequence[Replayed], launches: list[Launch], is_matrix: Callable[[str], bool]) -> bool:
    """Without names: like calls launch like kernels, and a matrix operator launches a matrix kernel."""
    kernels, has_matrix = defaultdict(set), defaultdict[object, bool](bool)
    for piece, launch in zip(work, launches, strict=True):
        if launch.operator and launch.shapes:
            kernels[launch.operator, launch.shapes, launch.signature, launch.place_in_call].add(piece.name)
        if launch.operator and is_matrix(launch.operator[1]):
            has_matrix[launch.operator] |= is_matrix(piece.name)
    # A kernel's variant may also follow its inputs' strides and alignment.
    varying = sum(len(names) > 1 for names in kernels.values())
    return varying <= len(kernels) // 10 and 2 * sum(has_matrix.values()) >= len(has_matrix)


def agreed(launches: list[Launch]) -> Launch:
    first, *others = dict.fromkeys(launches)
    if not others:
        return first
    frames = _agreed_frames([launch.frames for launch in (first, *others)])
    if any(launch.operator != first.operator for launch in others):
        return Launch(first.is_kernel, None, tuple(frame for frame in frames if frame.kind != "operator"))
    inputs = {(launch.shapes, launch.signature, launch.place_in_call) for launch in (first, *others)}
    return Launch(first.is_kernel, None, frames, first.operator, *(inputs.pop() if len(inputs) == 1 else ()))


def _agreed_frames(stacks: list[tuple[Frame, ...]]) -> tuple[Frame, ...]:
    """Those that all have. Instances of one class of module become `Block_*`."""

    def general(frame: Frame) -> Frame:
        return frame._replace(name=f"{module_class(frame)}_*") if frame.kind == "module" else frame

    exact = set.intersection(*map(set, stacks))
    alike = set.intersection(*({general(frame) for frame in stack} for stack in stacks))
    return tuple(frame if frame in exact else general(frame) for frame in stacks[0] if general(frame) in alike)
