"""Which module a framework's hook was put on.

FSDP gathers a block's weights in a hook that autograd calls within the block's last operator. Its label was seen in
the forward pass, where the stack tells the module:

    forward     Block_1 › FSDP::pre_forward (layers.1)
    backward    ReluBackward0 › FSDP::pre_backward (layers.1)     belongs to Block_1, and not to its ReLU
"""

from collections.abc import Iterable
from functools import cache

from profdb.db.meanings.names import Names


class Hooks:
    """Modules are given by their code paths."""

    def __init__(self, names: Names) -> None:
        self._match = cache(names.match)
        self._by_label: dict[str | None, int] = {}
        self._hooked: set[int] = set()
        self._reducer: int | None = None

    def note(self, name: str, module: int) -> None:
        """A range of this name was seen in that module."""
        if self._match("reducer", name):
            self._reducer = module
        elif found := self._match("forward_hook", name):
            self._hooked.add(module)
            if "label" in found.groupdict():
                self._by_label.setdefault(found["label"], module)

    def owner(self, name: str, caller: str, ancestors: Iterable[int]) -> int | None:
        """None for a call that is no hook of the backward pass, or whose module is not known."""
        if found := self._match("backward_hook", name):
            if "label" in found.groupdict():
                return self._by_label.get(found["label"])
            return next((path for path in ancestors if path in self._hooked), None)
        reduces = self._match("gradient_store", caller) and self._match("collective_operators", name)
        return self._reducer if reduces or self._match("reducer_hook", name) else None
