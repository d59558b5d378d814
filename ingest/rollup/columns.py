"""Typed columns: what the stages hand to each other."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ColumnSet:
    """Equally long arrays. An heir declares each as a field."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        """Some rows, by their numbers or by a mask."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})

    def rows(self) -> Iterator[tuple[Any, ...]]:
        return zip(*(values.tolist() for values in vars(self).values()), strict=True)

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        listed = [vars(part) for part in parts]
        if not listed:
            return cls(**{field.name: np.zeros(0, np.int64) for field in fields(cls)})
        return cls(**{name: np.concatenate([part[name] for part in listed]) for name in listed[0]})
