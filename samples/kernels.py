"""The kernels of a made-up job, for the samples of formats that record little else."""

import random
from collections.abc import Iterator
from typing import NamedTuple

NAMES = [f"void at::native::elementwise_kernel<128, {n}, float>(int, float*)" for n in range(60)]
PER_STEP = len(NAMES)
START_NS = 8_000_000 * 10**9
APART_NS = 100_000


class Kernel(NamedTuple):
    id: int
    """From 1."""
    name: int
    """Its place in NAMES."""
    launch_ns: int
    start_ns: int
    end_ns: int
    grid: int


def kernels(count: int) -> Iterator[Kernel]:
    chance = random.Random(0)
    for n in range(count):
        at = START_NS + n * APART_NS
        yield Kernel(n + 1, n % PER_STEP, at + 1000, at + 9000, at + chance.randrange(11_000, 99_000), 1 + n % 1200)


def steps(count: int) -> Iterator[tuple[int, int, int]]:
    """The number, start and end of each step of so many kernels."""
    length = PER_STEP * APART_NS
    for step in range(-(-count // PER_STEP)):
        yield step, START_NS + step * length, START_NS + (step + 1) * length
