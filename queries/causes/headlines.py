"""Changes of a whole job, said as their author would, and which changes of work follow from each."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from profdb.db.meanings.names import Names
from profdb.db.units import amount
from profdb.queries.causes.cause import Headline
from profdb.queries.causes.matching import outermost_work, without_instance
from profdb.queries.causes.trees import Node, Spread, Tree, Work, walk
from profdb.queries.causes.work import OF_INPUTS, Found, shifted

_TYPES = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "tf32": "TF32"}
_LEAST_SHIFT = 0.02
OF_SIZES = ("kv_cache", "sequence_length", "batch_size", "accumulation")
"""With these, all times change, also where no change of work can be told."""
Follows = Callable[[Found], bool]


class Told(NamedTuple):
    headline: Headline
    explains: Follows


def of_work(base: Tree, new: Tree, names: Names) -> list[Told]:
    """In the order in which they claim changes."""
    finders = (_recompilation, _checkpointing, _compiled, _sizes, _precision)
    return [told for find in finders for told in find(base, new, names)]


def of_setups(base: Mapping[str, str], new: Mapping[str, str]) -> list[Headline]:
    changed = [key for key in sorted(base.keys() & new.keys()) if base[key] != new[key]]
    devices = [Headline("device", f"{base[key]} → {new[key]}") for key in changed if key == "device"]
    codes = {"version": "library", "flag": "setting", "env": "setting"}
    told = [(codes.get(key.partition(".")[0]), f"{key.partition('.')[2]} {base[key]} → {new[key]}") for key in changed]
    return devices + [Headline(code, text) for code, text in told if code]


def _recompilation(base: Tree, new: Tree, names: Names) -> Iterator[Told]:
    if ("compile" in base.kinds) != ("compile" in new.kinds):
        now = "compiles again and again" if "compile" in new.kinds else "no longer compiles"
        headline = Headline("recompilation", f"the job {now} after its warm-up")
        yield Told(headline, lambda found: found.node.kind == "compile")


def _compiled(base: Tree, new: Tree, names: Names) -> Iterator[Told]:
    def is_region(node: Node) -> bool:
        return node.kind == "operator" and names.means("compiled_region", node.name)

    was_compiled, is_compiled = (any(map(is_region, walk(tree.root))) for tree in (base, new))
    if was_compiled == is_compiled:
        return

    def explains(found: Found) -> bool:
        """Eager work that went, and the compiled work that took its place."""
        eager, compiled = (found.base, found.new) if is_compiled else (found.new, found.base)
        if eager or found.node.phase == "backward" or names.means("compiled_upkeep", found.node.name):
            return True
        return found.is_inside(is_region) or any(is_region(inner) for node in compiled for inner in walk(node))

    yield Told(Headline("compiled", f"torch.compile is {'on' if is_compiled else 'off'}"), explains)


def _checkpointing(base: Tree, new: Tree, names: Names) -> Iterator[Told]:
    before, after = _recomputed(base), _recomputed(new)
    if before == after:
        return
    where = ", ".join(f"{count} × {name}" for name, count in sorted((after or before).items()) if name)
    text = f"activation checkpointing is {'on' if after else 'off'}" + f" in {where}" * bool(where)

    def explains(found: Found) -> bool:
        """What runs again, and the few operators with which a checkpoint saves its inputs and its random state."""
        inner = [each for node in (*found.base, *found.new) for each in walk(node)]
        is_upkeep = all(names.means("checkpoint_upkeep", work.name) for work in outermost_work(found.node))
        return found.node.phase == "backward" or any(each.phase == "recompute" for each in inner) or is_upkeep

    yield Told(Headline("checkpointing", text), explains)


def _recomputed(tree: Tree) -> Counter[str]:
    """How many modules of each class run again. A module whose parts all do stands for them."""
    again = [node for node in walk(tree.root) if node.phase == "recompute"]
    modules = {node.place.module for node in again if node.kind == "module" and node.place.module}
    outermost = {module for module in modules if not any(module.startswith(f"{other}/") for other in modules)}
    parents = {module: module.rpartition("/")[0] for module in outermost}
    classes = Counter(parent for parent, _ in {(parent, _class_of(module)) for module, parent in parents.items()})
    shown = {parent if parent and classes[parent] > 1 else module for module, parent in parents.items()}
    return Counter(map(_class_of, shown)) or Counter([""] if again else [])


def _class_of(module: str) -> str:
    return without_instance(module.rpartition("/")[2])


def _precision(base: Tree, new: Tree, names: Names) -> Iterator[Told]:
    if not base.matrix_type or not new.matrix_type or base.matrix_type == new.matrix_type:
        return

    def explains(found: Found) -> bool:
        """Autocast also changes what an operator calls."""
        is_within = found.is_inside(lambda node: node.kind == "operator")
        return is_within or found.change.what in ("types", "kernel") or names.means("cast", found.node.name)

    before, after = (_TYPES.get(name, name) for name in (base.matrix_type, new.matrix_type))
    yield Told(Headline("precision", f"matrix operators went from {before} to {after}"), explains)


def _sizes(base: Tree, new: Tree, names: Names) -> Iterator[Told]:
    old, now = base.work, new.work

    def is_resized(found: Found) -> bool:
        return found.change.what in (*OF_INPUTS, "kernel") and found.change.what != "types"

    lengths = [work.input_tokens / work.samples if work.input_tokens and work.samples else None for work in (old, now)]
    if old.basis == now.basis == "decode" and None not in lengths and (lengths[0] == 1) != (lengths[1] == 1):
        text = "decoding now uses a cache" if lengths[1] == 1 else "decoding no longer uses a cache"
        yield Told(Headline("kv_cache", text), lambda found: True)
    elif _differ(lengths[0], lengths[1], old, now):
        yield Told(Headline("sequence_length", f"sequence length {_from_to(*lengths)}"), is_resized)

    if old.passes and now.passes and round(old.passes) != round(now.passes):
        factor = now.passes / old.passes

        def is_repeated(found: Found) -> bool:
            before, after = found.change.base, found.change.new
            is_multiple = isinstance(before, float) and isinstance(after, float) and abs(after - factor * before) < 0.01
            return is_resized(found) or is_multiple or found.node.phase == "backward"

        passes = f"{amount(now.passes)} pass{'es' * (now.passes != 1)}{_of_each(now, ' samples')}"
        text = f"{passes}, where there {'was' if old.passes == 1 else 'were'} {amount(old.passes)}{_of_each(old)}"
        yield Told(Headline("accumulation", text), is_repeated)
    elif _differ(old.samples, now.samples, old, now):
        yield Told(
            Headline("batch_size", f"batch size {_from_to(old.samples, now.samples)}"),
            lambda found: is_resized(found) or found.node.phase == "input",
        )


def _differ(before: float | None, after: float | None, base: Work, new: Work) -> bool:
    """Sizes that vary from step to step differ only if the steps' inputs do so beyond chance."""
    if not before or not after or abs(after / before - 1) < _LEAST_SHIFT:
        return False
    spreads = [Spread(work.elements, work.elements_deviation**2) for work in (base, new)]
    return not (base.elements_deviation or new.elements_deviation) or shifted(
        spreads[0], spreads[1], (base.steps, new.steps)
    )


def _from_to(before: float | None, after: float | None) -> str:
    return f"{amount(before or 0)} → {amount(after or 0)}"


def _of_each(work: Work, unit: str = "") -> str:
    return f" of {amount(work.samples / work.passes)}{unit}" if work.samples and work.passes else ""
