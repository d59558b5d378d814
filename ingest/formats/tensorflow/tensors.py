"""A dumped tensor's health, from the tensor itself or from the summary that a debug mode leaves of it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from profdb.ingest.formats.tensorflow.schema import DATA_TYPES

MODES = [
    "UNSPECIFIED",
    "NO_TENSOR",
    "CURT_HEALTH",
    "CONCISE_HEALTH",
    "FULL_HEALTH",
    "SHAPE",
    "FULL_NUMERICS",
    "FULL_TENSOR",
    "REDUCE_INF_NAN_THREE_SLOTS",
]

# How the elements are laid out in `tensor_content`, and the field that lists them otherwise.
_LAYOUTS = {
    "FLOAT": ("<f4", "float_val"),
    "DOUBLE": ("<f8", "double_val"),
    "HALF": ("<u2", "half_val"),
    "BFLOAT16": ("<u2", "half_val"),
    "COMPLEX64": ("<f4", "scomplex_val"),
    "COMPLEX128": ("<f8", "dcomplex_val"),
    "INT64": ("<i8", "int64_val"),
    "UINT32": ("<u4", "uint32_val"),
    "UINT64": ("<u8", "uint64_val"),
    "BOOL": ("u1", "bool_val"),
    **{name: (layout, "int_val") for name, layout in (("INT32", "<i4"), ("INT16", "<i2"), ("UINT16", "<u2"))},
    **{name: (layout, "int_val") for name, layout in (("INT8", "i1"), ("UINT8", "u1"))},
}
_SUMMARY_LENGTHS = {
    "CURT_HEALTH": 2,
    "CONCISE_HEALTH": 5,
    "FULL_HEALTH": 11,
    "SHAPE": 10,
    "REDUCE_INF_NAN_THREE_SLOTS": 3,
}


def _type_name(code: float) -> str | None:
    return DATA_TYPES[int(code)] if 0 < code < len(DATA_TYPES) else None


def _elements(tensor: Any) -> NDArray[Any] | None:
    name = _type_name(tensor.dtype) or ""
    if name not in _LAYOUTS:
        return None
    layout, field = _LAYOUTS[name]
    listed = tensor.tensor_content
    values: NDArray[Any] = np.frombuffer(listed, layout) if listed else np.array(getattr(tensor, field)).astype(layout)
    if name == "BFLOAT16":
        values, layout = values.astype("<u4") << 16, "<f4"
    return values.view({"HALF": "<f2", "COMPLEX64": "<c8", "COMPLEX128": "<c16"}.get(name, layout))


def of_tensor(tensor: Any) -> dict[str, Any]:
    """Raises ValueError if its elements do not fit its shape."""
    dims = [dim.size for dim in tensor.tensor_shape.dim]
    count, values = math.prod(dims), _elements(tensor)
    if not tensor.dtype:
        return {}
    if not 0 <= count < 2**62 or (
        values is not None and (len(values) > count or (len(tensor.tensor_content) > 0 and len(values) < count))
    ):
        raise ValueError(f"its elements do not fit the shape {dims}")
    figures: dict[str, Any] = {"dtype": _type_name(tensor.dtype), "shape": str(dims), "element_count": count}
    if values is None:
        return figures
    # A list that is shorter than the shape repeats its last element, and an empty one means zeros.
    values = values if len(values) or not count else np.zeros(1)
    repeats = count - len(values)
    with np.errstate(all="ignore"):
        is_nan, finite = np.isnan(values), np.isfinite(values)
        nans, good = (int(mask.sum()) + (repeats if repeats and mask[-1] else 0) for mask in (is_nan, finite))
        figures |= {"nan_count": nans, "inf_count": count - good - nans, "finite": good == count}
        if good and values.dtype.kind != "c":
            kept = values[finite].astype(np.float64)
            total = kept.sum() + (repeats * kept[-1] if finite[-1] else 0)
            figures |= {
                "min_value": float(kept.min()),
                "max_value": float(kept.max()),
                "mean_value": float(total / good),
            }
    return figures


def of_summary(tensor: Any, mode: str) -> dict[str, Any]:
    """Raises ValueError if the vector is not that of the mode."""
    values = _elements(tensor)
    if values is None or not len(values) or mode not in _SUMMARY_LENGTHS:
        return {}  # TensorFlow summarises floating-point tensors only.
    v = values.real.tolist()
    if len(v) != _SUMMARY_LENGTHS[mode] or (len(v) != 3 and not all(abs(item) < 2**61 for item in v)):
        raise ValueError(f"it is no {mode} summary")
    if mode == "CURT_HEALTH":
        return {"finite": False} if v[1] else {"finite": True, "nan_count": 0, "inf_count": 0}
    if mode == "REDUCE_INF_NAN_THREE_SLOTS":
        infinite, nan = bool(v[0] or v[1]), bool(v[2])
        return {"finite": not (infinite or nan), "nan_count": None if nan else 0, "inf_count": None if infinite else 0}
    if mode == "SHAPE":
        # Of more than six dimensions only the last six are told.
        dims = ["…"] * (v[2] > 6) + [str(int(size)) for size in v[4 : 4 + min(int(v[2]), 6)]]
        return {"dtype": _type_name(v[1]), "shape": f"[{', '.join(dims)}]", "element_count": int(v[3])}
    count, below, above, nans = map(int, v[1:5] if mode == "CONCISE_HEALTH" else v[4:8])
    counts = {
        "element_count": count,
        "nan_count": nans,
        "inf_count": below + above,
        "finite": not (below or above or nans),
    }
    return counts | ({"dtype": _type_name(v[2])} if mode == "FULL_HEALTH" else {})
