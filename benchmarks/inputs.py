"""The large inputs. They are generated once and kept in the benchmark's folder."""

import gzip
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import profdb
from profdb.samples import ascend, npu, nsys, pytorch

LAYERS = 96
JOB = pytorch.Job(layers=LAYERS, world_size=8, runs_ahead=True)
EVENTS_PER_STEP = LAYERS * (pytorch.EVENTS_PER_LAYER + 7) + 9
CORPUS = Path(__file__).parents[2] / "shared" / "corpus" / "chrome"
REAL = {"control": CORPUS / "pair/control/control.json.gz", "qwen-h100": CORPUS / "models/qwen-h100.json.gz"}
_IDS = "External id|correlation|id|Ev Idx|Profiler Event Index|Sequence number|Python id|Python parent id"
_SHIFTED = re.compile(rf'("(?:ts|{_IDS})": |ProfilerStep#)([0-9]+)')


def made(path, make):
    if not path.exists():
        print(f"Writing {path.name} …", flush=True)
        draft = path.with_name(f"{path.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        make(draft)
        draft.rename(path)
    return path


def trace(folder, events, form="plain"):
    """A folder with one PyTorch trace: plain, gzip or one-line."""
    job = replace(JOB, steps=-(-events // EVENTS_PER_STEP), one_line=form == "one-line")

    def make(draft):
        if form != "gzip":
            pytorch.write_trace(draft / "rank0.json", job)
            return
        with (
            (trace(folder, events) / "rank0.json").open("rb") as plain,
            gzip.open(draft / "rank0.json.gz", "wb", compresslevel=2) as packed,
        ):
            shutil.copyfileobj(plain, packed, 1 << 22)

    return made(folder / f"trace-{events}-{form}", make)


def repeated(folder, name, events):
    """A real trace's text again and again, with later times, ids and step numbers."""

    def make(draft):
        text = gzip.decompress(REAL[name].read_bytes()).decode()
        start = text.index("[", text.index('"traceEvents"'))
        once, end = json.JSONDecoder().raw_decode(text, start)
        times = [(e["ts"], e["ts"] + e.get("dur", 0)) for e in once]
        parts = _SHIFTED.split(text[start + 1 : end - 1].rstrip())
        keys, numbers = parts[1::3], list(map(int, parts[2::3]))
        ids = max(number for key, number in zip(keys, numbers, strict=True) if key != '"ts": ')
        steps = {number for key, number in zip(keys, numbers, strict=True) if key == "ProfilerStep#"}
        apart = {'"ts": ': int(max(map(max, times)) - min(map(min, times))) + 1000, "ProfilerStep#": len(steps)}
        shifts = [apart.get(key, ids + 1) * bool(number) for key, number in zip(keys, numbers, strict=True)]
        with (draft / "rank0.json").open("w") as file:
            file.write(text[: start + 1])
            for turn in range(round(events / len(once)) or 1):
                parts[2::3] = [str(number + turn * shift) for number, shift in zip(numbers, shifts, strict=True)]
                file.write("," * bool(turn) + "".join(parts))
            file.write("\n  " + text[end - 1 :])

    return made(folder / f"{name}-{events}", make)


def stacks(folder, events):
    """Training with Python's stacks, which are over 40 frames deep."""
    job = replace(JOB, stacks=True, outer_frames=40, steps=-(-events // (EVENTS_PER_STEP + LAYERS * 52)))
    return made(folder / f"stacks-{events}", lambda draft: pytorch.write_trace(draft / "rank0.json", job))


def server(folder, events):
    """Inference with Python's stacks and no step marks."""
    job = replace(JOB, serving=True, stacks=True, steps=-(-events // (LAYERS * 54 + 11)))
    return made(folder / f"server-{events}", lambda draft: pytorch.write_trace(draft / "rank0.json", job))


def ranks(folder, count, events):
    def make(draft):
        for rank in range(count):
            pytorch.write_trace(
                draft / f"rank{rank}.json", replace(JOB, steps=-(-events // EVENTS_PER_STEP), rank=rank)
            )

    return made(folder / f"ranks-{count}-{events}", make)


def hwts(folder, records):
    """As in real logs, about one task in eleven has a name."""
    shape = {"operators": 200, "unnamed": 2000}
    return made(
        folder / f"hwts-{records}", lambda draft: ascend.write_job(draft, step_count=-(-records // 4400), **shape)
    )


def kernel_table(folder, kernels):
    return made(folder / f"npu-{kernels}", lambda draft: npu.write_kernel_table(draft / "kernel_details.csv", kernels))


def nsys_export(folder, kernels, *, launches):
    name = f"nsys-{kernels}-{'launched' if launches else 'alone'}"
    return made(folder / name, lambda draft: nsys.write_export(draft / "report.sqlite", kernels, launches=launches))


def kernels_alone(folder, name, write, kernels):
    return made(folder / f"{name}-{kernels}", lambda draft: write(draft, kernels, host=False))


def perfetto(folder, kernels):
    """As profdb exports the Nsight sample's kernels."""

    def make(draft):
        with profdb.connect(draft / "scratch.sqlite") as db:
            db.export(db.ingest(nsys_export(folder, kernels, launches=False)).run, draft / "job.pftrace", to="perfetto")
        for leftover in draft.glob("scratch.sqlite*"):
            leftover.unlink()

    return made(folder / f"perfetto-{kernels}", make)
