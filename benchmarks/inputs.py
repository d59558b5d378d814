"""The large inputs. They are generated once and kept in the benchmark's folder."""

import gzip
import shutil
from dataclasses import replace

import profdb
from profdb.samples import ascend, npu, nsys, pytorch

LAYERS = 96
JOB = pytorch.Job(layers=LAYERS, world_size=8, runs_ahead=True)
EVENTS_PER_STEP = LAYERS * (pytorch.EVENTS_PER_LAYER + 7) + 9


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
