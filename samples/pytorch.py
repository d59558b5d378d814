"""A PyTorch trace of a made-up model, laid out as Kineto writes it: host operators, then device work, then names."""

import json
import random
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

_ELEMENTWISE = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::{0}Functor<float>, at::detail::Array<char*, 3> >"
    "(int, at::native::{0}Functor<float>, at::detail::Array<char*, 3>)"
)
_GEMM = (
    "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_{0}_align4>(cutlass_80_tensorop_s1688gemm_{0}_align4::Params)"
)
_NORM = (
    "void at::native::(anonymous namespace)::{0}_kernel<float, float>(int, float, float const*, float const*, "
    "float const*, float*, float*, float*)"
)
# The outer operator, the one that launches, the kernel, and its usual microseconds.
_FORWARD = [
    ("aten::layer_norm", "aten::native_layer_norm", _NORM.format("vectorized_layer_norm"), 60),
    ("aten::linear", "aten::addmm", _GEMM.format("128x256_32x3_tn"), 420),
    ("aten::matmul", "aten::bmm", _GEMM.format("128x128_32x4_nn"), 180),
    ("aten::softmax", "aten::_softmax", _NORM.format("softmax_warp_forward"), 110),
    ("aten::gelu", "aten::gelu_", _ELEMENTWISE.format("Gelu"), 70),
    ("aten::add", "aten::add_", _ELEMENTWISE.format("Add"), 40),
]
_BACKWARD = [
    ("GeluBackward0", "aten::gelu_backward", _ELEMENTWISE.format("GeluBackward"), 90),
    ("SoftmaxBackward0", "aten::_softmax_backward_data", _NORM.format("softmax_warp_backward"), 130),
    ("AddmmBackward0", "aten::mm", _GEMM.format("256x128_32x3_nt"), 780),
    ("NativeLayerNormBackward0", "aten::native_layer_norm_backward", _NORM.format("layer_norm_grad_input"), 100),
]
_MODULES = ("LayerNorm", "Linear", "Scores", "Softmax", "GELU", None)
"""Whose call each forward operator is."""
_DIFFERENTIATES = ("aten::gelu", "aten::softmax", "aten::linear", "aten::layer_norm")
_ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
_LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
_HOST, _DEVICE, _COMPUTE_STREAM, _NCCL_STREAM = 41230, 0, 7, 20
EVENTS_PER_LAYER = 7 * (len(_FORWARD) + len(_BACKWARD))


@dataclass(frozen=True)
class Job:
    steps: int = 8
    layers: int = 4
    rank: int = 0
    world_size: int = 1
    seed: int = 0
    slower: Mapping[str, float] = field(default_factory=dict)
    """Factors on the kernels of these launching operators; "" stands for all of them."""
    input_wait_us: int = 40
    all_reduce_us: int = 300
    noise: float = 0.02
    started_ns: int = 1_790_000_000 * 10**9
    device_model: str = "NVIDIA A100-SXM4-80GB"
    memory_events: bool = False
    one_line: bool = False
    stacks: bool = False
    """With Python's functions and modules."""
    outer_frames: int = 0
    """How many frames of a library lie around each block."""
    runs_ahead: bool = False
    """The host goes on with the next step while the device still works on this one."""
    serving: bool = False
    """Inference as vLLM annotates it, without step marks. Every fourth step is a prefill."""
    copies: Mapping[int, int] = field(default_factory=dict)
    """How often these layers call `aten::contiguous`."""
    copy_us: int = 150
    lengths: Sequence[int] = (512,)
    """Each step takes one of these sequence lengths."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """By library, as `profdb run --torch` records them."""


def write_trace(path: Path, job: Job) -> int:
    """Returns the number of events."""
    path.parent.mkdir(parents=True, exist_ok=True)
    header = {
        "schemaVersion": 1,
        "deviceProperties": [{"id": _DEVICE, "name": job.device_model, "totalGlobalMem": 80 << 30}],
        "distributedInfo": {"backend": "nccl", "rank": job.rank, "world_size": job.world_size},
        "record_shapes": 1,
    }
    if job.versions:
        header["profdb_job"] = {"settings": {f"version.{name}": value for name, value in job.versions.items()}}
    names = [("process_name", _HOST, 0, "python"), ("process_name", _DEVICE, 0, f"GPU {_DEVICE}")]
    names += [("thread_name", _HOST, _HOST, "main")]
    names += [("thread_name", _DEVICE, stream, f"stream {stream}") for stream in (_COMPUTE_STREAM, _NCCL_STREAM)]
    simulation = _Simulation(job)
    with path.open("w") as trace, tempfile.TemporaryFile("w+", dir=path.parent) as device_part:
        trace.write(json.dumps(header)[:-1] + ', "traceEvents": [')
        for number in range(job.steps):
            for stream, events in zip((trace, device_part), simulation.step(number), strict=True):
                text = "".join(events)
                stream.write(text.replace("\n", "") if job.one_line else text)
        device_part.seek(0)
        shutil.copyfileobj(device_part, trace)
        metadata = [{"name": n, "ph": "M", "ts": 0, "pid": p, "tid": t, "args": {"name": v}} for n, p, t, v in names]
        trace.write(json.dumps(metadata)[1:] + f', "displayTimeUnit": "ms", "baseTimeNanoseconds": {job.started_ns}}}')
    return simulation.events + len(names)


def _us(ns: int) -> str:
    return f"{ns // 1000}.{ns % 1000:03}"


class _Simulation:
    """The host launches ahead of the device, and at the end of a step waits for its work or that of the last."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._random = random.Random(job.seed * 1000 + job.rank)
        self._now = 4_200_000_000_000_000
        self._free_at = dict.fromkeys((_COMPUTE_STREAM, _NCCL_STREAM), 0)
        self._operators = self._launches = self._sequence = 0
        self._host: list[str] = []
        self._device: list[str] = []
        self._length = job.lengths[0]
        self.events = 0

    def step(self, number: int) -> tuple[list[str], list[str]]:
        job, start, earlier_work = self._job, self._now, max(self._free_at.values())
        self._host, self._device = [], []
        self._length = self._random.choice(job.lengths) if job.lengths[1:] else job.lengths[0]
        mark = f"ProfilerStep#{number + 1}"
        if job.serving:
            self._length = 1 if number % 4 else self._length
            mark = "execute_context_0(0)_generation_32(32)" if number % 4 else "execute_context_1(512)_generation_0(0)"
        with self._frame("serve.py(18): generate" if job.serving else "train.py(41): train_step"):
            if not job.serving:
                self._operator("user_annotation", _LOADER, self._now + 2000, self._vary(job.input_wait_us), "")
            self._launch("aten::to", "aten::copy_", "Memcpy HtoD (Pinned -> Device)", 90, 0, "gpu_memcpy")
            with self._module("Net_0", "model.py(52)"):
                numbers = [self._forward(layer) for layer in range(job.layers)]
            for layer in () if job.serving else reversed(range(job.layers)):
                self._backward(layer, numbers[layer])
        waiting = self._now + 500
        self._now = max(self._now, earlier_work if job.runs_ahead else max(self._free_at.values())) + 5000
        call = "cudaEventSynchronize" if job.runs_ahead else "cudaDeviceSynchronize"
        self._operator("cuda_runtime", call, waiting, self._now - 1000 - waiting, "")
        self._operator("user_annotation", mark, start, self._now - start, "")
        self._host.insert(0, self._host.pop())
        self.events += len(self._host) + len(self._device)
        return self._host, self._device

    def _forward(self, layer: int) -> dict[str, int]:
        """Returns its operators' sequence numbers."""
        numbers = {}
        with ExitStack() as frames:
            for depth in range(self._job.outer_frames):
                frames.enter_context(self._frame(f"torch/utils/hooks.py({10 + depth}): wrapper_{depth}"))
            frames.enter_context(self._module(f"Block_{layer}", "model.py(30)"))
            for _ in range(self._job.copies.get(layer, 0)):
                self._launch("aten::contiguous", "aten::copy_", _ELEMENTWISE.format("Copy"), self._job.copy_us, layer)
            for module, (outer, inner, kernel, usual_us) in zip(_MODULES, _FORWARD, strict=True):
                with self._module(module and f"{module}_{layer}", "torch/nn/modules/layers.py(124)"):
                    self._launch(outer, inner, kernel, usual_us, layer)
                numbers[outer] = self._sequence
        self._memory(layer + 1)
        return numbers

    def _backward(self, layer: int, numbers: dict[str, int]) -> None:
        for forward, (node, inner, kernel, usual_us) in zip(_DIFFERENTIATES, _BACKWARD, strict=True):
            outer = f"autograd::engine::evaluate_function: {node}"
            self._launch(outer, inner, kernel, usual_us, layer, differentiates=numbers[forward])
        self._memory(layer)
        if self._job.world_size > 1:
            self._free_at[_NCCL_STREAM] = max(self._free_at.values())
            self._launch("c10d::allreduce_", "record_param_comms", _ALL_REDUCE, self._job.all_reduce_us, layer)

    @contextmanager
    def _module(self, name: str | None, place: str) -> Iterator[None]:
        with self._frame(name and f"nn.Module: {name}"), self._frame(name and f"{place}: forward"):
            yield

    @contextmanager
    def _frame(self, name: str | None) -> Iterator[None]:
        if not (name and self._job.stacks):
            yield
            return
        start = self._now = self._now + 200
        yield
        self._now += 200
        self._host.append(
            f'\n  {{"ph": "X", "cat": "python_function", "name": "{name}", "pid": {_HOST}, "tid": {_HOST}, '
            f'"ts": {_us(start)}, "dur": {_us(self._now - start)}}},'
        )

    def _vary(self, microseconds: float) -> int:
        return max(1, round(microseconds * 1000 * self._random.gauss(1, self._job.noise)))

    def _operator(self, category: str, name: str, start: int, dur: int, more: str) -> None:
        self._operators += 1
        self._now = max(self._now, start + dur)
        self._host.append(
            f'\n  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", "pid": {_HOST}, "tid": {_HOST},\n'
            f'    "ts": {_us(start)}, "dur": {_us(dur)},\n    "args": {{\n      "External id": {self._operators},'
            f'"Record function id": 0, {more}"Ev Idx": {self._operators - 1}\n    }}\n  }},'
        )

    def _memory(self, layers_alive: int) -> None:
        if self._job.memory_events:
            held = (6 << 30) + layers_alive * (40 << 30) // self._job.layers
            args = {"Total Reserved": 48 << 30, "Total Allocated": held, "Device Id": _DEVICE, "Device Type": 1}
            self._host.append(
                f'\n  {{"ph": "i", "cat": "cpu_instant_event", "s": "t", "name": "[memory]", "pid": {_HOST}, '
                f'"tid": {_HOST}, "ts": {_us(self._now)}, "args": {json.dumps(args)}}},'
            )

    def _launch(
        self,
        outer: str,
        inner: str,
        kernel: str,
        usual_us: float,
        layer: int,
        category: str = "kernel",
        differentiates: int = 0,
    ) -> None:
        start, width, tokens = self._now + 1500, 1024 + 64 * layer, self._length
        usual_us *= 1 if kernel == _ALL_REDUCE else max(tokens, 48) / 512
        length = self._vary(14) + 6000
        self._sequence += 1
        rows, matrix, batches = [32 * tokens, width], [width, width], [[32, tokens, width], [32, width, tokens]]
        products = {"aten::addmm": [[width], rows, matrix], "aten::mm": [rows, matrix], "aten::bmm": batches}
        dims = products.get(inner, [[16, tokens, width], [width]])
        shapes = (
            f'"Concrete Inputs": {json.dumps([*[""] * len(dims), "1"])}, '
            f'"Input type": {json.dumps([*["float"] * len(dims), "Scalar"])}, '
            f'"Input Strides": [[{tokens * width}, {width}, 1], [{width}, 1], []], "Input Dims": {[*dims, []]}, '
        )
        if kernel == _ALL_REDUCE:
            shapes += (
                f'"Collective name": "allreduce", "Process Group Name": "0", "Group size": {self._job.world_size}, '
                f'"dtype": "Float", "In msg nelems": {4 * width * width}, "Out msg nelems": {4 * width * width}, '
            )
        autograd = (
            f'"Sequence number": {differentiates or self._sequence}, "Fwd thread id": {int(differentiates > 0)}, '
        )
        self._operator("cpu_op", outer, start, length, shapes + autograd)
        self._operator(
            "cpu_op", "aten::empty", start + 300, 900, f'"Concrete Inputs": ["[32, {tokens}, {width}]", "6", "0"], '
        )
        self._operator("cpu_op", inner, start + 1500, length - 2000, shapes)

        self._launches += 1
        stream = _NCCL_STREAM if kernel == _ALL_REDUCE else _COMPUTE_STREAM
        call = start + 2000
        begin = max(call + 6000, self._free_at[stream] + 1000)
        slower = self._job.slower
        dur = self._vary(usual_us * slower.get(inner, 1) * (slower.get("", 1) if stream == _COMPUTE_STREAM else 1))
        self._free_at[stream] = begin + dur
        ids = f'"External id": {self._operators}, "correlation": {self._launches}'
        details = (
            f'"queued": 0, "registers per thread": {32 + len(kernel) % 96}, "shared memory": {width * 48}, '
            f'"blocks per SM": {width / 108:.6f}, "warps per SM": {width / 27:.6f}, "grid": [{width}, 4, 1], '
            '"block": [128, 1, 1], "est. achieved occupancy %": 25'
            if category == "kernel"
            else f'"bytes": 2097152, "memory bandwidth (GB/s)": {2097152 / dur}'
        )
        host, device = f'"pid": {_HOST}, "tid": {_HOST}', f'"pid": {_DEVICE}, "tid": {stream}'
        runtime = "cudaLaunchKernel" if category == "kernel" else "cudaMemcpyAsync"
        self._device += [
            f'\n  {{\n    "ph": "X", "cat": "{category}", "name": "{kernel}", {device},\n'
            f'    "ts": {_us(begin)}, "dur": {_us(dur)},\n    "args": {{\n      {ids},\n'
            f'      "device": {_DEVICE}, "context": 1, "stream": {stream},\n      {details}\n    }}\n  }},',
            f'\n  {{\n    "ph": "f", "id": {self._launches}, {device}, "ts": {_us(begin)},\n'
            '    "cat": "ac2g", "name": "ac2g", "bp": "e"\n  },',
            f'\n  {{\n    "ph": "X", "cat": "cuda_runtime", "name": "{runtime}", {host},\n'
            f'    "ts": {_us(call)}, "dur": {_us(length - 3000)},\n    "args": '
            f'{{\n      {ids}, "cbid": 211\n    }}\n  }},',
            f'\n  {{\n    "ph": "s", "id": {self._launches}, {host}, "ts": {_us(call)},\n'
            '    "cat": "ac2g", "name": "ac2g"\n  },',
        ]
