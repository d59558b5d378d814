"""Puts each command's real output under it, in the manual's `console` blocks: make generate.

A page's commands run in order, on a copy of the demo's database. `| head -N` and `> FILE` work as in a shell.
"""

import io
import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import profdb
from profdb.cli.main import app, run_app
from profdb.samples import demo, pytorch

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^```console\n(.*?)^```", re.DOTALL | re.MULTILINE)
_LINE = re.compile(
    r"\$ profdb (?P<command>.*?)(?: \| head -(?P<head>\d+)|(?P<saved> > [\w.]+))?(?:  # exits (?P<status>\d))?"
)


def make_database(folder: Path) -> Path:
    with profdb.connect(folder / "demo.sqlite") as db:
        demo.fill(db, folder, today=datetime(2026, 3, 25, tzinfo=UTC))
    return folder / "demo.sqlite"


@contextmanager
def readers_folder(database: Path) -> Iterator[None]:
    """Where a reader of the manual stands: beside the database, and a job's `output`."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder), mock.patch.dict(os.environ, COLUMNS="118", TZ="UTC"):
        os.environ.pop("PROFDB_URL", None)
        time.tzset()
        shutil.copy(database, "profdb.sqlite")
        pytorch.write_trace(Path("output/trace.json"), pytorch.Job())
        yield
    time.tzset()


def _printed(line: str) -> str:
    parts = _LINE.fullmatch(line)
    assert parts, line
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        redirect_stdout(out),
        redirect_stderr(err),
        mock.patch.object(sys, "argv", ["profdb", *shlex.split(parts["command"])]),
    ):
        try:
            run_app(app)
        except SystemExit as ended:
            status = int(ended.code or 0)
    assert status == int(parts["status"] or 0), (line, err.getvalue())
    lines = [] if parts["saved"] else out.getvalue().splitlines(keepends=True)
    shown = "".join(lines[: int(parts["head"])] if parts["head"] else lines) + err.getvalue()
    return shown.replace(f"{Path.cwd()}/", "")


def with_outputs(page: Path, database: Path) -> str:
    def rewritten(block: re.Match[str]) -> str:
        commands = [line for line in block[1].splitlines() if line.startswith("$ ")]
        return "```console\n" + "".join(f"{line}\n{_printed(line)}" for line in commands) + "```"

    with readers_folder(database):
        return _BLOCK.sub(rewritten, page.read_text())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        made = make_database(Path(name))
        for each in PAGES:
            each.write_text(with_outputs(each, made))
