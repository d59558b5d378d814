"""A run's page: its tabs, and what the reader must know before any figure."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastapi import APIRouter
from starlette.responses import Response

import profdb
from profdb import wording
from profdb.web.pages import rendering, run_code, run_devices, run_ranks, run_time
from profdb.web.pages.address import TABLE_CHOICES, Address, Here, key_of
from profdb.web.pages.run_view import RunView
from profdb.web.pages.tables import table
from profdb.web.replies import Db

router = APIRouter()

_STATUSES = ("failed", "partial", "unsupported", "ok", "skipped")
_SEVERITIES = ("error", "warning", "info")


class Tab(NamedTuple):
    """Its template is `tabs/NAME.html`."""

    title: str
    fill: Callable[[RunView], None]
    tables: str


def _summary(view: RunView) -> None:
    run_time.split(view)
    view.values["findings"] = view.db.diagnose(view.run, **view.chosen)


def _sources(view: RunView) -> None:
    sources = sorted(view.sources, key=lambda row: _STATUSES.index(row["status"]))
    problems = sorted(view.db.search(view.run, "problem"), key=lambda row: _SEVERITIES.index(row["severity"]))
    view.tables["sources"] = table(sources, "path format status rank slices size_bytes reason")
    view.tables["problems"] = table(problems, "rank severity code count message")


TABS = {
    "summary": Tab("Summary", _summary, "breakdown"),
    "steps": Tab("Steps", run_time.steps, "steps averages prefill_sizes decode_sizes"),
    "operators": Tab("Operators", run_time.operators, "operators launchers kernels host operator_types"),
    "idle": Tab("Idle", run_time.idle, "idle_causes culprits synchronisations queues pipeline cpu"),
    "code": Tab("Code", run_code.code, "frames module_tree functions phases own_operators"),
    "roofline": Tab("Roofline", run_code.roofline, "roofline module_roofline flops"),
    "ranks": Tab("Ranks", run_ranks.ranks, "ranks stages collectives links"),
    "memory": Tab("Memory", run_devices.memory, "memory memory_curve holders components alive"),
    "ipu": Tab("IPU", run_devices.ipu, "modules ipu_events"),
    "tensors": Tab("Tensors", run_devices.tensors, "bad_tensors tensors"),
    "sources": Tab("Sources", _sources, "sources problems"),
}


@router.get("/run")
def run_page(here: Here, db: Db, run: str) -> Response:
    with db.together():
        view, tab = RunView(db, run, here), _tab_of(here)
        TABS[tab].fill(view)
        return rendering.page(here, "run.html", view.tables, tab=tab, **about(view))


def _tab_of(address: Address) -> str:
    """A URL without a tab may still name a table, or a choice that only one tab has."""
    owners = {name: tab for tab, of in TABS.items() for name in of.tables.split()}
    if owner := owners.get(address.get("csv")):
        return owner
    if tab := address.get("tab"):
        if tab not in TABS:
            raise profdb.NotFoundError(f"A run's tabs are {', '.join(TABS)}.")
        return tab
    by_key = {key_of(name, choice): tab for name, tab in owners.items() for choice in TABLE_CHOICES}
    by_key |= {"kind": "operators", "frame": "code", "side": "code"}
    return next((by_key[key] for key in address.query if key in by_key), "summary")


def tabs_of(contents: "profdb.Contents") -> dict[str, str]:
    """The titles of those that have something to show."""
    shown = {"summary", *contents.subjects, "sources"}
    titles = {name: tab.title for name, tab in TABS.items()}
    if len(contents.ranks) > 1 or "collectives" in shown:
        shown.add("ranks")
        titles["ranks"] = "Ranks" if len(contents.ranks) > 1 else "Collectives"
    return {name: title for name, title in titles.items() if name in shown}


def about(view: RunView) -> dict[str, Any]:
    """What the templates need, once the tabs are filled."""
    known = {"view": view, "run": view.links.run, "links": view.links, "tabs": tabs_of(view.contents)}
    return known | view.values | {"warnings": _warnings(view)}


def _warnings(view: RunView) -> list[str]:
    run, notes = view.links.run, []
    if damaged := [row for row in view.sources if row["status"] in ("failed", "partial")]:
        of_ranks = f" (rank {wording.some(view.damaged_ranks, 8)})" if view.damaged_ranks else ""
        first = next(
            (row["message"] for row in view.db.search(run.run, "problem", where="severity=error", limit=1)), ""
        )
        notes.append(
            f"Damaged: {wording.counted(len(damaged), 'source')}{of_ranks} lost input, so totals may be low. {first}"
        )
    if run.status != "complete":
        notes.append(
            "Incomplete: an ingest did not finish, or ranks or files are missing. Run the same `profdb ingest` again."
        )
    if run.stale:
        notes.append(f"Stale: {wording.STALE[run.stale]}")
    if any(row["slices"] and not row["has_events"] for row in view.sources):
        state = "Pruned" if run.pruned_at else "Roll-ups only"
        notes.append(f"{state}: the figures are whole, but the timeline needs the files to be ingested again.")
    return notes
