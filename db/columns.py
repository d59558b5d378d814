"""Batches of rows held as NumPy columns, the form in which events are loaded."""

from collections.abc import Hashable, Sequence
from itertools import count
from typing import Any, Final, TypeVar

import numpy as np
from numpy.typing import NDArray

K = TypeVar("K", bound=Hashable)

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Columns = dict[str, NDArray[Any]]
"""Equally long int64 or float64 arrays by column name. A column that is left out is NULL throughout."""
Records = list[dict[str, Any]]
Batch = tuple[str, Columns | Records]
"""A table's name, and columns or rows for it."""

NULL: Final = -(2**63)
"""NULL in an integer column. In a float column it is NaN."""


def length(batch: Columns) -> int:
    return len(next(iter(batch.values()), ()))


def take(batch: Columns, rows: NDArray[Any] | slice) -> Columns:
    return {name: values[rows] for name, values in batch.items()}


def column(batch: Columns, name: str) -> Ints:
    """An integer column, also where the batch leaves it out."""
    return batch[name] if name in batch else np.full(length(batch), NULL)


def concatenate(batches: list[Columns]) -> Columns:
    if len(batches) == 1:
        return batches[0]
    names = dict.fromkeys(name for batch in batches for name in batch)
    return {name: np.concatenate([column(batch, name) for batch in batches]) for name in names}


def numbered(keys: Sequence[K]) -> tuple[list[K], Ints]:
    """The distinct keys in the order met, and each key's place among them."""
    firsts: dict[K, int] = {}
    first_rows = np.fromiter(map(firsts.setdefault, keys, count()), np.int64, len(keys))
    places = np.empty(len(keys), np.int64)
    places[list(firsts.values())] = np.arange(len(firsts))
    return list(firsts), places[first_rows]


def nulls(values: NDArray[Any]) -> Mask:
    mask: Mask = np.isnan(values) if values.dtype.kind == "f" else values == NULL
    return mask
