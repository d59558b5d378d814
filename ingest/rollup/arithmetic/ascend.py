"""Ascend's kernels, by their type."""

import re
from math import prod

from profdb.ingest.rollup import tensors
from profdb.ingest.rollup.arguments import Signature
from profdb.ingest.rollup.arithmetic.calls import Call, Cost, Model


def model_of(op_type: str | None) -> Model | None:
    """Its kernel tables state the outputs too. A blocked layout is padded, and does not tell the arithmetic."""
    family = next((name for name, pattern in _ASCEND.items() if re.fullmatch(pattern, op_type or "")), None)

    def model(call: Call) -> Cost:
        made = [given[0] for given in tensors.inputs(call.signature.outputs)]
        types = tuple((call.signature.output_types or "").split(";"))
        moved = call.bytes(*call.are_tensors(len(call.shapes))) + Call(made, Signature(types)).bytes(0)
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
