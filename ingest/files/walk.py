"""Listing the files under the paths that a user names, archives included."""

import math
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from profdb.db.errors import UsageError
from profdb.ingest.files import InputFile, archives, printable_path

NEVER_PROFILES = re.compile(r"\.git|__pycache__|__MACOSX|\._.*|\.ipynb_checkpoints|.*-(shm|wal|journal)")


@dataclass
class Listing:
    files: list[InputFile] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """A message for each file or folder that could not be opened."""


def list_files(
    paths: Sequence[Path], scratch: Path, database_files: Sequence[Path] = (), modified_since: float = -math.inf
) -> Listing:
    """Every file once, however many links or arguments lead to it.

    The database's own files are never opened: closing one would cancel this process's locks on it.
    """
    for path in paths:
        if not os.path.lexists(path):
            raise UsageError(f"{printable_path(path)}: no such file or folder.")
    named = [Path(os.path.abspath(path)) for path in paths]
    root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in named]))
    listing, seen = Listing(), {(s.st_dev, s.st_ino) for s in _statuses(database_files)}
    for path in named:
        for location, status in _walk(path, seen, listing, modified_since):
            relative = printable_path(location.relative_to(root).as_posix())
            file = InputFile(location, relative, printable_path(location), status.st_size, status.st_mtime)
            if not archives.is_archive(file, named=location == path):
                listing.files.append(file)
                continue
            prefix = "" if named == [location] else f"{relative}/"
            members = archives.unpack(file, scratch, listing.unreadable)
            listing.files += [replace(member, path=prefix + member.path) for member in members]
    listing.files.sort(key=lambda file: natural_order(file.path))
    return listing


def _statuses(paths: Sequence[Path]) -> Iterator[os.stat_result]:
    for path in paths:
        with suppress(OSError):
            yield path.stat()


def _walk(
    top: Path, seen: set[tuple[int, int]], listing: Listing, since: float
) -> Iterator[tuple[Path, os.stat_result]]:
    # Links come last, so that a file keeps its own name when a link such as `latest` also leads to it.
    pending, links = [top], list[Path]()
    while pending or links:
        path = pending.pop() if pending else links.pop(0)
        try:
            status = path.stat()
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            if stat.S_ISDIR(status.st_mode):
                for child in sorted(path.iterdir(), reverse=True):
                    if not NEVER_PROFILES.fullmatch(child.name):
                        (links if child.is_symlink() else pending).append(child)
            elif stat.S_ISREG(status.st_mode) and status.st_mtime >= since:
                path.open("rb").close()
                yield path, status
        except OSError as error:
            # A link that leads nowhere holds nothing that could be lost.
            if path == top or not path.is_symlink() or isinstance(error, PermissionError):
                listing.unreadable.append(f"{printable_path(path)}: {error.strerror}.")


def natural_order(text: str) -> list[tuple[int, str]]:
    return [(int(part), "") if place % 2 else (-1, part) for place, part in enumerate(re.split(r"([0-9]{1,18})", text))]
