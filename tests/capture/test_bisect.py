"""`bisect` in real repositories, with jobs that copy a made-up trace, and its search in simulations."""

import json
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from programs import ADDED, training

import profdb
from profdb import capture
from profdb.capture.bisecting.search import Suspects
from profdb.capture.bisecting.timing import Times, find_difference

JOB = ["sh", "-c", "sh ./prepare.sh && cp job.txt trace.json"]


def git(*arguments):
    author = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
    return subprocess.check_output(["git", *author, *arguments], text=True).strip()


@pytest.fixture
def commit(tmp_path, monkeypatch):
    for folder in ("repository", "temporary"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "repository")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    git("init", "-q", "-b", "main")

    def make(subject, job=None, prepare="true"):
        if job is not None:
            training(**job).save(Path("job.txt"))
        Path("prepare.sh").write_text(prepare)
        git("add", ".")
        git("commit", "-q", "--allow-empty", "-m", subject)
        return git("rev-parse", "HEAD")

    return make


def test_it_follows_one_change_through_a_merge_and_past_broken_commits(db, url, cli, commit):
    good = commit("good", {})
    git("checkout", "-q", "-b", "topic")
    commit("harmless", {"edit": lambda program, place: place == "Block_0" and program.op("aten::abs", 5)})
    guilty = commit("copies", ADDED)
    commit("broken", prepare="false")
    commit("mended")
    git("checkout", "-q", "main")
    for number in range(3):
        commit(f"elsewhere {number}")
    git("merge", "-q", "topic", "-m", "merge")
    Path("prepare.sh").write_text("the user's own edit")

    done = cli("bisect", good, "HEAD", "--workload", "w", "--format", "json", "--db", url, "--", *JOB)
    found = json.loads(done.out)
    assert (done.status, found["commit_sha"], found["causes"][0]["module"]) == (0, guilty, "Net_0/Block_1")
    assert (git("status", "--porcelain"), git("worktree", "list").count("\n")) == ("M prepare.sh", 0)
    assert db.runs(workload="w") == [] and all(run.excluded for run in db.runs())
    again = capture.bisect(good, "HEAD", JOB, workload="w", db=url)
    assert again.commit_sha == guilty and all(trial.was_stored or trial.skipped for trial in again.runs)


def test_a_broken_commit_beside_the_guilty_one_leaves_a_range(lite, commit):
    good, broken, bad = commit("good", {}), commit("broken", prepare="false"), commit("bad", ADDED)
    found = capture.bisect(good, bad, JOB, db=lite.address)
    assert (found.commit_sha, found.candidates) == (None, [broken, bad])
    with pytest.raises(profdb.UsageError, match="ancestor"):
        capture.bisect(bad, good, JOB, db=lite.address)


def test_a_lucky_run_in_which_the_new_work_looks_cheaper_misleads_nothing(lite, commit):
    def pooling(name, device):
        return {"edit": lambda program, place: place == "Block_1" and program.op(name, device)}

    good, guilty = commit("good", pooling("aten::mean", 100)), commit("guilty", pooling("aten::sum", 50))
    commit("lucky too")
    bad = commit("later", pooling("aten::sum", 600))
    assert capture.bisect(good, bad, JOB, db=lite.address).commit_sha == guilty


def test_where_only_time_differs_it_is_found_and_where_nothing_does_it_says_so(lite, commit):
    commits = [commit(str(number), {"slower": {"Linear_0": 4}} if number > 1 else {}) for number in range(4)]
    assert capture.bisect(commits[0], commits[3], JOB, db=lite.address).commit_sha == commits[2]
    assert "no more than the noise" in capture.bisect(commits[2], commits[3], JOB, db=lite.address).reason


def simulated(seed):
    """30 commits and 12 kernels. Each run is off by 10% as a whole, and each kernel by 10% on top of that."""
    chance = random.Random(seed)
    guilty, kernels = chance.randint(1, 30), [chance.uniform(1, 10) for _ in range(12)]

    def run(commit):
        machine, times = chance.lognormvariate(0, 0.1), [*kernels]
        times[0] += 0.1 * sum(kernels) * (commit >= guilty)
        spent = {f"k{n}": 1e6 * time * machine * chance.lognormvariate(0, 0.1) for n, time in enumerate(times)}
        return Times(sum(spent.values()), spent)

    if not (difference := find_difference(lambda: run(0), lambda: run(30))):
        return guilty, []
    suspects = Suspects({str(commit): [str(commit - 1)] for commit in range(1, 31)})
    suspects.by_time(lambda commit: run(int(commit)).figure(difference.operator), difference.good, difference.bad)
    return guilty, list(map(int, suspects.likely()))


def test_in_noise_it_finds_a_slower_kernel_and_seldom_names_a_wrong_commit():
    trials = list(map(simulated, range(300)))
    assert sum(found == [guilty] for guilty, found in trials) >= 0.95 * 300
    assert sum(len(found) == 1 and found != [guilty] for guilty, found in trials) <= 0.02 * 300


@pytest.mark.parametrize("fault", ["Ctrl-C", "a hang", "a full disk"])
def test_nothing_is_left_behind(lite, commit, tmp_path, fault):
    pid_file = tmp_path / "pid"
    hang = f"setsid sleep 600 & echo $! > {pid_file}; " + ("true" if fault == "a full disk" else "wait")
    good, _ = commit("good", {}, hang), commit("bad", ADDED, hang)
    command = [sys.executable, "-m", "profdb.cli", "bisect", good, "HEAD", "--db", lite.address]
    command += ["--timeout", "1" if fault == "a hang" else "60", "--", *JOB]

    def prepare():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if fault == "a full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=prepare) as process:
        while fault == "Ctrl-C" and process.poll() is None and not (pid_file.exists() and pid_file.read_text()):
            time.sleep(0.05)
        if fault == "Ctrl-C":
            process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=120)[1]
    assert process.returncode and "Traceback" not in said
    state = Path(f"/proc/{pid_file.read_text().strip()}/stat")
    assert not state.exists() or ") Z " in state.read_text()
    assert list((tmp_path / "temporary").iterdir()) == []
