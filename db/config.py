"""The user's own additions to profdb's tables of names and devices."""

import os
import tomllib
from pathlib import Path
from typing import Any

from profdb.db.errors import UsageError

DEFAULT_PATH = "profdb.toml"


def section(name: str) -> tuple[str, Any]:
    """The file, which is `$PROFDB_CONFIG` or else `./profdb.toml`, and its section; None if there is none."""
    path = os.environ.get("PROFDB_CONFIG") or DEFAULT_PATH
    if path == DEFAULT_PATH and not Path(path).exists():
        return path, None
    try:
        return path, tomllib.loads(Path(path).read_text(encoding="utf-8-sig")).get(name)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}.") from None
