"""What `diagnose` looks for. A new kind of finding is a function here, and its name in `diagnosis.py`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    code: str
    title: str
    ranks: list[int]
    """Empty if it is about the whole run."""
    evidence: str
    advice: str
    at_stake_ns: float | None = None
    """For one step, or for a capture without steps; for compilations on an IPU, for the run."""
    step_percent: float | None = None
    phase: str | None = None
    """Which of a server's steps it is about."""
    gain_ns: float | None = None
    """The step time that fixing it alone would give back. Gains overlap, so they do not add up."""
    gain_from: str | None = None
    """`replay` of the critical path; or `bound`, where only an upper limit is known."""
    place: str | None = None
    """In the user's code."""
    operator: str | None = None
    """The key of the operator that it is about."""
