"""Commands that search tables and run SQL."""

import json
import sys
from typing import Annotated, Any

import typer

import profdb
from profdb.cli.options import Db, Format, Output, connect
from profdb.cli.output import print_rows, say

_ROWS_ON_A_TERMINAL = 40


def search(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run. '*@latest' is the latest run of every workload.")],
    table: Annotated[str | None, typer.Argument(help="See `profdb tables`. [default: op_stat]")] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="FILTER", help="COLUMN=A,B, COLUMN!=A,B, COLUMN~PART, or COLUMN>N with <, >= or <=."),
    ] = None,
    sort: Annotated[str | None, typer.Option(metavar="COLUMN", help="Sort by it, the largest first.")] = None,
    ascending: Annotated[bool, typer.Option("--ascending", help="The smallest first.")] = False,
    limit: Annotated[int | None, typer.Option(help="Rows to a page, from 1 to 100.")] = None,
    page: Annotated[int | None, typer.Option(help="Which page, from 0.")] = None,
    condition: Annotated[str | None, typer.Option(metavar="JSON", help="A whole condition object.")] = None,
    output: Output = Format.table,
    db: Db = None,
) -> None:
    """Filter, sort and page a table of one run, or of every workload's.

    Example: profdb search latest op_stat --where kind=kernel --where 'name~gemm' --sort total_ns --limit 10
    """
    try:
        given: Any = {} if condition is None else json.loads(condition)
    except (ValueError, RecursionError) as error:
        raise profdb.ConditionError(f"--condition is not JSON: {error}.") from None
    if output == Format.table and sys.stdout.isatty() and (limit, page, condition) == (None, None, None):
        limit = _ROWS_ON_A_TERMINAL
    with connect(db) as database:
        rows = database.search(
            run, table, where=where or (), sort=sort, ascending=ascending, limit=limit, page=page, condition=given
        )
        pruned = not rows.total and "*" not in run and database.get(run).pruned_at
    print_rows(rows, output, of_one_run="*" not in run)
    if output == Format.table and (len(rows) < rows.total or not rows.total):
        sys.stdout.flush()
        say(f"{len(rows)} of {rows.total:,} rows." + (" The run's events have been pruned." if pruned else ""))


def tables(
    table: Annotated[str | None, typer.Argument(help="A table whose columns to list.")] = None,
    output: Output = Format.table,
) -> None:
    """List the tables that can be searched, or one table's columns.

    Example: profdb tables op_stat
    """
    print_rows(profdb.Database.tables(table), output)


def sql(
    query: Annotated[str, typer.Argument(help="One statement, or - to read it from standard input.")],
    output: Output = Format.table,
    db: Db = None,
) -> None:
    """Run a query that only reads.

    Example: profdb sql "select run, count(*) from v_step group by run"
    """
    with connect(db) as database:
        rows = database.sql(sys.stdin.read() if query == "-" else query)
    print_rows(rows, output, raw_numbers=True)
    if output == Format.table and not rows.total:
        say("No rows.")
