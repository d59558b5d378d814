"""What one call of an operator must compute, and read and write at the least, given its inputs."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest
from math import prod
from typing import NamedTuple

from profdb.ingest.rollup import tensors
from profdb.ingest.rollup.arguments import Signature
from profdb.ingest.rollup.tensors import Shape


def reads_values(name: str) -> bool:
    """Whether an operator's cost depends on inputs that are no tensors."""
    return name.startswith(("aten::convolution", "aten::_scaled_dot_product_"))


class Cost(NamedTuple):
    family: str
    dtype: str | None
    flops: float | None
    bytes: float | None


@dataclass(frozen=True)
class _Call:
    shapes: list[Shape]
    signature: Signature

    def type(self, place: int) -> tuple[str, int]:
        if (found := tensors.dtype(self.signature.types[place])) is None:
            raise ValueError("an unknown type")
        return found

    def bytes(self, *places: int) -> int:
        return sum(prod(self.shapes[place]) * self.type(place)[1] for place in places)

    def are_tensors(self, count: int) -> list[int]:
        """Which of the first inputs have a shape."""
        return [place for place, shape in enumerate(self.shapes[:count]) if shape]

    def flag(self, place: int) -> bool:
        return bool(["False", "True"].index(self.signature.values[place]))

    def numbers(self, place: int, count: int) -> list[int]:
        found = [int(number) for number in re.findall(r"\d+", self.signature.values[place])]
        return found * count if len(found) == 1 else found


_Model = Callable[[_Call], Cost]


def cost(name: str, op_type: str | None, shapes: str | None, signature: Signature) -> Cost | None:
    """None for an operator without a model, or whose inputs are not recorded in full."""
    if signature.flops or signature.bytes:
        is_product = signature.flops and re.search("convolution|dot", signature.category or "")
        family = "stated" if not is_product else "conv" if "conv" in (signature.scope or "") else "gemm"
        return Cost(family, None, signature.flops, signature.bytes)
    model = _ascend(op_type) if signature.outputs else _MODELS.get(name.removeprefix("aten::").removesuffix("_"))
    try:
        return model(_Call([given[0] for given in tensors.inputs(shapes)], signature)) if model else None
    except (ValueError, IndexError, ZeroDivisionError):
        return None


def _gemm(first: int) -> _Model:
    """`first` is the place of the left matrix. A bias stands before it."""

    def model(call: _Call) -> Cost:
        (*batch, m, k), right = call.shapes[first], call.shapes[first + 1]
        *other_batch, inner, n = right if len(right) > 1 else (*right, 1)
        if (batch, k) != (other_batch, inner):
            raise ValueError("the matrices do not fit")
        name, size = call.type(first)
        moved = call.bytes(*call.are_tensors(first + 2)) + prod(batch) * m * n * size
        return Cost("gemm", name, 2 * prod(batch) * m * n * k, moved)

    return model


def _convolution(call: _Call) -> Cost:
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


def _convolution_backward(call: _Call) -> Cost:
    gradient, given, weight = call.shapes[:3]
    for_input, for_weight, _ = (word == "True" for word in re.findall("True|False", call.signature.values[10]))
    forward = 2 * given[0] * prod((given if call.flag(7) else gradient)[2:]) * prod(weight)
    passes = for_input + for_weight
    return Cost("conv", call.type(0)[0], passes * forward, call.bytes(0) + passes * call.bytes(1, 2))


def _attention(causal: int, *, backward: bool = False) -> _Model:
    def model(call: _Call) -> Cost:
        first = int(backward)
        query, key, value = call.shapes[first : first + 3]
        if not len(query) == len(key) == len(value) == 4:
            raise ValueError("not batches of heads")
        scores = prod(query[:3]) * key[2]
        # The backward pass computes the scores again, and then four gradients.
        widths = 3 * query[3] + 2 * value[3] if backward else query[3] + value[3]
        name, size = call.type(first)
        moved = call.bytes(first, first + 1, first + 2) + prod(query[:3]) * value[3] * size
        return Cost("attention", name, 2 * scores * widths / (1 + call.flag(causal)), moved * (1 + backward))

    return model


def _elementwise(arity: int, *, flops: int = 1, reads_first: bool = True, result_bytes: int | None = None) -> _Model:
    def model(call: _Call) -> Cost:
        places = call.are_tensors(arity) or [0]
        count = prod(map(max, zip_longest(*(reversed(call.shapes[place]) for place in places), fillvalue=0)))
        name, size = max(map(call.type, places), key=lambda found: found[1]) if reads_first else call.type(0)
        read = call.bytes(*(place for place in places if place or reads_first))
        return Cost("elementwise", name, flops * count, read + count * (result_bytes or size))

    return model


def _over_input(family: str, flops: int, passes: int) -> _Model:
    """So many operations for each element of the first input, and so many tensors of its size moved."""

    def model(call: _Call) -> Cost:
        if family == "reduce" and call.are_tensors(2) != [0]:
            raise ValueError("not a reduction")
        return Cost(family, call.type(0)[0], flops * prod(call.shapes[0]), passes * call.bytes(0))

    return model


def _ascend(op_type: str | None) -> _Model | None:
    """Its kernel tables state the outputs too. A blocked layout is padded, and does not tell the arithmetic."""
    family = next((name for name, pattern in _ASCEND.items() if re.fullmatch(pattern, op_type or "")), None)

    def model(call: _Call) -> Cost:
        made = [given[0] for given in tensors.inputs(call.signature.outputs)]
        types = tuple((call.signature.output_types or "").split(";"))
        moved = call.bytes(*call.are_tensors(len(call.shapes))) + _Call(made, Signature(types)).bytes(0)
        if family == "conv":
            first, second = call.shapes[:2]
            is_filter = op_type == "Conv2DBackpropFilter"
            result, weight = made[0] if op_type == "Conv2D" else first, made[0] if is_filter else second
            if not len(result) == len(weight) == 4 or result[1] != weight[0]:
                raise ValueError("a blocked layout")
            return Cost("conv", call.type(0)[0], 2 * prod(result) * prod(weight[1:]), moved)
        if family != "gemm":
            return Cost(family or "", call.type(0)[0], max(prod(made[0]), prod(call.shapes[0])), moved)
        if len(made[0]) != 2 and not (op_type or "").startswith("Batch"):
            raise ValueError("a blocked layout")
        inner, rest = divmod(prod(call.shapes[0][-2:] if len(made[0]) > 2 else call.shapes[0]), made[0][-2])
        if rest or inner not in call.shapes[1][-2:]:
            raise ValueError("the matrices do not fit")
        return Cost("gemm", call.type(0)[0], 2 * prod(made[0]) * inner, moved)

    return model if family else None


_ASCEND = {
    "gemm": r"(Batch)?MatMul(V\d)?",
    "conv": r"Conv2D(Backprop(Input|Filter))?",
    "elementwise": r"Add|Sub|Muls?|RealDiv|Cast|Relu(Grad)?|Gelu(Grad)?|Swish|Sigmoid|Tanh"
    "|TensorMove|Trans(pose|Data)",
    "reduce": r"Reduce(Sum|Mean|Max|Min)D?",
    "norm": r"(Layer|Rms)Norm\w*",
    "softmax": r"(Log)?Softmax\w*",
}
CAUSAL_PLACES = {
    "_scaled_dot_product_flash_attention": 4,
    "_scaled_dot_product_flash_attention_backward": 11,
    "_scaled_dot_product_flash_attention_for_cpu": 4,
    "_scaled_dot_product_flash_attention_for_cpu_backward": 7,
    "_scaled_dot_product_efficient_attention": 6,
    "_scaled_dot_product_efficient_attention_backward": 11,
    "_scaled_dot_product_cudnn_attention": 6,
    "_scaled_dot_product_cudnn_attention_backward": 14,
    "_scaled_dot_product_fused_attention_overrideable": 5,
}
"""Which input of each attention operator is `is_causal`."""
_BY_NAMES: list[tuple[str, _Model]] = [
    ("mm bmm mv _scaled_mm _int_mm", _gemm(0)),
    ("addmm baddbmm addmv _addmm_activation", _gemm(1)),
    ("convolution", _convolution),
    ("convolution_backward", _convolution_backward),
    *((name, _attention(place, backward=name.endswith("backward"))) for name, place in CAUSAL_PLACES.items()),
    (
        "abs clamp clamp_max clamp_min cos elu erf exp gelu hardswish hardtanh leaky_relu log neg reciprocal relu "
        "rsqrt sigmoid silu sin sqrt tanh threshold",
        _elementwise(1),
    ),
    (
        "add div lerp masked_fill maximum minimum mul pow sub gelu_backward hardswish_backward leaky_relu_backward "
        "sigmoid_backward silu_backward tanh_backward threshold_backward native_dropout_backward",
        _elementwise(2),
    ),
    ("addcdiv addcmul where", _elementwise(3)),
    ("eq ge gt le lt ne", _elementwise(2, result_bytes=1)),
    ("copy", _elementwise(2, flops=0, reads_first=False)),
    ("fill zero", _elementwise(1, flops=0, reads_first=False)),
    ("native_dropout", _over_input("elementwise", 1, 2)),
    ("all amax amin any argmax argmin linalg_vector_norm max mean min prod sum var", _over_input("reduce", 1, 1)),
    (
        "native_layer_norm native_group_norm native_batch_norm cudnn_batch_norm miopen_batch_norm _fused_rms_norm",
        _over_input("norm", 5, 2),
    ),
    (
        "native_layer_norm_backward native_group_norm_backward native_batch_norm_backward cudnn_batch_norm_backward "
        "miopen_batch_norm_backward _fused_rms_norm_backward",
        _over_input("norm", 10, 3),
    ),
    ("_softmax _log_softmax", _over_input("softmax", 5, 2)),
    ("_softmax_backward_data _log_softmax_backward_data", _over_input("softmax", 4, 3)),
]
_MODELS = {name: model for names, model in _BY_NAMES for name in names.split()}
