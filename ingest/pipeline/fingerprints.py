"""Tells whether a source has changed since it was loaded, and whether a folder still holds the same job."""

from dataclasses import dataclass

from profdb.ingest.files import InputFile, short_hash
from profdb.ingest.pipeline.ledger import LOADED, StoredSource
from profdb.ingest.reader.options import Options
from profdb.ingest.reader.source import Source


@dataclass(frozen=True)
class Fingerprint:
    whole: str
    content_hash: str | None = None
    content_bytes: int | None = None


class Fingerprints:
    """Each file is hashed once, and before it is read: one that grows in between is then read again next time."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._digests: dict[InputFile, tuple[str, int]] = {}

    def of(self, source: Source) -> Fingerprint:
        if not source.read:
            return Fingerprint(short_hash(source.format, source.size))
        context = [file for _, files in sorted(source.context.items()) for file in files]
        digests = [self._digest(file) for file in (*source.files, *context)]
        hints = [source.rank, source.rank_in_path, source.device, sorted(source.details.items())]
        whole = short_hash(source.format, source.version, digests, hints, self._options.affecting_rows)
        return Fingerprint(whole, *digests[0])

    def is_same_job(self, files: list[InputFile], stored: list[StoredSource]) -> bool:
        """A job that overwrites a folder leaves no profile untouched, though some files may come out equal."""
        by_origin = {file.origin: file for file in files}
        pairs = [(by_origin.get(row.origin.partition("#")[0]) or by_origin.get(row.origin), row) for row in stored]
        pairs = [(file, row) for file, row in pairs if row.status in LOADED and row.rank is not None]
        if any(file and (file.modified, file.size) == (row.modified, row.content_bytes) for file, row in pairs):
            return True
        return all(file and (self._digest(file)[0] == row.content_hash or has_grown(file, row)) for file, row in pairs)

    def _digest(self, file: InputFile) -> tuple[str, int]:
        if file not in self._digests:
            try:
                self._digests[file] = file.digest()
            except OSError:
                self._digests[file] = ("", 0)  # Reading it fails next, and says why.
        return self._digests[file]


def has_grown(file: InputFile, stored: StoredSource) -> bool:
    """Whether the file starts with the very bytes that were stored."""
    if stored.content_bytes is None or stored.content_bytes > file.size:
        return False
    try:
        return bool(file.digest(stored.content_bytes)[0] == stored.content_hash)
    except OSError:
        return False
