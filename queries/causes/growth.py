"""By how much work grew, counted and not timed: the same operators, on more elements or more often."""

from collections import defaultdict

from profdb.queries.causes.trees import Tree, walk

# The part of the base's time that may be in operators which shrank or went.
_MOST_REPLACED = 0.1


def counted_growth(base: Tree, new: Tree, *, on_device: bool) -> float | None:
    """The growth of each operator's inputs, weighted by its time in the base. None if work was also replaced."""
    before, after = (_by_operator(tree, on_device=on_device) for tree in (base, new))
    whole_ns = sum(ns for ns, _ in before.values())
    ratios = [(ns, after[key][1] / elements) for key, (ns, elements) in before.items() if elements]
    if not whole_ns or sum(ns for ns, ratio in ratios if ratio < 0.99) > _MOST_REPLACED * whole_ns:
        return None
    return sum(ns * (ratio - 1) for ns, ratio in ratios) / whole_ns


def _by_operator(tree: Tree, *, on_device: bool) -> dict[object, list[float]]:
    """Each one's own time, with that of its kernels, and its elements."""
    found: dict[object, list[float]] = defaultdict(lambda: [0, 0])
    for node in (node for node in walk(tree.root) if node.kind == "operator"):
        kernels_ns = sum(child.device_ns for child in node.children if child.kind == "kernel")
        found[node.name, node.types][0] += kernels_ns if on_device else node.alone().host_ns
        found[node.name, node.types][1] += node.elements.mean
    return found
