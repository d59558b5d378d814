"""Records what a release promises: its public surface, and a small database with the rows that it shows.

Run it when a version is released: PYTHONPATH=tests python tools/snapshot.py. Never rewrite an earlier version's files.
"""

import dataclasses
import gzip
import inspect
import json
import sqlite3
import subprocess
import tempfile
import typing
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import postgres
from inputs import everything
from reference import commands
from specimens import FAMILIES, lay_out

import profdb
from profdb import capture, ipu, web
from profdb.db.views import VIEWS
from profdb.ingest.problems import CODES

FOLDER = Path(__file__).parents[1] / "tests" / "release" / "snapshots"


def _signature(name: str, function: Any) -> Iterator[str]:
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        position = f" at {place}" if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else ""
        default = f" = {parameter.default!r}" if isinstance(parameter.default, str | int | float | tuple | None) else ""
        yield f"{name}({parameter.name}{default}){position}"


def _fields(kind: Any) -> Iterator[str]:
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        for name, hint in typing.get_type_hints(kind).items():
            yield f"{kind.__name__}.{name}"
            yield from _fields(hint)
    for argument in typing.get_args(kind):
        yield from _fields(argument)


def surface() -> set[str]:
    lines = {f"problem {code}" for code in CODES}
    for module in (profdb, capture, ipu, web):
        for name in module.__all__:
            thing, full = getattr(module, name), f"{module.__name__}.{name}"
            lines |= {full, *_fields(thing), *(_signature(full, thing) if inspect.isfunction(thing) else ())}
            if inspect.isclass(thing) and not dataclasses.is_dataclass(thing):
                keys = [*getattr(thing, "__optional_keys__", ()), *getattr(thing, "__struct_fields__", ())]
                lines |= {f"{full}.{key}" for key in keys}
                for method, function in inspect.getmembers(thing, inspect.isfunction):
                    if method == "__init__" or not method.startswith("_"):
                        lines |= set(_signature(f"{full}.{method}", function))
    for name, command in commands():
        lines |= {f"{name} {flag}" for p in command.params for flag in p.opts + p.secondary_opts}
    lines |= {f"{name}.{field.name} {field.type}" for name, view in VIEWS.items() for field in view.fields}
    for path, methods in web.create_app(profdb.connect()).openapi()["paths"].items():
        for method, spec in methods.items():
            lines |= {f"{method} {path}", *(f"{method} {path} {p['name']}" for p in spec.get("parameters", ()))}
    return lines


def main() -> None:
    folder = FOLDER / profdb.__version__
    folder.mkdir(parents=True)
    (folder / "surface.txt").write_text("\n".join(sorted(surface())) + "\n")
    with tempfile.TemporaryDirectory() as name, postgres.Server() as server:
        job, path, url = lay_out(Path(name) / "job", *FAMILIES), f"{name}/db.sqlite", server.create_database()
        with profdb.connect(path) as db:
            db.ingest(job, run="all", host="node-1", workload="w", labels={"a": "b"}, metrics={"loss": 1.5}, jobs=1)
            db.copy(url)
            rows = {
                view: sorted(json.dumps(row, default=str) for row in db.search("all", view.removeprefix("v_")))
                for view in everything(db)
            }
        with closing(sqlite3.connect(path)) as connection:
            lite = "\n".join(connection.iterdump())
        dump = [Path(postgres.find_binaries()) / "pg_dump", "--no-owner", "--inserts", url]
        lines = subprocess.run(dump, capture_output=True, text=True, check=True).stdout.splitlines()
    team = "\n".join(line for line in lines if not line.startswith(("\\", "--")))
    for file, text in {"sqlite.sql": lite, "postgresql.sql": team, "rows.json": json.dumps(rows)}.items():
        (folder / f"{file}.gz").write_bytes(gzip.compress(text.replace(name, "/data").encode(), mtime=0))


if __name__ == "__main__":
    main()
