"""What each kind of slice means to the roll-ups, and how an operator is recognised across builds."""

import re

DEVICE_WORK = {"kernel": "compute", "aicore": "compute", "gpu_memcpy": "memory", "gpu_memset": "memory"}
"""Kinds that keep a device busy, with their usual role."""

LAUNCHES = {"cuda_runtime", "cuda_driver"}
LAUNCHED = {"kernel", "gpu_memcpy", "gpu_memset", "cuda_sync", "gpu_user_annotation"}
"""Kinds that take their step from what launched them."""

NESTED = {"cpu_op", "user_annotation", "python_function", "npu_runtime", "synapse_call", "host", "other", *LAUNCHES}
"""Kinds whose slices call one another on a thread, and so have a self time."""

NOT_WORK = {"hwts_task", "summary", "trace"}
"""Kinds that stay out of the roll-ups: tasks without an operator, and slices that retell others."""

KNOWN = {*DEVICE_WORK, *LAUNCHED, *NESTED, *NOT_WORK, "aicpu", "gpu_op", "tf_op", "npu_task", "collective", "async"}

_COMMUNICATION = re.compile(
    r"^(void )?(nccl|rccl|mscclpp|hcom)|(^|/)(All(Reduce|Gather|ToAllv?)|ReduceScatter|Broadcast|Send|Receive)-op\d+$",
    re.IGNORECASE,
)
_INPUT = re.compile(r"enumerate\(Data(Loader|Pipe)\)|IteratorGetNext\b")

_GENERATED = [
    (re.compile(r"^(ProfilerStep)#\d+$|^(PyTorch Profiler) \(\d+\)$"), r"\1\2"),
    (re.compile(r"-op\d+"), ""),
    (re.compile(r"\b0x[0-9a-fA-F]{4,}"), "0x"),
    (re.compile(r", (op_id|seq) = \d+"), ""),
    (re.compile(r"^(hcom_[A-Za-z]+)_+\d+_\d+_\d+$"), r"\1"),
    (
        re.compile(
            r"^((?:triton|CudaCodeGen::|nvfuser|fused|Fused|trans_|cpp_fused)\w*?)(?:_\d+|_(?:\d+[dec]*)+|\d+)$"
        ),
        r"\1",
    ),
    (re.compile(r"^(%?[\w-]*fusion)[._]\d+$|^(%?[a-z][a-z_-]*)\.\d+$"), r"\1\2"),
    (re.compile(r"(\.py)\(\d+\)"), r"\1"),
    (re.compile(r"(_GLOBAL__N__)[0-9a-f_]+"), r"\1"),
    (re.compile(r"^(Torch-Compiled Region): \d+/\d+$"), r"\1"),
]


def role_of(kind: str, name: str) -> str | None:
    if kind in DEVICE_WORK:
        return "communication" if _COMMUNICATION.search(name) else DEVICE_WORK[kind]
    return "input" if _INPUT.match(name) else None


def op_key(name: str, op_type: str | None = None) -> str:
    """The name without the parts that a compiler or a process numbers anew."""
    # Ascend numbers its kernels by appending a count to the type: Conv2D1, Conv2D17.
    if op_type and name.startswith(op_type) and name[len(op_type) :].lstrip("_").isdigit():
        return op_type
    for pattern, replacement in _GENERATED:
        name = pattern.sub(replacement, name)
    return name
