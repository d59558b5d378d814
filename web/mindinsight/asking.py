"""How MindInsight's clients name a run and a device, and the codes of its errors."""

from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import unquote, unquote_to_bytes

from fastapi import Depends, Request

import profdb
from profdb.web.replies import Db

BAD_PARAMETER, NO_RUN, BAD_VALUE, NO_FILE = "50540002", "50545005", "50546080", "50546084"
BAD_STEP, NO_OPERATOR = "50546102", "50546188"
Row = dict[str, Any]


class VendorError(profdb.UsageError):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def error_code(error: Exception) -> str:
    return NO_RUN if isinstance(error, profdb.RunNotFoundError) else str(getattr(error, "code", BAD_PARAMETER))


@dataclass(frozen=True)
class Asked:
    db: profdb.Database
    run: str
    device_id: int

    def rows(self, table: str, *where: str) -> list[Row]:
        return list(self.db.search(self.run, table, where=where))

    def devices(self) -> dict[str, int]:
        """Ranks by the id that clients use: the device's, unless hosts repeat it, and then the rank's own."""
        ranks = {row["rank"]: row["device"] or "" for row in self.rows("rank")}
        distinct = len(set(ranks.values())) == len(ranks) and all(device.isdigit() for device in ranks.values())
        return {device if distinct else str(rank): rank for rank, device in ranks.items()}

    def rank(self, device_id: object = None) -> int | None:
        return self.devices().get(str(self.device_id if device_id is None else device_id))

    def of_device(self, table: str, *where: str) -> list[Row]:
        """The device's rows in its latest capture, which is what the vendor's folder would hold."""
        rank = self.rank()
        rows = [] if rank is None else self.rows(table, f"rank={rank}", *where)
        return [row for row in rows if row["source_id"] == rows[-1]["source_id"]]

    def settings(self, prefix: str) -> dict[str, str]:
        rows = self.rows("setting", f"rank={rank}") if (rank := self.rank()) is not None else []
        return {row["key"].removeprefix(prefix): row["value"] for row in rows if row["key"].startswith(prefix)}


def _asked(request: Request, db: Db, train_id: str | None = None, dir: str | None = None, device_id: int = 0) -> Asked:
    given = train_id or dir
    if not given:
        raise profdb.UsageError("train_id or dir must name a run.")
    try:
        unquote_to_bytes(request.scope["query_string"]).decode()
        twice = unquote(given, errors="strict")
    except UnicodeError:
        raise VendorError(BAD_PARAMETER, "The run's name is not UTF-8.") from None
    # Clients quote the name once or twice, and a name may hold a percent sign of its own.
    try:
        return Asked(db, db.get(given.removeprefix("./")).run, device_id)
    except profdb.RunNotFoundError:
        return Asked(db, db.get(twice.removeprefix("./")).run, device_id)


Ask = Annotated[Asked, Depends(_asked)]


def one_of(name: str, value: str, allowed: tuple[str, ...], code: str = BAD_PARAMETER) -> str:
    if value not in allowed:
        raise VendorError(code, f"{name} must be {' or '.join(allowed)}, not {value[:40]!r}.")
    return value


def part(condition: Any, key: str, error: type[profdb.ConditionError]) -> Row:
    if not isinstance(condition, dict):
        raise profdb.ConditionError("The condition must be an object.")
    if not isinstance(found := condition.get(key, {}), dict):
        raise error(f"{key} must be an object.")
    return found


def whole_number(
    given: Row, key: str, default: int, error: type[profdb.ConditionError], least: int = 0, most: int = 2**31
) -> int:
    value = given.get(key, default)
    if type(value) is not int or not least <= value <= most:
        raise error(f"{key} must be an integer from {least} to {most}.")
    return value


def ms(ns: float | None) -> float:
    return (ns or 0) / 1e6
