"""A step's time by module, and by the user's function. Every figure is a mean for one step of one rank."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sqlalchemy as sa

from profdb.db.tables import code
from profdb.queries.analyses.compiled import hidden_code_notes
from profdb.queries.analyses.ranks.spread import RankSpread, spread, spread_label
from profdb.queries.analyses.steady import FRAME, FUNCTION_COLUMNS, NO_PATHS, OPERATOR, PATH, STACKS_ADVICE, Steady
from profdb.queries.causes.matching import common_module, pattern
from profdb.queries.layout import Layout, Note, Table, file_label, function_label, noted, table
from profdb.queries.results import Tabular
from profdb.queries.scope import Row, Scope, grouped

_IS_MODULE = code.frame.c.kind.in_(("module", "scope"))
_ONLY_RANGES = Note(
    "ranges_for_modules",
    "The run names no modules, so these are the ranges that the program or its framework named. Work outside them is "
    "not listed. In PyTorch, `with_stack=True` records modules.",
)


@dataclass(frozen=True)
class PhaseTime:
    phase: str
    host_ns: float
    """Summed over threads."""
    device_ns: float


@dataclass(frozen=True)
class ModuleTime:
    """Its times include its children's."""

    module: str
    """A `*` stands for the numbers of like instances, which are summed."""
    module_class: str
    depth: int
    instances: int
    calls: float | None
    host_ns: float
    device_ns: float
    phases: list[PhaseTime]
    file: str | None
    line: int | None
    line_kind: str | None = None
    over_ranks: RankSpread | None = None
    """Of its device time, or of the host's without a device."""


@dataclass(frozen=True)
class CodeTime:
    """What a function spends itself and in the framework, without the user's other functions that it calls."""

    function: str | None
    """None for what lies in no function of the user's."""
    file: str | None
    line: int | None
    calls: float | None
    host_ns: float
    device_ns: float
    phases: list[PhaseTime]
    operator: str | None
    """Its costliest operator."""
    line_kind: str | None = None
    """Whether `line` is where the function is `defined`, or the `exact` one."""
    function_class: str | None = None


@dataclass(frozen=True)
class Modules(Tabular):
    modules: list[ModuleTime]
    """Each after its parent, the costliest first."""
    phases: list[PhaseTime]
    operators: list[CodeTime]
    """Only for a run without modules."""
    step_ns: float | None
    """None for a capture without steps, whose figures are totals."""
    notes: list[str]
    coded_notes: list[Note] = field(default_factory=list)

    def layout(self) -> Layout:
        unit, labels = (
            _unit(self.step_ns),
            {"module": lambda row: row["module"].rpartition("/")[2], "file": file_label, "over_ranks": spread_label},
        )
        tables = [
            table("phases", f"Phases in {unit}", self.phases, f"phase {_sides(self.phases)}"),
            _by_phase(
                "module_tree",
                f"{'Named ranges' if _ONLY_RANGES in self.coded_notes else 'Modules'} in {unit}, with their children",
                self.modules,
                self.phases,
                "module {times} over_ranks file",
                headings={"file": "defined at"},
                labels=labels,
                indented="module",
            ),
            _by_phase(
                "own_operators", f"Operators in {unit}", self.operators, self.phases, "operator {times}", most=20
            ),
        ]
        return Layout([], tables, self.notes)


@dataclass(frozen=True)
class Code(Tabular):
    functions: list[CodeTime]
    """The costliest first. For a run without stacks, each is an operator."""
    phases: list[PhaseTime]
    step_ns: float | None
    notes: list[str]
    coded_notes: list[Note] = field(default_factory=list)

    def layout(self) -> Layout:
        has_functions = any(each.function for each in self.functions)
        shown = _by_phase(
            "functions",
            f"{'Functions' if has_functions else 'Operators'} in {_unit(self.step_ns)}, each with its own time",
            self.functions,
            self.phases,
            "function {times} operator" if has_functions else "operator {times}",
            headings={"operator": "mostly"} if has_functions else {},
            labels={"function": lambda row: function_label(row) or "(none of yours)"},
        )
        return Layout([], [shown], self.notes)


def _unit(step_ns: float | None) -> str:
    return "a step" if step_ns else "the whole capture"


def _sides(phases: list[PhaseTime]) -> str:
    return "host_ns device_ns" if any(phase.device_ns for phase in phases) else "host_ns"


def _by_phase(
    name: str, title: str, items: Sequence[ModuleTime | CodeTime], phases: list[PhaseTime], columns: str, **options: Any
) -> Table:
    """Each phase gets a column: of device time, or of the host's if there is no other."""
    side = _sides(phases).split()[-1]
    names = [phase.phase for phase in phases if getattr(phase, side)] if len(phases) > 1 else []
    rows = []
    for item in items:
        spent = {phase.phase: getattr(phase, side) for phase in item.phases}
        rows.append(vars(item) | {f"{phase}_ns": spent.get(phase) or None for phase in names})
    times = " ".join(["calls", _sides(phases), *(f"{phase}_ns" for phase in names)])
    if names and side == "device_ns":
        title += "; the phases are of the device's time"
    return table(name, title, rows, columns.format(times=times), **options)


def modules(scope: Scope, most_depth: int | None, *, instances: bool) -> Modules:
    steady, module = Steady(scope), code.module.c
    is_call = FRAME.c.kind.in_(("module", "annotation")).label("is_call")
    rows = steady.paths(module.module, FRAME.c.phase, FRAME.c.name, is_call) if steady.works else []
    known = scope.rows(
        scope.select(code.module, *module["source_id", "id", "parent_id", "module", "module_class", "file", "line"])
    )
    names_by_id = {(row["source_id"], row["id"]): row["module"] for row in known}
    described = {
        row["module"]: row | {"parent": names_by_id.get((row["source_id"], row["parent_id"]))} for row in known
    }
    within: dict[str, list[Row]] = {}
    for row in rows:
        name = row["module"]
        while name:
            within.setdefault(name, []).append(row)
            name = described[name]["parent"]
    children = grouped(sorted(within), lambda name: described[name]["parent"])
    cost = _cost(rows)
    by_rank = steady.by_rank(module.module, cost)

    def over_ranks(inside: list[Row]) -> RankSpread | None:
        totals = np.sum([by_rank[name] for name in {row["module"] for row in inside}], axis=0) if by_rank else []
        return spread(dict(zip(steady.ranks, map(float, totals), strict=False)), steady.ranks, steady.step_ns)

    def tree(names: list[str], depth: int) -> Iterator[ModuleTime]:
        groups = grouped(names, lambda name: name if instances else pattern(name)).values()
        for alike in sorted(groups, key=lambda alike: -round(sum(row[cost] for name in alike for row in within[name]))):
            first, inside = described[alike[0]], [row for name in alike for row in within[name]]
            own = (
                row
                for row in inside
                if row["is_call"]
                and row["phase"] != "recompute"
                and row["module"] in alike
                and row["module"].endswith(row["name"])
            )
            figures = (sum(row["calls"] for row in own) or None, *_times(inside), _phases(inside))
            yield ModuleTime(
                common_module([*alike]) or "",
                str(first["module_class"]),
                depth,
                len(alike),
                *figures,
                first["file"],
                first["line"],
                "defined" if first["line"] is not None else None,
                over_ranks(inside),
            )
            yield from tree([child for name in alike for child in children.get(name, ())], depth + 1)

    found = list(tree(children.get(None, []), 0))
    no_modules = Note("no_modules", f"The run names no modules, so these are its operators. {STACKS_ADVICE}")
    note = None if found else no_modules if rows else NO_PATHS
    if found and not scope.values(scope.select(code.frame, code.frame.c.id).where(_IS_MODULE).limit(1)):
        note = _ONLY_RANGES
    operators = _operators(steady) if rows and not found else []
    found = [each for each in found if most_depth is None or each.depth < most_depth]
    return Modules(
        found,
        _phases(rows),
        operators,
        steady.step_ns if steady.has_steps else None,
        **noted(note, *hidden_code_notes(scope)),
    )


def functions(scope: Scope, top: int) -> Code:
    steady = Steady(scope)
    is_call = (FRAME.c.kind == "function").label("is_call")
    keys = (
        *FUNCTION_COLUMNS,
        OPERATOR.c.name.label("operator"),
        FRAME.c.phase,
        is_call,
    )
    rows = steady.paths(*keys) if steady.works else []
    cost, found = _cost(rows), []
    for (name, file, line), own in grouped(rows, lambda row: (row["function"], row["file"], row["line"])).items():
        spent: Counter[str] = Counter()
        for row in (row for row in own if row["operator"] and row[cost]):
            spent[row["operator"]] += row[cost]
        calls = sum(row["calls"] for row in own if row["is_call"]) or None
        found.append(
            CodeTime(
                name,
                file,
                line,
                calls,
                *_times(own),
                _phases(own),
                max(sorted(spent), key=spent.__getitem__, default=None),
                own[0]["line_kind"],
                # Several classes may inherit one method.
                own[0]["function_class"] if len({row["function_class"] for row in own}) == 1 else None,
            )
        )
    note = None
    if not any(row["function"] for row in rows):
        found = _operators(steady) if rows else []
        no_stacks = Note("no_stacks", f"The run has no Python stacks, so these are its operators. {STACKS_ADVICE}")
        note = no_stacks if rows else NO_PATHS
    found = [each for each in _costliest(found, cost) if each.host_ns or each.device_ns]
    return Code(
        found[:top],
        _phases(rows),
        steady.step_ns if steady.has_steps else None,
        **noted(note, *hidden_code_notes(scope)),
    )


def _operators(steady: Steady) -> list[CodeTime]:
    name = sa.func.coalesce(OPERATOR.c.name, FRAME.c.name).label("operator")
    is_call = sa.or_(OPERATOR.c.name.is_(None), OPERATOR.c.name == FRAME.c.name).label("is_call")
    rows = steady.paths(
        name, FRAME.c.phase, is_call, where=sa.or_(PATH.operator_id.is_not(None), FRAME.c.kind == "kernel")
    )
    found = [
        CodeTime(
            None, None, None, sum(row["calls"] for row in own if row["is_call"]), *_times(own), _phases(own), operator
        )
        for operator, own in grouped(rows, "operator").items()
    ]
    return _costliest(found, _cost(rows))


def _costliest(found: list[CodeTime], cost: str) -> list[CodeTime]:
    return sorted(
        found,
        key=lambda each: (-round(getattr(each, cost)), -round(each.host_ns), each.function or "", each.operator or ""),
    )


def _cost(rows: list[Row]) -> str:
    return "device_ns" if any(row["device_ns"] for row in rows) else "host_ns"


def _times(rows: list[Row]) -> tuple[float, float]:
    return sum(row["host_ns"] for row in rows), sum(row["device_ns"] for row in rows)


def _phases(rows: list[Row]) -> list[PhaseTime]:
    found = (PhaseTime(phase, *_times(own)) for phase, own in grouped(rows, "phase").items())
    kept = (each for each in found if each.host_ns or each.device_ns)
    return sorted(kept, key=lambda each: (-round(each.device_ns), -round(each.host_ns), each.phase))
