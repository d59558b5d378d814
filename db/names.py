"""Which of a user's names and labels can be stored."""

import re

from profdb.db.errors import UsageError

LONGEST_NAME = 500
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def is_storable(text: str) -> bool:
    return not _UNSTORABLE.search(text)


def storable(text: str) -> str:
    """The text with U+FFFD for what a database refuses: NUL, and halves of surrogate pairs."""
    return _UNSTORABLE.sub("\ufffd", text)


def check_text(text: str | None) -> None:
    if text is not None and (len(text) > LONGEST_NAME or not is_storable(text)):
        raise UsageError(f"{text[:60]!r} must be valid text of at most {LONGEST_NAME} characters, without NUL.")


def check_run_name(name: str) -> None:
    check_text(name)
    if not name.strip() or name == "latest" or "@" in name:
        raise UsageError(f"{name!r} cannot name a run: a name is not empty, is not `latest` and has no @.")
