import sys
from pathlib import Path

import pytest

import profdb
from profdb import capture

WITHOUT_PROFDB = "import importlib.util; assert not importlib.util.find_spec('profdb')"


@pytest.fixture
def db(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROFDB_URL", str(tmp_path / "test.sqlite"))
    with profdb.connect() as database:
        yield database


@pytest.fixture
def record(db, monkeypatch):
    """Runs a script under `run --torch`, in a Python that has no profdb."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def run(name, script, *arguments, launcher=(), **options):
        Path("train.py").write_text(f"{script}\n{WITHOUT_PROFDB}\n")
        command = [sys.executable, *launcher, "train.py", *arguments]
        result = capture.run_job(command, run=name, torch=True, **options)
        assert (result.status, result.error) == (0, None)
        return result

    return run
