"""Options that several commands share."""

from datetime import datetime, timedelta
from enum import StrEnum
from re import fullmatch
from typing import Annotated

import typer

import profdb


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


Db = Annotated[
    str | None,
    typer.Option(
        "--db", metavar="URL", help="A SQLite file or postgresql:// URL. [default: $PROFDB_URL or profdb.sqlite]"
    ),
]
Output = Annotated[Format, typer.Option("--format", help="How to print the result.")]
RunName = Annotated[
    str,
    typer.Argument(
        metavar="RUN", help="A name, latest, WORKLOAD@latest, WORKLOAD@~1, WORKLOAD@COMMIT or WORKLOAD@BRANCH."
    ),
]
Workload = Annotated[str | None, typer.Option(help="What was trained. Runs of one workload form a history.")]
Labels = Annotated[list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="A label. May be repeated.")]
Metrics = Annotated[list[str] | None, typer.Option("--metric", metavar="KEY=NUMBER", help="A metric. May be repeated.")]
Commit = Annotated[str | None, typer.Option(metavar="SHA", help="The commit that was run.")]
StartedAt = Annotated[str | None, typer.Option(metavar="TIME", help="When the job began, as an ISO date or time.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="Only runs from this ISO date on, or of the last 30d.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Only runs up to this ISO date or time.")]
Rank = Annotated[int | None, typer.Option(help="Only this rank.")]
Step = Annotated[int | None, typer.Option(help="Only this step.")]
RankOffset = Annotated[int, typer.Option(help="Added to every rank, for hosts that each count from 0.")]
ExpectRanks = Annotated[int | None, typer.Option(help="The run is incomplete until it has so many.")]
StepMarker = Annotated[
    str | None, typer.Option(metavar="REGEX", help="Slices whose name matches are steps; a group gives the number.")
]

_before_command: list[str | None] = [None]


def remember_db(url: str | None) -> None:
    """`--db` may also stand before the command."""
    _before_command[0] = url


def connect(url: str | None) -> "profdb.Database":
    return profdb.connect(url or _before_command[0])


def chosen_db(url: str | None) -> str | None:
    return url or _before_command[0]


def pairs(given: list[str] | None, option: str) -> dict[str, str]:
    split = [text.partition("=") for text in given or ()]
    for key, equals, _ in split:
        if not (key and equals):
            raise profdb.UsageError(f"{option} takes KEY=VALUE, not {key!r}.")
    return {key: value for key, _, value in split}


def numbers(given: list[str] | None, option: str = "--metric") -> dict[str, float]:
    try:
        return {key: float(value) for key, value in pairs(given, option).items()}
    except ValueError as error:
        raise profdb.UsageError(f"{option} takes KEY=NUMBER: {error}.") from None


def moment(text: str | None, *, end_of_day: bool = False) -> datetime | None:
    """An ISO date or time, local unless it names a zone; or an age such as 12h, 30d or 8w."""
    if text is None:
        return None
    if age := fullmatch(r"([0-9]{1,4})([hdw])", text):
        return datetime.now().astimezone() - timedelta(hours=int(age[1]) * {"h": 1, "d": 24, "w": 168}[age[2]])
    try:
        return datetime.fromisoformat(
            f"{text}T23:59:59.999999" if end_of_day and len(text) == 10 else text
        ).astimezone()
    except (ValueError, OverflowError):
        raise profdb.UsageError(f"{text!r} is not a time. Write 2026-03-01, 2026-03-01T14:30 or 30d.") from None
