"""Why one run's step takes another time than another's: first changed work, then the same work at another speed."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from statistics import fmean

import sqlalchemy as sa

from profdb.db.meanings.names import Names
from profdb.db.meanings.steps import SERVING, SIZE_COLUMNS
from profdb.db.tables import code, runs
from profdb.queries.causes import headlines, trees, work
from profdb.queries.causes.cause import Cause, Headline, WorkChange
from profdb.queries.causes.growth import counted_growth
from profdb.queries.causes.matching import Matching
from profdb.queries.causes.speed import Speed
from profdb.queries.causes.trees import Spread, Work
from profdb.queries.layout import Note
from profdb.queries.scope import SOURCE, grouped

__all__ = ["Cause", "Explainer", "Explanation", "Headline", "WorkChange"]

MOST_RANKS = 4
_OTHER_LOAD = 0.02
_WORK = code.work.c


@dataclass(frozen=True)
class Explanation:
    causes: list[Cause] = field(default_factory=list)
    added_share: float = 0
    """The time of the changed work, as a part of the step that the old work would have taken. It is net, and
    of the worst rank."""
    notes: list[Note] = field(default_factory=list)
    headlines: list[Headline] = field(default_factory=list)
    is_priced: bool = True
    """False if the runs share too little work to tell the machines' speeds. `added_share` is then as measured."""
    is_comparable: bool = True
    """False for two servers under different loads, whose work tells nothing of their code."""
    growth: float | None = None
    """If the work is not priced, but only grew: by what part, counted in elements."""
    is_slower_host: bool = False
    """The same work lost time only because all that the host does is slower alike."""

    @property
    def of_work(self) -> list[Cause]:
        return [cause for cause in self.causes if cause.work_changed]


class Explainer:
    def __init__(
        self, connection: sa.Connection, run_ids: list[int] | sa.Select[tuple[int]], phase: str | None = None
    ) -> None:
        columns = [
            SOURCE[name] if name in ("rank", "format", "basis", "device_model") else _WORK[name]
            for name in Work._fields
        ]
        query = sa.select(SOURCE.run_id, *columns).join_from(runs.source, code.work)
        query = query.where(_WORK.phase == phase) if phase else query.where(_WORK.counted, SOURCE.counts)
        found = connection.execute(query.where(SOURCE.run_id.in_(run_ids), _WORK.steps > 0).order_by(SOURCE.id)).all()
        self.works: dict[int, list[Work]] = {
            run_id: [Work(*row[1:]) for row in rows] for run_id, rows in grouped(found, lambda row: row[0]).items()
        }
        self._tree = lru_cache(maxsize=2 * MOST_RANKS)(lambda of: trees.load(connection, of, self._names))
        self._names = Names()
        self.explain = lru_cache(maxsize=8)(self._explain)
        self._same: set[tuple[str, str]] = set()
        """Digests that differ only in what is no change of work."""

    def _explain(self, base_id: int, new_id: int) -> Explanation:
        pairs = self.pairs(base_id, new_id)
        if not pairs:
            unlike = Note(
                "steps_on_one_side", "One run has steps and the other has none, so their work is not compared."
            )
            return Explanation(notes=[unlike] if base_id in self.works and new_id in self.works else [])
        if any(self._loads_differ(*pair) for pair in pairs):
            loads = Note("loads_differ", "The servers' loads differ, so their steps' work is not compared.")
            return Explanation(notes=[loads], is_comparable=False)
        # Ranks whose work differs go first, one of each sort; then those whose step grew most beside the others'.
        pairs.sort(
            key=lambda pair: (not self._may_differ(*pair), -abs(pair[1].step_ns - pair[0].step_ns), pair[1].rank)
        )
        sorts = grouped(pairs, lambda pair: (pair[0].digest, pair[1].digest)).values()
        chosen = list(dict.fromkeys([*(alike[0] for alike in sorts), *pairs]))[:MOST_RANKS]
        found = [self.between(*pair) for pair in chosen]
        notes = list(dict.fromkeys(note for each in found for note in each.notes))
        if len(chosen) < len(pairs):
            ranks = ", ".join(map(str, sorted(new.rank for _, new in chosen)))
            notes.append(Note("some_ranks", f"The causes are those of ranks {ranks}, of {len(pairs)} ranks."))
        worst = max(found, key=lambda each: each.added_share)
        causes = _over_ranks([cause for each in found for cause in each.causes], len(chosen))
        told = list({headline.code: headline for each in found[::-1] for headline in each.headlines}.values())
        is_host = all(each.is_slower_host for each in found)
        return replace(worst, causes=_best_first(causes), notes=notes, headlines=told, is_slower_host=is_host)

    def changed_work(self, base_id: int, new_id: int) -> Explanation:
        """Quick where the work is the same, and then empty."""
        differing = [pair for pair in self.pairs(base_id, new_id) if self._may_differ(*pair)]
        if not differing:
            return Explanation()
        found = self.explain(base_id, new_id)
        if found.is_comparable and not found.of_work and len(differing) <= MOST_RANKS:
            self._same |= {(base.digest, new.digest) for base, new in differing}
        return found

    def between(self, base: Work, new: Work) -> Explanation:
        matching = Matching(self._tree(base), self._tree(new))
        changed, speed = work.Search(matching, self._names).found, Speed(matching)
        told = headlines.of_work(matching.base, matching.new, self._names) if changed else []
        for found in changed:
            found.follows = next((headline.code for headline, explains in told if explains(found)), None)
        of_work = work.causes(changed, speed)
        codes = (each.headline.code for each in told)
        moves_all = next((code for code in codes if code in headlines.OF_SIZES or not speed.is_priced), None)
        of_time = [cause if cause.kind == "machine" else replace(cause, follows=moves_all) for cause in speed.causes()]
        is_host = [cause.kind for cause in of_time if cause.change_ns > 0] == ["machine"] and speed.only_host_moved
        causes = _best_first([replace(cause, ranks=[new.rank]) for cause in (*of_work, *of_time)])
        left_out = f"Only one run has {' and '.join(matching.left_out)}, so the work is compared without."
        notes = [Note("recorded_on_one_side", left_out)] if matching.left_out else []
        # The same samples in more passes read the weights more often, and compute no more.
        is_counted = not speed.is_priced and (base.passes == new.passes or base.samples != new.samples)
        growth = counted_growth(matching.base, matching.new, on_device=matching.has_device) if is_counted else None
        share = _net_share(of_work, base.step_ns * speed.factor, new.step_ns)
        return Explanation(
            causes,
            share,
            notes,
            [each.headline for each in told],
            speed.is_priced,
            growth=growth,
            is_slower_host=is_host,
        )

    def _loads_differ(self, base: Work, new: Work) -> bool:
        if base.basis not in SERVING or base.input_tokens or new.input_tokens:
            return False  # generate() has the sizes that its script chose.
        before, after = (getattr(of, SIZE_COLUMNS[base.basis]) for of in (base, new))
        return bool(before and after and abs(after / before - 1) > _OTHER_LOAD)

    def _may_differ(self, base: Work, new: Work) -> bool:
        if base.digest != new.digest and (base.digest, new.digest) not in self._same:
            return True
        old, now = (Spread(side.elements, side.elements_deviation**2) for side in (base, new))
        return bool(old.variance or now.variance) and work.shifted(old, now, (base.steps, new.steps))

    def pairs(self, base_id: int, new_id: int) -> list[tuple[Work, Work]]:
        """For each rank that both have, its fullest source; of one format if they share one."""
        old, new = (grouped(self.works.get(run_id, ()), lambda of: of.rank) for run_id in (base_id, new_id))
        ranks = [(rank, rank) for rank in old if rank in new] or ([(min(old), min(new))] if old and new else [])
        pairs = []
        for before, after in ranks:
            shared = {of.format for of in old[before]} & {of.format for of in new[after]}
            first, second = (
                _fullest([of for of in side if of.format in shared] or side) for side in (old[before], new[after])
            )
            if (first.basis == "capture") == (second.basis == "capture"):
                pairs.append((first, second))
        return pairs


def _fullest(works: list[Work]) -> Work:
    stepped = [of for of in works if of.basis != "capture"] or works
    best_format = max(stepped, key=lambda of: of.elements).format
    return max((of for of in stepped if of.format == best_format), key=lambda of: (of.steps, of.source_id))


def _over_ranks(causes: list[Cause], examined: int) -> list[Cause]:
    alike = grouped(
        causes, lambda c: (c.kind, c.module, c.function, c.operator, c.kernel, c.phase, c.follows, c.change_ns > 0)
    )
    merged = []
    for of in alike.values():
        change_ns, ranks = fmean(c.change_ns for c in of), sorted({c.ranks[0] for c in of})
        merged.append(replace(of[0], change_ns=change_ns, ranks=ranks, on_all_ranks=len(ranks) == examined))
    return merged


def _net_share(of_work: list[Cause], expected_ns: float, measured_ns: float) -> float:
    """`expected_ns` is the old step at the new machine's speed."""
    if not expected_ns:
        return 0
    added = sum(cause.change_ns for cause in of_work)
    # New work may also spare Python's time around the old, which only the whole step shows.
    replaces = sum(min(cause.change_ns, 0) for cause in of_work) < -0.01 * expected_ns
    return (min(added, measured_ns - expected_ns) if replaces else added) / expected_ns


def _best_first(causes: list[Cause]) -> list[Cause]:
    """Changed work first, and in each sort those that go the way of their sum.

    Work that changed only in the backward pass mostly follows from an edit elsewhere.
    """
    grows = {of: sum(c.change_ns for c in causes if c.work_changed == of) >= 0 for of in (True, False)}

    def rank(cause: Cause) -> tuple[object, ...]:
        is_growth = grows[cause.work_changed]
        with_sum_ns = cause.change_ns if is_growth else -cause.change_ns
        # A few added calls may measure as a saving by chance.
        is_against = (cause.change_ns >= 0) != is_growth and not (is_growth and _only_adds_calls(cause))
        is_gradient = cause.work_changed and cause.phase == "backward"
        size_ns = abs(cause.change_ns) if is_against else with_sum_ns
        return not cause.work_changed, not cause.is_edited_line, is_against, is_gradient, -size_ns, cause.place

    return sorted(causes, key=rank)


def _only_adds_calls(cause: Cause) -> bool:
    calls = [change for change in cause.changes if change.what == "calls"]
    return bool(calls) and all(float(change.new) > float(change.base) for change in calls)
