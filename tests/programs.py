"""Traces of small made-up programs, written as the program would run. Times are microseconds."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count

from inputs import span, trace

H100 = "NVIDIA H100 80GB HBM3"


class Program:
    LATENCY, GAP = 5, 1

    def __init__(self, *, stacks=True, shapes=True, prefix="", moved=0, speed=1):
        self.stacks, self.shapes, self.prefix, self.moved, self.speed = stacks, shapes, prefix, moved, speed
        self.events, self.now, self.thread = [], 1000.0, 1
        self.free = {}
        """When each stream has done its work."""
        self.launches = self.sequence = 0

    def save(self, path, rank=None, device=H100, **header):
        return trace(path, self.events, rank, deviceProperties=[{"id": 0, "name": device}], **header)

    def spend(self, time):
        self.now = round(self.now + time * self.speed, 3)

    @contextmanager
    def call(self, name, cat="cpu_op", **args):
        start, place = self.now, len(self.events)
        self.spend(1)
        yield
        self.spend(1)
        self.events.insert(place, span(name, start, round(self.now - start, 3), cat, tid=self.thread, **args))

    def step(self, number):
        return self.call(f"ProfilerStep#{number}", "user_annotation")

    @contextmanager
    def python(self, name):
        if self.stacks:
            with self.call(name, "python_function"):
                yield
        else:
            yield

    def function(self, name, file="model.py", line=10):
        return self.python(f"{self.prefix}{file}({line + self.moved}): {name}")

    @contextmanager
    def module(self, name, line=None):
        """Without a line, it is one of PyTorch's own."""
        forward = self.function("forward", line=line) if line else self.python("torch/nn/modules/linear.py(9): forward")
        with self.python(f"nn.Module: {name}"), self.python("torch/nn/modules/module.py(1): _call_impl"), forward:
            yield

    def launch(self, name, dur, *, stream=7, after=0, cat="kernel", blocks_until=0, **args):
        self.launches += 1
        start = round(max(self.now + self.LATENCY, max(self.free.get(stream, 0), after) + self.GAP), 3)
        dur = round(dur * self.speed, 3)
        self.free[stream] = start + dur
        self.events.append(span(name, start, dur, cat, pid=0, tid=stream, correlation=self.launches, **args))
        with self.call("cudaLaunchKernel", "cuda_runtime", correlation=self.launches):
            self.now = max(self.now, blocks_until)

    def op(self, name, device=0, dims=(), *, host=0, kernel=None, types=None, values=None, trains=False):
        """Returns its sequence number."""
        args = {"Input Dims": dims, "Input type": types or ["float"] * len(dims)} if dims and self.shapes else {}
        args |= {"Concrete Inputs": values} if values else {}
        self.sequence += trains
        with self.call(name, **args, **({"Sequence number": self.sequence, "Fwd thread id": 0} if trains else {})):
            self.spend(host)
            if device:
                self.launch(kernel or f"{name.removeprefix('aten::')}_kernel", device)
        return self.sequence

    @contextmanager
    def backward(self, node, sequence):
        thread, self.thread = self.thread, 2
        numbers = {"Sequence number": sequence, "Fwd thread id": 1}
        with self.call(f"autograd::engine::evaluate_function: {node}", **numbers), self.call(node, **numbers):
            yield
        self.thread = thread

    def sync(self, name="cudaDeviceSynchronize"):
        with self.call(name, "cuda_runtime"):
            self.now = max([self.now, *self.free.values()])

    @contextmanager
    def loader(self):
        with self.call("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", "user_annotation"):
            yield

    def memory(self, address, size, total):
        args = {"Addr": address, "Bytes": size, "Total Allocated": total, "Device Type": 1, "Device Id": 0}
        self.events.append({"ph": "i", "name": "[memory]", "pid": 1, "tid": self.thread, "ts": self.now, "args": args})
        self.spend(1)


def training(*, steps=4, widths=(64, 64, 64), lengths=(128,), edit=None, slower=None, **options):
    """Blocks of two linear layers. `edit(program, place)` runs in each module; `slower` has factors by module."""
    program, edit, slower = Program(**options), edit or (lambda *_: None), slower or {}
    for number in range(steps):
        tokens, done = lengths[number % len(lengths)], []
        with program.step(number), program.function("train_step", "train.py", 5):
            with program.loader():
                edit(program, "loader")
            with program.module("Net_0", 40):
                for block, width in enumerate(widths):
                    with program.module(f"Block_{block}", 20):
                        edit(program, f"Block_{block}")
                        program.op("aten::layer_norm", 40 * tokens / 128, [[tokens, 64]])
                        for half, dims in enumerate(([[tokens, 64], [64, width]], [[tokens, width], [width, 64]])):
                            name = f"Linear_{2 * block + half}"
                            time = 200 * width / 64 * tokens / 128
                            with program.module(name):
                                done.append(
                                    (program.op("aten::mm", time * slower.get(name, 1), dims, trains=True), time)
                                )
                        program.op("aten::gelu", 30 * tokens / 128, [[tokens, width]])
                        program.op("aten::add", 20 * tokens / 128, [[tokens, 64]] * 2)
            for sequence, time in reversed(done):
                with program.backward("MmBackward0", sequence):
                    program.op("aten::mm", 2 * time, kernel="gradient_kernel")
            with program.call("Optimizer.step#SGD.step", "user_annotation"):
                for width in widths:
                    program.op("aten::add_", 10 * width / 64, [[64, width]] * 2)
            program.sync()
    return program


def copying(where, times=4, device=100):
    return lambda program, place: [
        program.op("aten::contiguous", device, [[8, 8]]) for _ in range(times * (place in where))
    ]


class Nights:
    def __init__(self, db, folder):
        self.db, self.folder, self.days = db, folder, count()

    def run(self, commit=None, speed=1, labels=None, **options):
        day = next(self.days)
        path = training(speed=speed, **options).save(self.folder / f"{day}.json")
        started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day)
        self.db.ingest(
            path, run=f"n{day}", workload="w", commit=commit, labels=labels or {}, started_at=started, jobs=1
        )
        return self.db.check(f"n{day}")


ADDED = {"edit": copying(["Block_1"], 2)}
