"""Shapes and types, as PyTorch and Ascend spell them."""

import re
from functools import lru_cache
from math import prod
from typing import Any

import msgspec

Shape = tuple[int, ...]
_MOST_ELEMENTS = 2**62
_TYPES = {
    "fp64": (8, "double float64"),
    "fp32": (4, "float float32 fp32"),
    "fp16": (2, "half float16 fp16"),
    "bf16": (2, "bfloat16 bf16 bfp16"),
    "fp8": (1, "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"),
    "int64": (8, "long long_int int64"),
    "int32": (4, "int int32"),
    "int16": (2, "short short_int int16"),
    "int8": (1, "byte char signed_char unsigned_char int8 uint8"),
    "bool": (1, "bool"),
}
_SPELLINGS = {spelling: (name, size) for name, (size, all_of) in _TYPES.items() for spelling in all_of.split()}


def dtype(spelling: str | None) -> tuple[str, int] | None:
    """profdb's name for a type, and its bytes."""
    return _SPELLINGS.get(re.sub("^(c10::|dt_|number_type_)", "", (spelling or "").lower()).replace(" ", "_"))


@lru_cache(maxsize=4096)
def inputs(text: str | None) -> tuple[tuple[Shape, ...], ...]:
    """Each input's tensors: one, or several for a list. Empty if they cannot be read."""
    try:
        if not text:
            return ()
        if text.startswith("["):
            return tuple(map(_tensors, msgspec.json.decode(text)))
        return tuple(_tensors([int(size) for size in part.split(",") if size]) for part in text.strip('"').split(";"))
    except (ValueError, TypeError, msgspec.DecodeError):
        return ()


def elements(text: str | None) -> int:
    return sum(prod(shape) for tensors in inputs(text) for shape in tensors if shape)


def _tensors(given: Any) -> tuple[Shape, ...]:
    if not isinstance(given, list):
        raise ValueError("no shape")
    shapes = tuple(map(tuple, given)) if given and isinstance(given[0], list) else (tuple(given),)
    if not all(all(type(size) is int and size >= 0 for size in s) and prod(s) < _MOST_ELEMENTS for s in shapes):
        raise ValueError("no shape")
    return shapes
