"""Puts the routes together, and turns every error into an answer that names its cause."""

import re
import socket
from collections.abc import Callable
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.staticfiles import StaticFiles

import profdb
from profdb.web import mindinsight, pages, rest
from profdb.web.guard import Guard, is_loopback
from profdb.web.replies import json_reply

QUERY_TIMEOUT_S = 30
PERFETTO = "https://ui.perfetto.dev"
_SHORTEST_TOKEN = 16


def create_app(db: "profdb.Database", *, token: str | None = None, perfetto: str | None = None) -> FastAPI:
    """Without a token, only requests to a loopback name are answered. `perfetto` is the address of Perfetto's UI."""
    if perfetto and not re.fullmatch(r"https?://[^/\s]+(/\S*)?", perfetto):
        raise profdb.UsageError(f"Perfetto's address begins with http:// or https://, unlike {perfetto[:80]!r}.")
    app = FastAPI(title="profdb", version="1", openapi_url=f"{rest.PREFIX}/openapi.json", docs_url=None, redoc_url=None)
    app.state.db, app.state.perfetto = db, perfetto or PERFETTO
    app.include_router(rest.router)
    app.include_router(mindinsight.router)
    app.include_router(pages.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static"), follow_symlink=True))
    for kind in (profdb.ProfdbError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(rest.WholeNames)
    app.add_middleware(Guard, token=token)
    return app


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        status, message = 400, "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors()) + "."
    elif isinstance(error, HTTPException):
        status, message = error.status_code, f"{error.detail}."
    elif isinstance(error, profdb.UsageError):
        status, message = 404 if isinstance(error, profdb.NotFoundError) else 400, str(error)
    else:
        status, message = 404 if isinstance(error, profdb.NoDatabaseError) else 503, str(error)
    if request.url.path.startswith(mindinsight.PREFIX):
        answer = {"error_code": mindinsight.error_code(error), "error_msg": message}
        return json_reply(answer, status if status == 503 or isinstance(error, HTTPException) else 400)
    if request.url.path.startswith((rest.PREFIX, "/timeline/")):
        return json_reply({"error": type(error).__name__, "message": message}, status)
    return pages.error_page(status, message)


def serve(
    url: str | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8765,
    token: str | None = None,
    ready: Callable[[str], None] = lambda address: None,
    perfetto: str | None = None,
) -> None:
    """Serve until interrupted. `ready` is told the address once it listens."""
    import uvicorn

    if (token is not None or not is_loopback(host)) and len(token or "") < _SHORTEST_TOKEN:
        raise profdb.UsageError(
            f"Serving on {host} needs a token of at least {_SHORTEST_TOKEN} characters, in PROFDB_TOKEN or --token."
        )
    with profdb.connect(url, timeout_s=QUERY_TIMEOUT_S) as db:
        if db.exists():
            db.runs(limit=1)  # A database of another format should say so now.
        app = create_app(db, token=token, perfetto=perfetto)
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, OverflowError) as error:
            raise profdb.ProfdbError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port.") from None
        ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/")
        # The access log would hold the token of a first visit.
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
