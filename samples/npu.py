"""A torch_npu kernel table with the 46 columns of profiler level 1."""

import random
from pathlib import Path

_TYPES = ("MatMulV2", "TransData", "Mul", "Add", "LayerNormV3", "SoftmaxV2", "Cast", "FlashAttentionScore")
_UNITS = {"aic": ("mac", "scalar", "mte1", "mte2", "fixpipe"), "aiv": ("vec", "scalar", "mte2", "mte3")}
_COUNTERS = [
    name
    for core, units in _UNITS.items()
    for name in (
        f"{'aicore' if core == 'aic' else core}_time(us)",
        f"{core}_total_cycles",
        *(f"{core}_{unit}_{what}" for unit in units for what in ("time(us)", "ratio")),
        f"{core}_icache_miss_rate",
    )
]
_HEADER = (
    "Step Id,Model ID,Task ID,Stream ID,Name,Type,OP State,Accelerator Core,Start Time(us),Duration(us),Wait Time(us),"
    "Block Dim,Mix Block Dim,HF32 Eligible,Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data Types,"
    f"Output Formats,Context ID,{','.join(_COUNTERS)},cube_utilization(%)\n"
)


def write_kernel_table(path: Path, kernels: int, per_step: int = 2000) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    chance, now = random.Random(0), 1_790_000_000 * 10**9
    with path.open("w") as table:
        table.write(_HEADER)
        for number in range(kernels):
            step, place = divmod(number, per_step)
            op_type, width, wait = _TYPES[place % len(_TYPES)], 1024 + 64 * (place // 40), chance.randrange(3000)
            dur = chance.randrange(2000, 90_000)
            now += wait
            on_cube = place % len(_TYPES) in (0, 7)
            # As in real tables, the counters of the core that a kernel does not use are zero.
            counters = [
                f"{chance.random() * 50:.3f}" if name.startswith("aic") == on_cube else "0.0" for name in _COUNTERS
            ]
            table.write(
                f"{step + 1},4294967295,{number % 65536},2,aclnn{op_type}_{op_type},{op_type},dynamic,"
                f"{'AI_CORE' if on_cube else 'AI_VECTOR_CORE'},{now // 1000}.{now % 1000:03}\t,"
                f"{dur / 1000},{wait / 1000},"
                f'24,0,NO,"""32,512,{width};{width}""",FLOAT;FLOAT,ND;ND,"""32,512,{width}""",FLOAT,ND,N/A,'
                f"{','.join(counters)},{on_cube * 71.5}\n"
            )
            now += dur
