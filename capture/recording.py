"""profdb's side of `run --torch`: what the recorder in a job is told, and what it left."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from profdb.capture import agent
from profdb.capture.agent import provenance

_NO_STEPS = (
    "no process of the job stepped a PyTorch optimizer or called a module. Python's -I, -E and -S keep profdb out"
)


class TorchRecording:
    def __init__(self, steps: int, *, stop: bool) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="profdb-torch-"))
        self._settings = {"folder": str(self.folder), "steps": steps, "stop": stop}

    def variables(self, others: Mapping[str, str]) -> dict[str, str]:
        path = [str(Path(agent.__file__).parent / "startup"), others.get("PYTHONPATH")]
        own = {agent.SETTINGS: json.dumps(self._settings), "PYTHONPATH": os.pathsep.join(filter(None, path))}
        # Tearing CUPTI down between two profiles can crash a job that has graphs.
        return {**provenance.VARIABLES, "TEARDOWN_CUPTI": "0", **others, **own}

    def is_complete(self) -> bool:
        """Every process that began to record is done."""
        began, ended = ({note.stem for note in self.folder.glob(f"*{end}")} for end in (agent.BEGAN, agent.ENDED))
        return bool(began) and began <= ended and not self.failure()

    def traces(self) -> list[Path]:
        return sorted(self.folder.glob("*.pt.trace.json*"))

    def failure(self) -> str | None:
        """Why some process recorded nothing."""
        reasons = [note.read_text() for note in sorted(self.folder.glob(f"*{agent.ENDED}"))]
        if any(reasons) or self.traces():
            return next(filter(None, reasons), None)
        return "the job ended while it was being recorded" if any(self.folder.iterdir()) else _NO_STEPS

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
