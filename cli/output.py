"""Printing results. Data goes to stdout, and messages to stderr."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from statistics import median
from typing import TYPE_CHECKING, Any

from profdb.cli.options import Format

if TYPE_CHECKING:
    from profdb import Rows


def say(message: str) -> None:
    from profdb.text import printable

    print(printable(message), file=sys.stderr)


def nothing(run: str, what: str) -> None:
    say(f"{run} has no {what}.")


def write(line: str = "") -> None:
    from profdb.text import printable

    print(printable(line))


def print_rows(rows: "Rows", output: Format, *, raw_numbers: bool = False) -> None:
    from profdb import text
    from profdb.cli.layout import lay_out

    if output == Format.json:
        print(text.to_json(list(rows)))
    elif output == Format.csv:
        sys.stdout.write(text.to_csv(rows.columns, rows.rows))
    elif rows.rows:
        lines, left_out = lay_out(rows.columns, rows.rows, rows.units, raw_numbers=raw_numbers)
        print("\n".join(lines))
        if left_out:
            sys.stdout.flush()
            say(f"Too narrow for {', '.join(left_out)}; --format csv or json has every column.")


def as_rows(items: Sequence[Any], only: Sequence[str] = ()) -> "Rows":
    """Dataclasses of one type as a table."""
    from profdb import Rows

    names = list(only) or ([field.name for field in fields(items[0])] if items else [])
    return Rows(names, [tuple(getattr(item, name) for name in names) for item in items], len(items), {})


def print_section(title: str, items: Sequence[Any], only: Sequence[str] = (), headings: Mapping[str, str] = {}) -> None:
    if items:
        write()
        write(title)
        rows = as_rows(items, only)
        print_rows(replace(rows, columns=[headings.get(name, name) for name in rows.columns]), Format.table)


def sparkline(values: Sequence[float], width: int = 80, pick: Callable[[Sequence[float]], float] = median) -> str:
    """With more values than room, `pick` chooses for each character."""
    count = min(width, len(values))
    shown = [pick(values[n * len(values) // count : (n + 1) * len(values) // count]) for n in range(count)]
    low, span = min(shown), max(shown) - min(shown)
    return "".join("▁▂▃▄▅▆▇█"[round(7 * (value - low) / span) if span else 3] for value in shown)


def print_facts(facts: Any, without: Sequence[str] = ()) -> None:
    """One line for each plain value of a dataclass or a dict."""
    from profdb.text import heading, readable

    values = {f.name: getattr(facts, f.name) for f in fields(facts)} if is_dataclass(facts) else facts
    shown = {
        heading(name).replace("_", " "): readable(name, value)
        for name, value in values.items()
        if name not in without
        and not isinstance(value, list)
        and not is_dataclass(value)
        and value not in (None, {}, "")
    }
    for name, value in shown.items():
        write(f"{name:<{max(map(len, shown))}}  {value}")


def print_machine_readable(result: Any, main_table: Sequence[Any], output: Format) -> bool:
    """JSON has the whole result, and CSV its main table. Returns False if people are reading."""
    from profdb.text import to_json

    if output == Format.json:
        print(to_json(result))
    elif output == Format.csv:
        print_rows(as_rows(main_table), output)
    return output != Format.table
