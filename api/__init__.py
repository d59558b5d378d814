"""Keep accelerator profiles in SQL tables: search them, compare them, see what got slower.

>>> import profdb
>>> with profdb.connect("runs.sqlite") as db:  # doctest: +SKIP
...     report = db.ingest("./output")
...     slowest = db.search(report.run, limit=5)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from profdb.public import *  # noqa: F403

__version__ = "0.1.0"

_SUBPACKAGES = {
    "capture",
    "cli",
    "database",
    "db",
    "ingest",
    "migrations",
    "public",
    "queries",
    "samples",
    "text",
    "web",
}


def __getattr__(name: str) -> Any:
    # SQLAlchemy and NumPy load on first use, so that `profdb --help` starts at once.
    if name == "__all__" or not (name.startswith("_") or name in _SUBPACKAGES):
        home = "profdb.db.errors" if name.endswith("Error") else "profdb.public"
        module = import_module(home)
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module 'profdb' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__getattr__("__all__"), "__version__"])
