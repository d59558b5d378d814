"""The fields that choose runs. A field that cannot be read keeps its text, and gets its error beside it."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import Depends

import profdb
from profdb.web.replies import Labels, labels, period

T = TypeVar("T")


class RunFields:
    def __init__(self, label: Labels = None, since: str = "", until: str = "") -> None:
        self.labels, self.since, self.until = [text.strip() for text in label or () if text.strip()], since, until
        self.errors: dict[str, str] = {}
        self.filters: dict[str, Any] = {
            "labels": self.attempt("label", lambda: labels(self.labels)),
            "since": self.attempt("since", lambda: period(since, None)[0]),
            "until": self.attempt("until", lambda: period(None, until)[1]),
        }

    @property
    def status(self) -> int:
        return 400 if self.errors else 200

    def attempt(self, field: str, work: Callable[[], T]) -> T | None:
        try:
            return work()
        except profdb.UsageError as error:
            self.errors[field] = str(error)
            return None


Fields = Annotated[RunFields, Depends()]
