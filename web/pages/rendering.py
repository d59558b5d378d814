"""Templates, links, tables and charts."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import Request
from starlette.responses import HTMLResponse, Response

import profdb
from profdb import text
from profdb.web.replies import download

MOST_ROWS_SHOWN = 50
_MOST_LINES = 8


def link(path: str, **query: Any) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "", [])}
    return f"{path}?{urlencode(given, doseq=True, errors='replace')}" if given else path


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parents[1] / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(link=link, readable=text.readable, zip=zip, most_rows=MOST_ROWS_SHOWN)
_TEMPLATES.filters.update(
    duration=text.duration,
    short=text.shortened,
    heading=lambda name: text.heading(name).replace("_", " "),
    json=lambda value: text.to_json(value, indent=0),
)


def table(items: Sequence[Any], only: Sequence[str] = ()) -> profdb.Rows:
    """Dataclasses or dicts of one shape."""
    rows = [item if isinstance(item, dict) else {f.name: getattr(item, f.name) for f in fields(item)} for item in items]
    names = list(only or (rows[0] if rows else ()))
    return profdb.Rows(names, [tuple(row[name] for name in names) for row in rows], len(rows), {})


def chart(
    x_label: str, y_label: str, lines: Mapping[str, Mapping[Any, float | None]], **more: Any
) -> dict[str, Any] | None:
    """Lines by name, each a y for some x. None where there are too few points to draw."""
    lines = dict(list(lines.items())[:_MOST_LINES])
    xs = sorted({x for line in lines.values() for x in line})
    series = [{"name": name, "values": [line.get(x) for x in xs]} for name, line in lines.items()]
    return {"xLabel": x_label, "yLabel": y_label, "x": xs, "series": series, **more} if len(xs) > 1 else None


def page(request: Request, template: str, tables: Mapping[str, profdb.Rows], /, **values: Any) -> Response:
    if wanted := request.query_params.get("csv"):
        for name, rows in tables.items():
            if name == wanted:
                return download(text.to_csv(rows.columns, rows.rows), f"{name}.csv", "text/csv; charset=utf-8")
        raise profdb.NotFoundError(f"This page has the tables {', '.join(tables)}.")

    def here(**changes: Any) -> str:
        kept = {name: request.query_params.getlist(name) for name in request.query_params}
        return link(request.url.path, **kept | changes)

    return HTMLResponse(_TEMPLATES.get_template(template).render(tables=tables, here=here, **values))


def error_page(status: int, message: str) -> Response:
    return HTMLResponse(
        _TEMPLATES.get_template("error.html").render(status=status, message=text.printable(message)), status
    )
