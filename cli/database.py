"""`profdb db`."""

import typer

from profdb.cli.options import Db, connect
from profdb.cli.output import say

app = typer.Typer(help="Upgrade the database.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def upgrade(db: Db = None) -> None:
    """Migrate the database to this profdb's format, or create it.

    Example: profdb db upgrade --db postgresql://profdb@db.example.org/profdb
    """
    with connect(db) as database:
        before, after = database.upgrade()
        change = "is up to date at" if before == after else "was created with" if before is None else "now has"
        say(f"{database.address} {change} format {after}.")
