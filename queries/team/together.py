"""Shifts that several workloads made together: with one new version or setting, or in one kernel."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median

from profdb.queries.scope import grouped
from profdb.queries.team.standing import Shift

_TOGETHER = timedelta(days=7)


@dataclass(frozen=True)
class SharedChange:
    settings: list[str]
    """The versions and settings that changed in all of them."""
    kernel: str | None
    """If the same one makes up most of each shift."""
    workloads: list[str]
    change_percent: float
    """Their median."""
    started_at: datetime
    """Of the first."""
    others: int | None
    """How many more workloads took those settings without such a shift."""


def shared_changes(shifts: list[Shift], takers: dict[str, set[str]]) -> list[SharedChange]:
    """`takers` has the workloads that took each change of a setting. A shift counts in its largest group."""
    found = []
    for is_slower in (True, False):
        left = [shift for shift in shifts if (shift.change_percent > 0) == is_slower]
        while len(_workloads(group := max(_groups(left), key=lambda of: len(_workloads(of)), default=[]))) > 1:
            found.append(_shared(group, takers))
            left = [shift for shift in left if shift not in group]
    return sorted(found, key=lambda change: (-len(change.workloads), -change.change_percent))


def _workloads(shifts: list[Shift]) -> list[str]:
    return sorted({shift.workload for shift in shifts})


def _groups(shifts: list[Shift]) -> Iterator[list[Shift]]:
    """Those of a setting come first, since a new library also moves kernels."""
    for setting in Counter(setting for shift in shifts for setting in shift.settings):
        yield [shift for shift in shifts if setting in shift.settings]
    for kernel, alike in grouped((shift for shift in shifts if not shift.settings), lambda shift: shift.kernel).items():
        for first in alike if kernel else ():
            yield [shift for shift in alike if timedelta(0) <= shift.started_at - first.started_at <= _TOGETHER]


def _shared(group: list[Shift], takers: dict[str, set[str]]) -> SharedChange:
    settings = [setting for setting in group[0].settings if all(setting in shift.settings for shift in group)]
    kernels, workloads = {shift.kernel for shift in group}, _workloads(group)
    took = [takers.get(setting, set()) for setting in settings]
    return SharedChange(
        settings,
        kernels.pop() if len(kernels) == 1 else None,
        workloads,
        median(shift.change_percent for shift in group),
        min(shift.started_at for shift in group),
        len(set.intersection(*took) - set(workloads)) if took else None,
    )
