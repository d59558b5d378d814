"""The ranks of a job agree on a run, and the next job gets another."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from inputs import capture as write_capture

from profdb import capture
from profdb.capture.launch import job_name

TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "GROUP_WORLD_SIZE": "1", "WORLD_SIZE": "2"}
NODES = {"TORCHELASTIC_RUN_ID": "fixed", "GROUP_WORLD_SIZE": "2", "WORLD_SIZE": "2"}


def errors(attempt):
    return lambda rank: {"TORCHELASTIC_ERROR_FILE": f"/tmp/torchelastic_{attempt}/{rank}/error.json"}


@pytest.fixture
def names(monkeypatch):
    pids = iter(range(10**6, 10**7))

    def of_ranks(shared, own=lambda rank: {}, store=None):
        found = set()
        for rank in range(2):
            monkeypatch.setattr(os, "environ", {**shared, **own(rank), "RANK": str(rank)})
            monkeypatch.setattr(os, "getpid", lambda pid=next(pids): pid)  # noqa: B008
            if store is not None:
                shared_store = SimpleNamespace(compare_set=lambda key, _, name: store.setdefault(key, name.encode()))
                group = SimpleNamespace(_get_default_store=lambda found=shared_store: found)
                module = SimpleNamespace(is_initialized=lambda: True, get_world_size=lambda: 2, distributed_c10d=group)
                monkeypatch.setitem(sys.modules, "torch.distributed", module)
            found.add(job_name())
        monkeypatch.undo()
        return found

    return of_ranks


@pytest.mark.parametrize(
    "jobs",
    [
        pytest.param([(TORCHRUN, errors(f"{n}/none_x/attempt_0")) for n in "ab"], id="plain torchrun"),
        pytest.param(
            [(TORCHRUN | {"SLURM_JOB_ID": "7"}, errors(f"a/none_x/attempt_{n}")) for n in "01"], id="a restart"
        ),
        pytest.param([(NODES, lambda _: {}, {}) for _ in "ab"], id="a fixed rendezvous id"),
        pytest.param([(NODES | {"MASTER_PORT": port},) for port in ("4001", "4002")], id="without a process group"),
        pytest.param(
            [({"SLURM_JOB_ID": "7", "SLURM_STEP_ID": n, "SLURM_STEP_NUM_TASKS": "2"},) for n in "01"], id="two sruns"
        ),
    ],
)
def test_one_name_for_each_job(names, jobs):
    first, second = (names(*job) for job in jobs)
    assert (len(first), len(second), first == second) == (1, 1, False)


def test_lone_processes_in_one_allocation_are_jobs_of_their_own(names):
    assert len(names({"SLURM_JOB_ID": "7"})) == 2


def test_the_handler_records_the_commit_and_compresses(lite, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for command in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "first"]):
        subprocess.run([*git, *command], check=True)
    profiler = SimpleNamespace(export_chrome_trace=lambda path: write_capture(tmp_path / path))
    capture.torch_handler("traces", db=lite.address)(profiler)
    assert lite.get("latest").commit_sha == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    (path,) = (tmp_path / "traces").iterdir()
    assert (path.suffix, path.read_bytes()[:2]) == (".gz", b"\x1f\x8b")
