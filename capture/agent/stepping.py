"""Tells when a step of a job ends: with its optimizer, or, in a job that makes none, with its outermost module."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any


def before(owner: Any, method: str, action: Callable[[], None]) -> None:
    """Have something done before each call of a method."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        action()
        return original(*arguments, **keywords)

    setattr(owner, method, wrapper)


class Stepping:
    """Its hooks are global, so they are never saved with a model."""

    def __init__(self, torch: Any, on_step: Callable[[], None], on_optimizer: Callable[[], None]) -> None:
        self._torch, self._on_step, self._on_optimizer = torch, on_step, on_optimizer
        self._is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)
        self._optimizer: int | None = None
        self._model: tuple[int, int] = (0, 0)
        """The size and the id of the largest outermost module so far."""
        self._sizes: dict[int, int] = {}
        self._thread = threading.local()
        self.has_optimizer = False
        warnings.filterwarnings("ignore", "Using `torch.compile.module.` when there are global hooks")
        modules = torch.nn.modules.module
        self._module_hooks = [
            modules.register_module_forward_pre_hook(self._enter_module),
            modules.register_module_forward_hook(self._leave_module, always_call=True),
        ]
        import_module("torch.optim.optimizer").register_optimizer_step_post_hook(self._after_optimizer)
        before(torch.optim.Optimizer, "__init__", self._made_optimizer)

    def forget_modules(self) -> None:
        for hook in self._module_hooks:
            hook.remove()

    def _made_optimizer(self) -> None:
        if not self.has_optimizer:
            self.has_optimizer = True
            self.forget_modules()
            self._on_optimizer()

    def _after_optimizer(self, optimizer: Any, *_: Any) -> None:
        """Of several optimizers, the first that steps."""
        if not self._is_compiling():
            self._optimizer = self._optimizer or id(optimizer)
            if self._optimizer == id(optimizer):
                self._on_step()

    def _enter_module(self, *_: Any) -> None:
        if not self._is_compiling():
            self._thread.depth = getattr(self._thread, "depth", 0) + 1

    def _leave_module(self, module: Any, *_: Any) -> None:
        if self._is_compiling():
            return
        self._thread.depth = max(getattr(self._thread, "depth", 0) - 1, 0)
        if self._thread.depth or self._torch.utils.data.get_worker_info():
            return
        # A transform or a loss is an outermost module too.
        if id(module) not in self._sizes:
            self._sizes[id(module)] = sum(parameter.numel() for parameter in module.parameters())
        if self._sizes[id(module)] > self._model[0]:
            self._model = (self._sizes[id(module)], id(module))
        if self._model[1] == id(module):
            self._on_step()
