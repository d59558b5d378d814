"""An input file: its name, and its bytes whatever the compression."""

import gzip
import hashlib
import io
import os
import re
import struct
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Protocol

import xxhash

from profdb.db.errors import InputError
from profdb.ingest.files.limits import BLOCK_BYTES, Expansion

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

GZIP = b"\x1f\x8b"
ZSTD = b"\x28\xb5\x2f\xfd"
HEAD_BYTES = 64 * 1024
_COMPRESSED_NAME = re.compile(r"\.(gz|zst|zstd)$", re.IGNORECASE)


class CutShortError(Exception):
    """A compressed stream broke. The bytes before the break have been delivered."""


class ProblemLog(Protocol):
    def add(self, code: str, cause: str = "", *, place: str = "", count: int = 1, path: str = "") -> None: ...


@dataclass(frozen=True)
class InputFile:
    location: Path
    path: str
    """Relative to what the user named, with / between parts."""
    origin: str
    """The absolute path as the user sees it, also for a file taken out of an archive."""
    size: int
    modified: float
    known_head_hash: str | None = None
    """Of an object that was not fetched again."""

    @cached_property
    def name(self) -> str:
        """The file's name without a compression suffix."""
        return _COMPRESSED_NAME.sub("", PurePosixPath(self.path).name)

    @cached_property
    def folder(self) -> PurePosixPath:
        return PurePosixPath(self.origin).parent

    @cached_property
    def compressed(self) -> bool:
        with self.location.open("rb") as stream:
            return stream.read(4).startswith((GZIP, ZSTD))

    def head(self, size: int = HEAD_BYTES) -> bytes:
        """The first bytes, decompressed; fewer if the file is broken or unreadable."""
        found = b""
        try:
            for block in self.blocks(size):
                found += block
                if len(found) >= size:
                    break
        except (CutShortError, InputError, OSError):
            pass
        return found[:size]

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        """The content, decompressed. Raises CutShortError after the last good block of a broken stream."""
        with self.location.open("rb") as stream:
            magic = stream.read(4)
            stream.seek(0)
            if not magic.startswith((GZIP, ZSTD)):
                yield from iter(lambda: stream.read(size), b"")
                return
            name = "gzip" if magic.startswith(GZIP) else "zstd"
            expansion = Expansion(self.path, lambda: self._unpacked_sizes(name))
            for block in _decompressed(stream, name, size):
                expansion.add(len(block), stream.tell())
                yield block

    def _unpacked_sizes(self, compression: str) -> Iterator[tuple[int, int]]:
        with self.location.open("rb") as stream, suppress(CutShortError):
            for block in _decompressed(stream, compression, BLOCK_BYTES):
                yield len(block), stream.tell()

    def kept_blocks(self, problems: ProblemLog, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        """The content as far as it can be read, with a problem if that is not all of it."""
        produced = 0
        try:
            for block in self.blocks(size):
                produced += len(block)
                yield block
        except CutShortError as error:
            problems.add(
                "truncated", f"{error}. What stands before was kept.", place=f"byte {produced}", path=self.path
            )

    def content(self, problems: ProblemLog, limit: int) -> bytes:
        """The whole content, for formats that cannot be streamed."""
        whole = io.BytesIO()
        for block in self.kept_blocks(problems):
            if whole.tell() + len(block) > limit:
                raise InputError(f"{self.path}: larger than the limit of {limit >> 20} MiB for this format.")
            whole.write(block)
        return whole.getvalue()

    def digest(self, length: int | None = None) -> tuple[str, int]:
        """A hash of the stored bytes, or of the first `length` of them, and how many bytes it covers."""
        digest, covered, buffer = xxhash.xxh3_128(), 0, memoryview(bytearray(256 * 1024))
        with self.location.open("rb", buffering=0) as stream:
            while count := stream.readinto(buffer if length is None else buffer[: length - covered]):
                digest.update(buffer[:count])
                covered += count
        return digest.hexdigest(), covered

    @cached_property
    def head_hash(self) -> str:
        """The same however the file is compressed."""
        return self.known_head_hash or xxhash.xxh3_128_hexdigest(self.head())

    def checksum(self) -> str | None:
        """The CRC and the length of the content, which gzip keeps at its end. None if it cannot be read."""
        try:
            with self.location.open("rb") as stream:
                if stream.read(2) == GZIP:
                    stream.seek(-8, os.SEEK_END)
                    return stream.read().hex()
            crc = size = 0
            for block in self.blocks():
                crc, size = zlib.crc32(block, crc), size + len(block)
        except (CutShortError, InputError, OSError):
            return None
        return struct.pack("<II", crc, size % 2**32).hex()


def _decompressed(stream: io.BufferedReader, name: str, size: int) -> Iterator[bytes]:
    reader = gzip.GzipFile(fileobj=stream) if name == "gzip" else zstd.ZstdFile(stream)
    # `read` would throw away what it had gathered when the stream breaks, and `read1` gives only a little at a time.
    parts, gathered, fault = [], 0, None
    try:
        while part := reader.read1(size - gathered):
            parts.append(part)
            gathered += len(part)
            if gathered == size:
                yield b"".join(parts)
                parts, gathered = [], 0
    except EOFError:
        fault = f"the {name} stream ends early"
    except (gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
        fault = f"the {name} stream is damaged ({error})"
    if parts:
        yield b"".join(parts)
    if fault:
        raise CutShortError(fault)


def printable_path(path: str | os.PathLike[str]) -> str:
    """A path that any database can store: bytes that are not UTF-8 are spelled as \\xNN."""
    return os.fsencode(path).decode(errors="backslashreplace")


def short_hash(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()
