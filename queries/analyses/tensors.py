"""Which dumped tensor went NaN or infinite first, and on which rank."""

import re
from dataclasses import dataclass

from profdb.db.errors import UsageError
from profdb.queries.analyses.scope import Scope

_COLUMNS = "graph, op_name, op_type, output_slot, element_count, nan_count, inf_count, finite, ts_ns, seq"
_IN_TIME_ORDER = "coalesce(t.ts_ns, 0), s.rank, s.id, t.seq"


@dataclass(frozen=True)
class TensorHealth:
    rank: int
    op_name: str
    output_slot: int
    finite: bool | None
    nan_count: int | None
    inf_count: int | None
    element_count: int | None
    op_type: str | None
    graph: str | None
    ts_ns: int | None
    seq: int


@dataclass(frozen=True)
class Tensors:
    dumped: int
    unchecked: int
    """Dumped in a mode, or of a type, that does not tell whether it is finite."""
    not_finite: int
    first: TensorHealth | None
    """The earliest that is not finite, by each host's clock."""
    first_by_rank: list[TensorHealth]
    tensors: list[TensorHealth]
    """Those that match, in order, up to the limit."""


def tensors(
    scope: Scope, op: str | None = None, output: str | None = None, limit: int = 50, *, only_bad: bool = False
) -> Tensors:
    """The patterns match from the start: `op` an operator's name or type, `output` a tensor's name, as `name:slot`."""
    try:
        op_pattern, output_pattern = re.compile(op or ""), re.compile(output or "")
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"The pattern is not a regular expression: {error}.") from None
    if limit < 0:
        raise UsageError(f"The limit must be 0 or more, not {limit}.")
    counts = "count(*) AS dumped, count(t.finite) AS checked, sum(CASE WHEN NOT t.finite THEN 1 ELSE 0 END) AS bad"
    outputs = [
        row
        for row in scope.rows("tensor_stat", f"t.op_name, t.op_type, t.output_slot, {counts}", "GROUP BY 1, 2, 3", "")
        if (op_pattern.match(row["op_name"]) or op_pattern.match(row["op_type"] or "\0"))
        and output_pattern.match(f"{row['op_name']}:{row['output_slot']}")
    ]
    wanted = {(row["op_name"], row["op_type"], row["output_slot"]) for row in outputs}

    def read(where: str, most: int | None) -> list[TensorHealth]:
        columns = "s.rank, " + ", ".join(f"t.{name}" for name in _COLUMNS.split(", "))
        order = _IN_TIME_ORDER + (f" LIMIT {min(most, 2**31)}" if most is not None and not (op or output) else "")
        rows = scope.rows("tensor_stat", columns, where, order)
        found = [row for row in rows if (row["op_name"], row["op_type"], row["output_slot"]) in wanted][:most]
        for row in found:
            row["finite"] = None if row["finite"] is None else bool(row["finite"])
        return [TensorHealth(**row) for row in found]

    bad = read("NOT t.finite", None)
    firsts = sorted({tensor.rank: tensor for tensor in reversed(bad)}.values(), key=lambda tensor: tensor.rank)
    dumped, checked = (sum(row[name] for row in outputs) for name in ("dumped", "checked"))
    return Tensors(
        dumped, dumped - checked, len(bad), next(iter(bad), None), firsts, bad[:limit] if only_bad else read("", limit)
    )
