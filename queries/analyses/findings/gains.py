"""What fixing each finding would give back: by a replay where the events allow one, else by an upper bound."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache

from profdb.db.errors import NotFoundError
from profdb.queries.analyses.critical import Replay
from profdb.queries.analyses.critical.events import Slice
from profdb.queries.analyses.findings import Finding
from profdb.queries.scope import Scope

_MOST_SLICES = 20_000
_Factor = Callable[[Slice], float | None]
_FIXES: dict[str, _Factor] = {
    "input_starvation": lambda work: 0 if work.role == "input" else None,
    "exposed_communication": lambda work: 0 if work.on_device and work.role == "communication" else None,
    "exposed_copies": lambda work: 0 if work.on_device and work.role == "memory" else None,
}


def with_gains(scope: Scope, findings: list[Finding], whole_ns: float, dominant: set[str]) -> list[Finding]:
    """An operator cannot vanish, so the gain of the `dominant` one is that of halving it."""
    fixes = _FIXES | {"dominant_operator": lambda work: 0.5 if work.key in dominant else None}

    @cache
    def replay(rank: int | None) -> Replay | None:
        with suppress(NotFoundError):
            return Replay(replace(scope, rank=rank), _MOST_SLICES, refuses_more=True)
        return None

    def gain(finding: Finding) -> Finding:
        bound = (finding.at_stake_ns or 0) / (2 if finding.code == "dominant_operator" else 1)
        fix, rank = fixes.get(finding.code), next(iter(finding.ranks), scope.rank)
        steps = replay(rank) if fix else None
        if fix and steps and steps.step_ns and any(fix(work) is not None for work in steps.stretch.slices):
            share = max(0, 1 - steps.predict(fix) / steps.step_ns)
            return replace(finding, gain_ns=share * whole_ns, gain_from="replay")
        return replace(finding, gain_ns=bound, gain_from="bound")

    found = [finding if finding.at_stake_ns is None else gain(finding) for finding in findings]
    if not (slow := next((finding for finding in found if finding.code == "slow_rank"), None)):
        return found
    return [finding if finding is slow or not finding.gain_ns else _beside(finding, slow) for finding in found]


def _beside(finding: Finding, slow: Finding) -> Finding:
    """Others wait for a slow rank in their collectives, and once it has caught up they set the pace."""
    gain, delay = finding.gain_ns or 0, slow.gain_ns or 0
    if finding.code == "exposed_communication":
        return replace(finding, gain_ns=max(0, gain - delay))
    return replace(finding, gain_ns=min(gain, delay)) if finding.ranks == slow.ranks else finding
