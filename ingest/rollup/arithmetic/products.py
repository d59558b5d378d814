"""Matrix products and convolutions."""

import re
from math import prod

from profdb.ingest.rollup.arithmetic.calls import Call, Cost, Model

# The bytes of a result, by PyTorch's number for its type.
_RESULT_BYTES = {"3": 4, "5": 2, "6": 4, "7": 8, "15": 2, "23": 1, "24": 1, "25": 1, "26": 1}


def _gemm(first: int, *, result_type: int | None = None, result_bytes: int | None = None) -> Model:
    """`first` is the place of the left matrix. A bias stands before it. `result_type` is the place of that input."""

    def model(call: Call) -> Cost:
        (*batch, m, k), right = call.shapes[first], call.shapes[first + 1]
        *other_batch, inner, n = right if len(right) > 1 else (*right, 1)
        if (batch, k) != (other_batch, inner):
            raise ValueError("the matrices do not fit")
        name, size = call.type(first)
        size = result_bytes or _stated_bytes(call, result_type) or size
        moved = call.bytes(*call.are_tensors(first + 2)) + prod(batch) * m * n * size
        return Cost("gemm", name, 2 * prod(batch) * m * n * k, moved)

    return model


def _convolution(call: Call) -> Cost:
    (batch, _, *sizes), weight = call.shapes[:2]
    given = (call.numbers(place, len(sizes)) for place in (3, 4, 5, 7))
    axes = list(zip(sizes, weight[2:], *given, strict=True))
    if call.flag(6):
        out = prod((n - 1) * stride - 2 * pad + gap * (k - 1) + more + 1 for n, k, stride, pad, gap, more in axes)
        places, channels = prod(sizes), weight[1] * call.numbers(8, 1)[0]
    else:
        out = prod((n + 2 * pad - gap * (k - 1) - 1) // stride + 1 for n, k, stride, pad, gap, _ in axes)
        places, channels = out, weight[0]
    name, size = call.type(0)
    return Cost("conv", name, 2 * batch * places * prod(weight), call.bytes(0, 1) + batch * channels * out * size)


def _convolution_backward(call: Call) -> Cost:
    gradient, given, weight = call.shapes[:3]
    for_input, for_weight, _ = (word == "True" for word in re.findall("True|False", call.signature.values[10]))
    forward = 2 * given[0] * prod((given if call.flag(7) else gradient)[2:]) * prod(weight)
    passes = for_input + for_weight
    return Cost("conv", call.type(0)[0], passes * forward, call.bytes(0) + passes * call.bytes(1, 2))


def _stated_bytes(call: Call, place: int | None) -> int | None:
    values = call.signature.values
    return _RESULT_BYTES.get(values[place]) if place is not None and place < len(values) else None


def _grouped(offsets: int, result_type: int) -> Model:
    """A matrix of two dimensions holds all groups side by side, so each of its rows meets one group's matrix."""

    def model(call: Call) -> Cost:
        (*left_groups, m, k), (*right_groups, inner, n) = call.shapes[:2]
        if k != inner:
            raise ValueError("the matrices do not fit")
        batch = prod(left_groups) if left_groups and right_groups else 1
        results = batch if left_groups or right_groups else prod(call.shapes[offsets])
        name, size = call.type(0)
        written = results * m * n * (_stated_bytes(call, result_type) or size)
        return Cost("gemm", name, 2 * batch * m * k * n, call.bytes(0, 1) + written)

    return model


MODELS: dict[str, Model] = {
    **dict.fromkeys(("mm", "bmm", "mv"), _gemm(0)),
    **dict.fromkeys(("addmm", "baddbmm", "addmv", "_addmm_activation"), _gemm(1)),
    "_int_mm": _gemm(0, result_bytes=4),
    "_scaled_mm": _gemm(0, result_type=6),
    "_scaled_mm_v2": _gemm(0, result_type=9),
    "_grouped_mm": _grouped(offsets=2, result_type=4),
    "_scaled_grouped_mm": _grouped(offsets=4, result_type=7),
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
}
