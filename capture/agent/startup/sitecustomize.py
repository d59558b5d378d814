"""Runs the user's own `sitecustomize`, and starts profdb's recorder if the process ever imports PyTorch."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load(spec: Any) -> None:
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _start_recorder(torch: Any) -> None:
    try:
        _load(
            importlib.util.spec_from_file_location("_profdb_agent", os.path.join(os.path.dirname(_HERE), "__init__.py"))
        )
        importlib.import_module("_profdb_agent.recorder").install(torch)
    except Exception as error:
        print(f"profdb cannot profile this process: {error!r}", file=sys.stderr)


class _AfterTorch:
    """A finder that finds nothing of its own, and only adds a last step to the import of PyTorch."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_start(module: Any) -> None:
                run(module)
                if module.__name__ == "torch" and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    _start_recorder(module)

            spec.loader.exec_module = run_and_start
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterTorch())
    _elsewhere = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    if _users_own := importlib.machinery.PathFinder.find_spec("sitecustomize", _elsewhere):
        _load(_users_own)
