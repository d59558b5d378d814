"""The kinds of step. Only steps of one kind are averaged or compared."""

from collections.abc import Collection

SERVING = ("prefill", "decode")
STEP_PHASES = (None, *SERVING)
"""The values of `v_step.phase`. A training step, and one of no known kind, has none."""


def main_phase(phases: Collection[str | None]) -> str | None:
    """The one that a run's figures are of. A server spends most of its steps decoding."""
    return next((phase for phase in ("decode", "prefill") if phase in phases), None)
