"""A run's page: what is damaged, the findings, the step's split, and the way into each part of it."""

from collections import Counter
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

import profdb
from profdb import wording
from profdb.web.pages import rendering, run_devices, run_time
from profdb.web.pages.links import Links
from profdb.web.pages.story import Story
from profdb.web.pages.tables import table
from profdb.web.replies import Db

router = APIRouter()

_OPERATORS_PER_PAGE = 15
_OPERATOR_COLUMNS = ("name", "kind", "rank", "calls", "total_ns", "self_ns", "avg_ns", "p95_ns", "max_ns")
_STATUSES = ("failed", "partial", "unsupported", "ok", "skipped")
_SEVERITIES = ("error", "warning", "info")


@router.get("/run")
def run_page(
    request: Request,
    db: Db,
    run: str,
    rank: str = "",
    phase: str = "",
    q: str = "",
    kind: str = "",
    sort: str = "total_ns",
    ascending: bool = False,
    frame: int = 0,
    side: str = "",
) -> Response:
    with db.together():
        found, of_rank = db.get(run), rendering.rank_in(rank)
        story = Story(request, db, found.run, of_rank, phase or None, Links(db, found, of_rank))
        damage = _sources(story, found)
        for section in (
            run_time.ranks,
            run_time.steps,
            run_time.idle,
            run_time.code,
            run_time.roofline,
            *run_devices.ALL,
        ):
            section(story)
        run_time.flame(story, side or None, frame)
        _operators(story, q.strip(), kind, sort, ascending)
        findings = db.diagnose(found.run, rank=of_rank)
    return rendering.page(
        request,
        "run.html",
        story.tables,
        run=found,
        story=story,
        links=story.links,
        damage=damage,
        findings=findings,
        asked={"q": q.strip(), "kind": kind, "sort": sort, "ascending": ascending},
        **story.values,
    )


def _sources(story: Story, run: "profdb.Run") -> list[str]:
    """Returns what the reader must know before any figure."""
    sources = sorted(story.db.search(run.run, "source"), key=lambda row: _STATUSES.index(row["status"]))
    problems = sorted(story.db.search(run.run, "problem"), key=lambda row: _SEVERITIES.index(row["severity"]))
    story.tables["sources"] = table(sources, "path format status rank slices size_bytes reason")
    story.tables["problems"] = table(problems, "rank severity code count message")
    damaged = [row for row in sources if row["status"] in ("failed", "partial")]
    story.first_ranks += [row["rank"] for row in damaged if row["rank"] is not None]
    ranks = list(story.db.search(run.run, "rank"))
    story.values |= {
        "all_ranks": sorted({row["rank"] for row in ranks}),
        "models": Counter(row["device_model"] for row in ranks if row["device_model"]),
        "damaged_ranks": sorted(set(story.first_ranks)),
    }
    notes = []
    if damaged:
        ranks_of = f" (rank {wording.some(story.values['damaged_ranks'], 8)})" if story.first_ranks else ""
        first = next((row["message"] for row in problems if row["severity"] == "error"), "")
        notes.append(
            f"Damaged: {wording.counted(len(damaged), 'source')}{ranks_of} lost input, so totals may be low. {first}"
        )
    if run.status != "complete":
        notes.append(
            "Incomplete: an ingest did not finish, or ranks or files are missing. Run the same `profdb ingest` again."
        )
    if run.stale:
        notes.append(f"Stale: {wording.STALE[run.stale]}")
    if any(row["slices"] and not row["has_events"] for row in sources):
        state = "Pruned" if run.pruned_at else "Roll-ups only"
        notes.append(f"{state}: the figures are whole, but the timeline needs the files to be ingested again.")
    return notes


def _operators(story: Story, part: str, kind: str, sort: str, ascending: bool) -> None:
    filters: dict[str, Any] = {"kind": {"in": [kind]}} if kind else {}
    filters |= {"name": {"partial_match_str_in": [part]}} if part else {}
    rows = story.stored("operators", "op_stat", _OPERATORS_PER_PAGE, filters, sort=sort, ascending=ascending)
    if sort == "total_ns" and rows.rows and all(row["total_ns"] is None for row in rows):
        rows = story.stored("operators", "op_stat", _OPERATORS_PER_PAGE, filters, sort="avg_ns", ascending=ascending)
    story.tables["operators"] = table(
        rows,
        " ".join(_OPERATOR_COLUMNS),
        size=_OPERATORS_PER_PAGE,
        total=rows.total,
        named="name",
        ways=lambda row: story.links.operator(row["name"], row["kind"]),
        labels={"name": lambda row: row["name"] or "(unnamed)"},
    )
