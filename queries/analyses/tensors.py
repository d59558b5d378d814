"""Which dumped tensor went NaN or infinite first, and on which rank."""

import re
from dataclasses import dataclass, fields

import sqlalchemy as sa

from profdb.db.errors import UsageError
from profdb.db.tables import details
from profdb.queries.layout import Layout, table
from profdb.queries.results import Tabular
from profdb.queries.scope import (
    SOURCE,
    Clause,
    Scope,
)

_TENSOR = details.tensor_stat.c
_IN_TIME_ORDER = (sa.func.coalesce(_TENSOR.ts_ns, 0), SOURCE.rank, SOURCE.id, _TENSOR.seq)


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
class Tensors(Tabular):
    dumped: int
    unchecked: int
    """Dumped in a mode, or of a type, that does not tell whether it is finite."""
    not_finite: int
    first: TensorHealth | None
    """The earliest that is not finite, by each host's clock."""
    first_by_rank: list[TensorHealth]
    tensors: list[TensorHealth]
    """Those that match, in order, up to the limit."""

    def layout(self) -> Layout:
        opening = []
        if first := self.first:
            opening.append(f"First NaN or infinity: {first.op_name}:{first.output_slot} on rank {first.rank}.")
        unchecked = f", and of {self.unchecked} the dump does not tell" if self.unchecked else ""
        opening.append(f"{self.not_finite} of {self.dumped} dumped tensors are not finite{unchecked}.")
        first_ones = table("first_tensors", "The first on each rank", self.first_by_rank)
        return Layout(opening, [first_ones, table("bad_tensors", "Tensors", self.tensors)])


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
    keys = _TENSOR["op_name", "op_type", "output_slot"]
    counts = (sa.func.count().label("dumped"), sa.func.count(_TENSOR.finite).label("checked"))
    outputs = [
        row
        for row in scope.rows(scope.select(details.tensor_stat, *keys, *counts).group_by(*keys))
        if (op_pattern.match(row["op_name"]) or op_pattern.match(row["op_type"] or "\0"))
        and output_pattern.match(f"{row['op_name']}:{row['output_slot']}")
    ]
    wanted = {(row["op_name"], row["op_type"], row["output_slot"]) for row in outputs}

    def read(where: Clause, most: int | None) -> list[TensorHealth]:
        columns = (_TENSOR[field.name] for field in fields(TensorHealth) if field.name != "rank")
        query = scope.select(details.tensor_stat, SOURCE.rank, *columns).where(where).order_by(*_IN_TIME_ORDER)
        rows = scope.rows(query if most is None or op or output else query.limit(min(most, 2**31 - 1)))
        found = [row for row in rows if (row["op_name"], row["op_type"], row["output_slot"]) in wanted][:most]
        return [TensorHealth(**row) for row in found]

    bad = read(~_TENSOR.finite, None)
    firsts = sorted({tensor.rank: tensor for tensor in reversed(bad)}.values(), key=lambda tensor: tensor.rank)
    dumped, checked = (sum(row[name] for row in outputs) for name in ("dumped", "checked"))
    return Tensors(
        dumped,
        dumped - checked,
        len(bad),
        next(iter(bad), None),
        firsts,
        bad[:limit] if only_bad else read(sa.true(), limit),
    )
