"""Where the same work took another time, and how much of that is the machine's."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import log, sqrt
from typing import NamedTuple

from profdb.queries.causes.cause import Cause, Place
from profdb.queries.causes.matching import OWN_CODE, Matching, Pair, common_module, without_instance
from profdb.queries.causes.trees import Node
from profdb.queries.scope import grouped, percent

_OF_STEP = 0.01
_LEAST_NOISE, _DEVIATIONS = 0.03, 3
_FEWEST_OPERATORS = 5
# It looks like the machine if this share of the operators moved one way, and the step by this much.
_ALIKE, _LEAST_DRIFT = 0.7, 0.03
_PLACES_FOR_A_KERNEL = 3
# The machine's speed is told by the work that both runs share, if that is so much of either's time.
_LEAST_SHARED = 0.25
# A machine that is this much slower or faster is so unevenly. A place then stands out only at twice the rule.
_OTHER_MACHINE = 1.25


class _Drift(NamedTuple):
    factor: float = 1
    """How much longer the same work takes, as a rule."""
    noise: float = _LEAST_NOISE
    """By what part operators differ from that rule."""
    is_alike: bool = False

    def beyond(self, base: float, new: float) -> float:
        """The change that neither the rule explains nor the rule makes up, as it would for a sleep."""
        return _between(new - self.factor * base, new - base)


@dataclass(slots=True)
class _Left:
    """What no cause explains yet of a pair's change, and of its time."""

    pair: Pair
    change_ns: float = 0
    base_ns: float = 0
    variance: float = 0
    noise_ns: float = 0
    children: list["_Left"] = field(default_factory=list)


class Speed:
    def __init__(self, matching: Matching) -> None:
        """After the changes of work are marked."""
        self._matching = matching
        self._step_ns = matching.base.work.step_ns or matching.base.root.host_ns or matching.base.root.device_ns
        self._own = {id(pair): _own(pair) for pair in _unchanged(matching.root)}
        same = list(self._own.values())
        side = "device_ns" if matching.has_device else "host_ns"
        shared = [(b, n) for b, n in same if getattr(b, side) > 0 and getattr(n, side) > 0]
        self.is_priced = all(
            sum(getattr(of[place], side) for of in shared) >= _LEAST_SHARED * getattr(tree.root, side)
            for place, tree in enumerate((matching.base, matching.new))
        )
        """False if too little is shared. Both runs then count as on one machine, and their measured times decide."""
        self._host = self._device = _Drift()
        if self.is_priced:
            self._host = _drift([(b.name, b.host_ns, n.host_ns) for b, n in same if b.kind != "sync"])
            self._device = _drift([(b.name, b.device_ns, n.device_ns) for b, n in same if not b.role])

    @property
    def factor(self) -> float:
        return (self._device if self._matching.has_device else self._host).factor

    def own_time(self, pair: Pair) -> float:
        """What a change of work costs. The host's part counts as far as the device waited for it."""
        base, new = (side or _nothing(pair.node) for side in (pair.base, pair.new))
        host = new.host_ns - self._host.factor * base.host_ns
        if not self._matching.has_device:
            return host
        device = new.device_ns - self._device.factor * base.device_ns
        waited = [side.drained_ns + side.idle_ns for side in (base, new)]
        return max(device, min(max(host, -waited[0]), waited[1]), key=abs)

    def causes(self) -> list[Cause]:
        found = list(self._explain([self._left(self._matching.root)], None))
        drift = self._device if self._matching.has_device else self._host
        if drift.is_alike and not 1 / _OTHER_MACHINE < drift.factor < _OTHER_MACHINE:
            found = [cause for cause in found if self._stands_out_of_machine(cause, drift.factor)]
        return _by_kernel(found) + list(self._machine(sum(cause.change_ns for cause in found)))

    def _stands_out_of_machine(self, cause: Cause, factor: float) -> bool:
        ratio = 1 + (cause.change_percent or 100 * factor) / 100 / factor
        return not 0.5 < ratio < 2 and abs(cause.change_ns) > 0.25 * abs(factor - 1) * self._step_ns

    def _left(self, pair: Pair) -> _Left:
        base, new = self._own[id(pair)]
        steps = (self._matching.base.work.steps, self._matching.new.work.steps)
        left = _Left(pair, children=[self._left(child) for child in pair.children if id(child) in self._own])
        host = self._host.beyond(base.host_ns, new.host_ns)
        if self._matching.has_device:
            left.change_ns, left.base_ns = self._device.beyond(base.device_ns, new.device_ns), base.device_ns
            left.variance = base.device_variance / steps[0] + new.device_variance / steps[1]
            left.noise_ns = self._device.noise * max(1, self._device.factor) * base.device_ns
            host = _between(new.idle_ns - base.idle_ns, host)
        if host or not self._matching.has_device:
            left.change_ns += host
            left.base_ns += base.host_ns
            left.variance += base.host_variance / steps[0] + new.host_variance / steps[1]
            left.noise_ns += self._host.noise * max(1, self._host.factor) * base.host_ns
        return left

    def _explain(self, alike: list[_Left], operator: str | None) -> Iterator[Cause]:
        """`alike` are one path in all instances of its modules. The deepest paths take their part first."""
        node = alike[0].pair.node
        operator = operator or (node.name if node.kind == "operator" else None)
        children = (child for left in alike for child in left.children)
        for group in grouped(children, lambda left: _likeness(left.pair.node)).values():
            yield from self._explain(group, operator)
        for left in alike:
            for child in left.children:
                left.change_ns += child.change_ns
                left.base_ns += child.base_ns
                left.variance += child.variance
                left.noise_ns += child.noise_ns
        top = max(alike, key=lambda left: abs(left.change_ns))
        moved = [left for left in alike if left.change_ns * top.change_ns >= 0.25 * top.change_ns**2]
        chosen = next((some for some in (moved, alike) if self._stands_out(some) and self._is_most(some, alike)), None)
        if not chosen or node.kind == "root":
            return
        change_ns, base_ns = (sum(getattr(left, name) for left in chosen) for name in ("change_ns", "base_ns"))
        module = common_module([left.pair.node.place.module for left in chosen])
        is_code = node.kind in ("module", "scope", "function") or node.name == OWN_CODE
        yield Cause(
            **top.pair.node.place._replace(module=module)._asdict(),
            operator=operator or (None if is_code else node.name),
            change_ns=change_ns,
            work_changed=False,
            kind="time",
            phase=node.phase,
            kernel=node.name if node.kind == "kernel" and operator else None,
            change_percent=percent(change_ns, base_ns),
            instances=len({left.pair.node.place.module for left in chosen}),
        )
        for left in chosen:
            left.change_ns = left.base_ns = left.variance = left.noise_ns = 0

    @staticmethod
    def _is_most(some: list[_Left], alike: list[_Left]) -> bool:
        """Instances that moved the other way show that these few were merely unlucky."""
        change = sum(left.change_ns for left in some)
        return sum(left.change_ns for left in alike) / change > 0.5

    def _stands_out(self, some: list[_Left]) -> bool:
        change = abs(sum(left.change_ns for left in some))
        if change < max(_OF_STEP * self._step_ns, 1):
            return False
        # The instances of one step share its luck.
        error = sum(sqrt(max(left.variance, 0)) for left in some)
        return change > _DEVIATIONS * sqrt(error**2 + sum(left.noise_ns for left in some) ** 2)

    @cached_property
    def _moved_ns(self) -> tuple[float, float]:
        """How much longer the same work takes on the host, as far as a device waits for that, and on the device."""
        same = list(self._own.values())
        host = sum(n.host_ns - b.host_ns for b, n in same if b.kind != "sync")
        if self._matching.has_device:
            host = _between(sum(n.idle_ns - b.idle_ns for b, n in same), host)
        return host, sum(n.device_ns - b.device_ns for b, n in same if not b.role)

    @property
    def only_host_moved(self) -> bool:
        """The device's own work kept its speed."""
        host, device = self._moved_ns
        return abs(device) < min(abs(host), _OF_STEP * self._step_ns)

    def _machine(self, explained_ns: float) -> Iterator[Cause]:
        host, device = self._moved_ns
        drift, change = self._device if abs(device) > abs(host) else self._host, host + device - explained_ns
        if drift.is_alike and abs(change) >= max(_LEAST_DRIFT * self._step_ns, 1) and (drift.factor - 1) * change > 0:
            base, new = self._matching.base.work, self._matching.new.work
            varies = bool(base.elements_deviation or new.elements_deviation) and base.elements
            kind = "inputs" if varies and (new.elements / base.elements - 1) / (drift.factor - 1) > 0.5 else "machine"
            yield Cause(None, None, None, None, None, change, False, kind, change_percent=100 * (drift.factor - 1))


def _unchanged(pair: Pair) -> Iterator[Pair]:
    waiting = [pair]
    while waiting:
        if not (pair := waiting.pop()).changed:
            waiting += pair.children
            yield pair


def _own(pair: Pair) -> tuple[Node, Node]:
    """Both sides without the paths that are matched below them."""
    if not pair.children and pair.base and pair.new:
        return pair.base, pair.new
    base, new = (replace(side) if side else _nothing(pair.node) for side in (pair.base, pair.new))
    for child in pair.children:
        for own, side in ((base, child.base), (new, child.new)):
            if side:
                own.absorb(side, -1)
    return base, new


def _nothing(like: Node) -> Node:
    nothing = replace(like, children=[])
    nothing.absorb(like, -1)
    return nothing


def _between(value: float, limit: float) -> float:
    """The value, kept between zero and the limit."""
    return sorted((0, value, limit))[1]


def _likeness(node: Node) -> tuple[str, str, str]:
    return node.kind, without_instance(node.name) if node.kind in ("module", "scope") else node.name, node.phase


def _drift(times: list[tuple[str, float, float]]) -> _Drift:
    """Each operator votes with the root of its time, so that neither the largest nor the many tiny ones decide."""
    sums: dict[str, list[float]] = defaultdict(lambda: [0, 0])
    for name, base, new in times:
        if base > 0 and new > 0:
            sums[name][0] += base
            sums[name][1] += new
    if len(sums) < _FEWEST_OPERATORS:
        return _Drift()
    votes = [(new / base, sqrt(base)) for base, new in sums.values()]
    factor = _median(votes)
    noise = 1.5 * _median([(abs(log(ratio / factor)), weight) for ratio, weight in votes])
    along = sum(weight for ratio, weight in votes if (ratio - 1) * (factor - 1) > 0.25 * (factor - 1) ** 2)
    is_alike = along >= _ALIKE * sum(weight for _, weight in votes)
    if not is_alike and abs(factor - 1) > _LEAST_DRIFT:
        return _Drift(1, max(noise / _DEVIATIONS, _LEAST_NOISE))
    return _Drift(factor, max(noise, _LEAST_NOISE), is_alike)


def _median(votes: list[tuple[float, float]]) -> float:
    half = sum(weight for _, weight in votes) / 2
    return next(value for value, weight in sorted(votes) if (half := half - weight) <= 0)


def _by_kernel(causes: list[Cause]) -> list[Cause]:
    """An operator that is slower wherever it is called is one cause."""
    result = []
    for (operator, *_), alike in grouped(causes, lambda c: (c.operator, c.kernel, c.phase, c.change_ns > 0)).items():
        if not operator or len(alike) < _PLACES_FOR_A_KERNEL:
            result += alike
            continue
        change = sum(cause.change_ns for cause in alike)
        base = sum(100 * cause.change_ns / cause.change_percent for cause in alike if cause.change_percent)
        anywhere = replace(alike[0], **Place()._asdict(), instances=1)
        module = common_module([cause.module for cause in alike])
        result.append(replace(anywhere, module=module, change_ns=change, change_percent=percent(change, base)))
    return result
