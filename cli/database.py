"""`profdb db`."""

from typing import Annotated

import typer

from profdb.cli.options import Db, connect
from profdb.cli.output import say

app = typer.Typer(help="Upgrade or copy the database.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def upgrade(db: Db = None) -> None:
    """Migrate the database to this profdb's format, or create it.

    Example: profdb db upgrade --db postgresql://profdb@db.example.org/profdb
    """
    with connect(db) as database:
        before, after = database.upgrade()
        change = "is up to date at" if before == after else "was created with" if before is None else "now has"
        say(f"{database.address} {change} format {after}.")


@app.command()
def copy(
    url: Annotated[str, typer.Argument(help="The database to copy into. It is created if need be.")],
    run: Annotated[list[str] | None, typer.Option(help="Only this run. May be repeated.")] = None,
    db: Db = None,
) -> None:
    """Copy runs into another database, of either kind.

    Example: profdb db copy backup.sqlite --run latest
    """
    with connect(db) as database:
        results = database.copy(url, runs=run or ())
    words = {"copied": "copied", "present": "there already", "conflict": "NOT copied: another run there has this name"}
    for result in results:
        say(f"{result.run}: {words[result.action]}.")
    raise typer.Exit(int(any(result.action == "conflict" for result in results)))
