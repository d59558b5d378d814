"""`profdb serve`."""

from typing import Annotated

import typer

from profdb.cli.options import Db, chosen_db
from profdb.cli.output import say


def serve(
    port: Annotated[int, typer.Option(help="0 takes any free one.")] = 8765,
    host: Annotated[str, typer.Option(help="Any address but this machine's own needs a token.")] = "127.0.0.1",
    token: Annotated[str | None, typer.Option(envvar="PROFDB_TOKEN", help="What clients must send.")] = None,
    db: Db = None,
) -> None:
    """Serve the web pages and the HTTP API, read-only.

    Example: profdb serve --port 8765
    """
    from profdb import web

    web.serve(chosen_db(db), host=host, port=port, token=token, ready=lambda address: say(f"Serving on {address}"))
