"""Tells whether a source has changed since it was loaded, wherever it lies and however it is compressed."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa
import xxhash

from profdb.db.errors import InputError
from profdb.ingest.files import CutShortError, InputFile, short_hash
from profdb.ingest.reader.options import Options
from profdb.ingest.reader.source import Source

StoredSource = sa.Row[Any]


@dataclass(frozen=True)
class Fingerprint:
    whole: str
    content_hash: str | None = None
    content_bytes: int | None = None
    checksum: str | None = None
    head_hash: str | None = None


class _Content(NamedTuple):
    hash: str
    size: int
    checksum: str | None = None
    """If the hash is of compressed bytes."""


class Fingerprints:
    """Each file is hashed once, and before it is read: one that grows in between is then read again next time."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._own: dict[InputFile, _Content] = {}
        self._by_head: dict[str, dict[_Content, None]] = {}
        self._settled: dict[InputFile, _Content] = {}
        self._taken: dict[tuple[InputFile, str], Fingerprint] = {}

    def take(self, source: Source, known: Fingerprint) -> None:
        """For a source whose files are not at hand."""
        self._taken[source.file, source.path] = known
        content = _Content(known.content_hash or "", known.content_bytes or 0, known.checksum)
        self._own[source.file] = self._settled[source.file] = content

    def learn(self, stored: Iterable[StoredSource]) -> None:
        for row in stored:
            if row.head_hash and row.content_hash:
                self._by_head.setdefault(row.head_hash, {})[
                    _Content(row.content_hash, row.content_bytes, row.checksum)
                ] = None

    def of(self, source: Source) -> Fingerprint:
        if known := self._taken.get((source.file, source.path)):
            return known
        if not source.read:
            return Fingerprint(short_hash(source.format, source.size))
        context = [file for _, files in sorted(source.context.items()) for file in files]
        contents = [self.content(source.file), *map(self.own, (*source.files[1:], *context))]
        hints = [source.rank, source.rank_in_path, source.device, sorted(source.details.items())]
        digests = [content[:2] for content in contents]
        whole = short_hash(source.format, source.version, digests, hints, self._options.affecting_rows)
        return Fingerprint(whole, *contents[0], source.file.head_hash)

    def own(self, file: InputFile) -> _Content:
        if file not in self._own:
            try:
                self._own[file] = _Content(*file.digest(), file.checksum() if file.compressed else None)
            except OSError:
                self._own[file] = _Content("", 0)  # Reading it fails next, and says why.
        return self._own[file]

    def content(self, file: InputFile) -> _Content:
        """A file that holds what a known one does, in another compression, goes by that one's hash."""
        if file not in self._settled:
            own, known = self.own(file), self._by_head.setdefault(file.head_hash, {})
            same = own if own in known else next((other for other in known if _is_same(file, own, other)), own)
            self._settled[file], known[same] = same, None
        return self._settled[file]


def _is_same(file: InputFile, own: _Content, other: _Content) -> bool:
    if other.checksum:
        return other.checksum == (own.checksum or file.checksum())
    if file.compressed:
        with suppress(CutShortError, InputError, OSError):
            digest = xxhash.xxh3_128()
            for block in file.blocks():
                digest.update(block)
            return digest.hexdigest() == other.hash
    return False


def has_grown(file: InputFile, stored: StoredSource) -> bool:
    """Whether the file starts with the very bytes that were stored."""
    if stored.content_bytes is None or stored.content_bytes > file.size:
        return False
    try:
        return bool(file.digest(stored.content_bytes)[0] == stored.content_hash)
    except OSError:
        return False
