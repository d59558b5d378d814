"""A source's work as a sequence, by which repeats are judged and a period is found."""

import re
from collections.abc import Iterable

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask, column, concatenate, take
from profdb.ingest.rollup.catalog import COMPUTE, Catalog
from profdb.ingest.rollup.launches import Launches

FEWEST_REPEATS = 3
BACKWARD = re.compile(r"^autograd::engine::evaluate_function: |^torch::autograd::|^(\w+::)*\w+Backward\d*$")
_MEETS_HOST = re.compile(
    r"HtoD|DtoH|H2D|D2H|HostToDevice|DeviceToHost|Host -> Device|Device -> Host|(Device|Stream|Event|Ctx)Synchronize"
)
_MOST_OF_THE_WORK = 0.6
_MOST_CALLS_IN_A_PERIOD = 4
_CANDIDATES = 60
# So many operators that run once in a longer period show that the shorter one is a layer.
_OPERATORS_OF_A_PASS = 5


class _BackwardPasses:
    """A pass goes down the sequence numbers of its forward operators, so a higher one starts the next."""

    def __init__(self, catalog: Catalog) -> None:
        self._is_backward = catalog.named(BACKWARD) & catalog.nested
        self._is_operator = catalog.operator
        self._by_number, self._by_turn = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        self._reach = self._highest = NULL
        self._in_forward = True

    def add(self, slices: Columns) -> None:
        starts, backward = slices["start_ns"], self._is_backward[slices["site_id"]]
        reach = np.maximum.accumulate(np.r_[self._reach, np.where(backward, starts + slices["dur_ns"], NULL)])
        outer = np.flatnonzero((backward | self._is_operator[slices["site_id"]]) & (starts >= reach[:-1]))
        numbered = outer[backward[outer]]
        highest = np.maximum.accumulate(np.r_[self._highest, column(slices, "sequence_number")[numbered]])
        self._by_number.append(starts[numbered[highest[1:] > highest[:-1]]])
        # Without numbers, one starts where backward operators take over from others.
        forward = np.r_[self._in_forward, ~backward[outer]]
        self._by_turn.append(starts[outer[forward[:-1] & ~forward[1:]]])
        self._reach, self._highest, self._in_forward = int(reach[-1]), int(highest[-1]), bool(forward[-1])

    def starts(self) -> Ints:
        return np.concatenate(self._by_turn if self._highest == NULL else self._by_number)


class Work:
    """The kernels in the order of their launches; without a device, the operators."""

    def __init__(self, catalog: Catalog, launches: Launches, buckets: Iterable[Columns]) -> None:
        has_device = bool((catalog.on_device & catalog.launched).any())
        is_work = catalog.launched & (catalog.role == COMPUTE) if has_device else catalog.operator
        meets_host, passes = catalog.named(_MEETS_HOST), _BackwardPasses(catalog)
        nothing = np.zeros(0, np.int64)
        parts = [{"at": nothing, "key": nothing}]
        meetings = [nothing]
        self.first_ns, self.last_ns = 2**62, -(2**62)
        """How far the host's calls and the device's work reach."""
        for slices in buckets:
            slices = take(slices, slices["dur_ns"] != NULL)
            sites, starts, ends = slices["site_id"], slices["start_ns"], slices["start_ns"] + slices["dur_ns"]
            work = take(slices, is_work[sites])
            parts.append({"at": launches.times(work), "key": catalog.key_op[catalog.op[work["site_id"]]]})
            meetings.append(launches.times(take(slices, meets_host[sites] & catalog.on_device[sites])))
            meetings.append(starts[meets_host[sites] & catalog.launch[sites]])
            reaching = is_work[sites] | catalog.operator[sites] | catalog.launch[sites]
            self.first_ns = int(starts[reaching].min(initial=self.first_ns))
            self.last_ns = int(ends[reaching].max(initial=self.last_ns))

            passes.add(slices)
        work = concatenate(parts)
        work = take(work, np.argsort(work["at"], kind="stable"))
        self._times, self._keys = work["at"], work["key"]
        self._meetings, self._passes = np.sort(np.concatenate(meetings)), passes.starts()

    def count(self, start: int, end: int) -> int:
        return int(np.searchsorted(self._times, end) - np.searchsorted(self._times, start))

    def one_for_each_pass(self, edges: Ints, origin: str) -> Ints:
        """Of several optimizers in a row the last, and of several loaders the first."""
        edges = np.unique(edges)
        apart = _holding(self._passes, edges)
        if not apart.any():
            return edges
        kept: Ints = edges[np.r_[apart, True] if origin == "optimizer" else np.r_[True, apart]]
        return kept

    def starts_of_like(self, starts: Ints, ends: Ints) -> Ints | None:
        """The starts of the calls that hold work, if they are alike and together hold most of it."""
        held = np.searchsorted(self._times, ends) - np.searchsorted(self._times, starts)
        covered = np.cumsum(
            np.bincount(np.searchsorted(self._times, starts), minlength=len(self._times) + 1)
            - np.bincount(np.searchsorted(self._times, ends), minlength=len(self._times) + 1)
        )
        working = np.unique(starts[held > 0])
        holds_most = np.count_nonzero(covered) >= _MOST_OF_THE_WORK * len(self._times)
        return (
            working
            if len(working) >= FEWEST_REPEATS and holds_most and _are_alike(held[held > 0], 0.25, 2 / 3)
            else None
        )

    def period(self) -> Ints | None:
        """When each repeat starts, by a kernel that marks the period."""
        counts = np.bincount(self._keys)
        firsts = np.full(len(counts), len(self._keys))
        np.minimum.at(firsts, self._keys, np.arange(len(self._keys)))
        repeated = np.flatnonzero(counts >= FEWEST_REPEATS).tolist()
        # Of the operators that run equally often, the earliest is likeliest to open the period.
        by_count = {counts[key]: key for key in sorted(repeated, key=lambda key: -firsts[key])}
        with_pass, with_meeting = [], []
        for count in sorted(by_count)[:_CANDIDATES]:
            places = np.flatnonzero(self._keys == by_count[count])
            for every in range(1, _MOST_CALLS_IN_A_PERIOD + 1):
                marks = places[::every]
                holds_most = marks[-1] - marks[0] >= _MOST_OF_THE_WORK * len(self._keys) * (1 - 1 / len(marks))
                if len(marks) >= FEWEST_REPEATS and holds_most and _are_alike(np.diff(marks), 0.05, 0.85):
                    edges = np.unique(self._times[marks])
                    if _mostly(holds := _holding(self._passes, edges)):
                        with_pass.append((2 * int(holds.sum()) - len(holds), -float(np.diff(marks).std()), edges))
                    elif _mostly(_holding(self._meetings, edges)):
                        with_meeting.append((every == 1 and (counts == count).sum() >= _OPERATORS_OF_A_PASS, edges))
        if with_pass:
            # One pass in each repeat, and none without; then the most regular.
            return max(with_pass, key=lambda option: option[:2])[2]
        passes = [edges for is_pass, edges in with_meeting if is_pass]
        return min(passes, key=len) if passes else max((edges for _, edges in with_meeting), key=len, default=None)


def _holding(moments: Ints, edges: Ints) -> Mask:
    """Which of the stretches between the edges hold a moment."""
    return np.diff(np.searchsorted(moments, edges)) > 0


def _mostly(holds: Mask) -> bool:
    return len(holds) >= FEWEST_REPEATS - 1 and 2 * int(holds.sum()) > len(holds)


def _are_alike(counts: Ints, tolerance: float, share: float) -> bool:
    """Whether that share of them lies within that part of their median."""
    usual = np.median(counts)
    return bool(np.mean(np.abs(counts - usual) <= tolerance * usual) >= share)
