"""Phrases for messages."""

from collections.abc import Sequence

_MOST_RANKS_NAMED = 8

STALE = {
    "rollups": "An older profdb made its roll-ups, so its figures may be wrong or missing. Run `profdb db rebuild`.",
    "pruned": "An older profdb made its roll-ups, and its events are gone. Only `profdb ingest --force` can mend it.",
    "reader": "An older reader may have passed over part of its files. `profdb ingest --force` reads them again.",
}
"""What each value of `v_source.stale` means to the run's owner."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Sequence[object], most: int = 3) -> str:
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


def named_ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {some(ranks, _MOST_RANKS_NAMED)}"


def operator_in_phase(operator: str, own_phase: str, phase: str) -> str:
    """What runs in a backward pass below a forward operator is that operator's gradient."""
    return f"{operator} (backward)" if phase == "backward" != own_phase else operator
