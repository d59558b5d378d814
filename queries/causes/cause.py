"""One reason why a step's time changed."""

from dataclasses import dataclass, field

from profdb.db.units import duration, shortened
from profdb.db.words import counted, named_ranks

_WIDEST = 60


@dataclass(frozen=True)
class WorkChange:
    operator: str
    """An operator, a kernel, a module or a library's function."""
    what: str
    """`calls`, `shapes`, `types` or `kernel`; or `elements` of its inputs, where shapes vary by step."""
    base: float | str
    new: float | str
    """Calls and elements are for one step and one instance of the module."""

    def __str__(self) -> str:
        name = shortened(self.operator, _WIDEST)
        if isinstance(self.base, str) or isinstance(self.new, str):
            return f"{name}, {self.what} {shortened(str(self.base), _WIDEST)} → {shortened(str(self.new), _WIDEST)}"
        return f"{name}, {_amount(self.base)} → {_amount(self.new)} {self.what} a step"


@dataclass(frozen=True)
class Cause:
    module: str | None
    """A number that differs between its instances is `*`."""
    function: str | None
    file: str | None
    line: int | None
    """Where the function begins."""
    operator: str | None
    change_ns: float
    """For one step, over all instances. Without what the machine explains."""
    work_changed: bool
    kind: str
    """`work`; `time` for the same work; `machine` if everything moved alike; `inputs` if the steps' sizes did."""
    changes: list[WorkChange] = field(default_factory=list)
    """What changed in the work, the costliest first."""
    phase: str | None = None
    kernel: str | None = None
    change_percent: float | None = None
    """Of the same work's own time."""
    instances: int = 1
    ranks: list[int] = field(default_factory=list)
    on_all_ranks: bool = True
    """False if a rank that was examined does not have it."""

    @property
    def place(self) -> str:
        """Such as `Net_0/Head_0 (forward, defined at model.py:30)`."""
        module = self.module if self.instances == 1 or not self.module else f"{self.instances} × {self.module}"
        return place_in_words(module, self.function, self.file, self.line)

    def lines(self, since: str | None = None, most: int = 3) -> list[str]:
        """In words: how much and where, and then what. `since` is a commit."""
        amount = f"{'+' * (self.change_ns > 0)}{duration(self.change_ns)} a step"
        if not self.on_all_ranks:
            amount += f" on {named_ranks(self.ranks)}"
        moved = f"{abs(self.change_percent or 0):.0f}% {'more' if self.change_ns > 0 else 'less'} time"
        if self.kind == "machine":
            return [f"{amount}: the same work takes about {moved} throughout, which looks like the machine."]
        if self.kind == "inputs":
            return [f"{amount}: all work takes {moved}, and the steps' inputs, which vary, differ alike in size."]
        head = amount + (f" since commit {since[:7]}" if since else "") + (f", in {self.place}:" if self.place else ":")
        if self.work_changed:
            rest = [f"and {counted(len(self.changes) - most, 'more change')}"] if len(self.changes) > most else []
            return [head, *map(str, self.changes[:most]), *rest]
        names = [shortened(name, _WIDEST) for name in (self.operator, self.kernel) if name]
        phase = f" ({self.phase})" if self.phase in ("backward", "recompute") else ""
        return [head, f"{' → '.join(names) or 'its code and operators'}{phase}, the same work in {moved}"]


def place_in_words(module: str | None, function: str | None, file: str | None, line: int | None) -> str:
    """PyTorch records only the line where a function begins, so the words say that."""
    where = "" if not file else f" in {file}" if line is None else f", defined at {file}:{line}"
    code = f"{function}{where}" if function else ""
    return f"{module} ({code})" if module and code else module or code


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
