"""Turns a template and its tables into a page, or one of the tables into CSV."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from fastapi import Request
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse, Response

import profdb
from profdb import reports, text, wording
from profdb.web.pages.links import link
from profdb.web.pages.tables import Table
from profdb.web.replies import download

_LAST_PAGE = 10**6


def _prose(words: str) -> Markup:
    """What a message has between backticks is code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text.printable(words)))))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parents[1] / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(link=link, readable=text.readable, zip=zip, wording=wording, reports=reports)
_TEMPLATES.filters.update(duration=text.duration, short=text.shortened, prose=_prose)


def page_of(request: Request, table: str) -> int:
    given = request.query_params.get(_page_key(table)) or "0"
    if not re.fullmatch("[0-9]{1,7}", given) or int(given) > _LAST_PAGE:
        raise profdb.UsageError(f"A page is a number from 0 to {_LAST_PAGE}, not {given[:20]!r}.")
    return int(given)


def rank_in(given: str) -> int | None:
    """A form sends "all ranks" as no text."""
    if given and not re.fullmatch("[0-9]{1,18}", given):
        raise profdb.UsageError(f"A rank is a number, not {given[:20]!r}.")
    return int(given) if given else None


def _page_key(table: str) -> str:
    return "page" if table in ("operators", "runs") else f"{table}_page"


def page(request: Request, template: str, tables: Mapping[str, Table], status: int = 200, /, **values: Any) -> Response:
    if wanted := request.query_params.get("csv"):
        if wanted not in tables:
            raise profdb.NotFoundError(f"This page has the tables {', '.join(tables)}.")
        name = next(name for name in tables if name == wanted)
        return download(tables[name].as_csv(), f"{name}.csv", "text/csv; charset=utf-8")

    def here(**changes: Any) -> str:
        kept = {name: request.query_params.getlist(name) for name in request.query_params}
        return link(request.url.path, **kept | changes)

    helpers = {"here": here, "page_key": _page_key, "page_of": lambda table: page_of(request, table)}
    return HTMLResponse(_TEMPLATES.get_template(template).render(tables=tables, **helpers, **values), status)


def error_page(status: int, message: str) -> Response:
    return HTMLResponse(_TEMPLATES.get_template("error.html").render(status=status, message=message), status)
