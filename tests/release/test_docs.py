"""The manual's examples run, on the demo's database."""

import re
import shlex
import shutil
from pathlib import Path

import protos
import pytest
import reference

import profdb
from profdb.ingest.formats.ascend.catalog import KINDS
from profdb.samples import demo, pytorch

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def demo_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with profdb.connect(folder / "demo.sqlite") as db:
        demo.fill(db, folder)
    return folder / "demo.sqlite"


@pytest.mark.parametrize("query", blocks(ROOT / "docs" / "sql.md", "sql"), ids=lambda query: query[3:40])
def test_a_recipe_gives_rows(filled, query):
    assert filled.sql(query).rows


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "console") or blocks(page, "python")], ids=lambda page: page.name
)
def test_examples_run(demo_file, cli, page, tmp_path):
    shutil.copy(demo_file, tmp_path / "profdb.sqlite")
    pytorch.write_trace(tmp_path / "output" / "trace.json", pytorch.Job())
    for line in re.findall(r"^\$ profdb (.*)", "".join(blocks(page, "console")), re.MULTILINE):
        ended = cli(*shlex.split(line, comments=True))
        assert ended.status == (3 if "exits 3" in line else 0), (line, ended.err)
    for block in blocks(page, "python"):
        exec(block, {})


def test_generated_files_are_current():
    assert [path.name for path, text in reference.files().items() if path.read_text() != text] == [], (
        "run make generate"
    )
    assert [path.name for path, content in protos.files().items() if path.read_bytes() != content] == []


def test_links_lead_somewhere():
    for page in PAGES:
        assert [
            link for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()) if not (page.parent / link).exists()
        ] == []


def test_every_format_is_listed(filled):
    formats = {kind.format for kind in KINDS} | {name for (name,) in filled.sql("select format from v_source").rows}
    assert [name for name in formats if f"`{name}`" not in (ROOT / "docs" / "formats.md").read_text()] == []
