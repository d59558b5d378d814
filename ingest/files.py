"""Input files: their names, and their bytes whatever the compression or text encoding."""

import codecs
import hashlib
import io
import os
import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

import xxhash

from profdb.db.errors import InputError
from profdb.ingest.limits import BLOCK_BYTES, check_ratio
from profdb.ingest.problems import Problems

GZIP = b"\x1f\x8b"
ZSTD = b"\x28\xb5\x2f\xfd"
HEAD_BYTES = 64 * 1024
_COMPRESSED_NAME = re.compile(r"\.(gz|zst|zstd)$", re.IGNORECASE)


class CutShortError(Exception):
    """A compressed stream broke. The bytes before the break have been delivered."""


@dataclass(frozen=True)
class InputFile:
    location: Path
    path: str
    """Relative to what the user named, with / between parts."""
    origin: str
    """The absolute path as the user sees it, also for a file taken out of an archive."""
    size: int
    modified: float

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
            produced = 0
            for block in (_gunzip if magic.startswith(GZIP) else _unzstd)(stream, size):
                produced += len(block)
                check_ratio(self.path, produced, stream.tell())
                yield block

    def kept_blocks(self, problems: Problems, size: int = BLOCK_BYTES) -> Iterator[bytes]:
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

    def content(self, problems: Problems, limit: int) -> bytes:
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


def _gunzip(stream: io.BufferedReader, size: int) -> Generator[bytes]:
    isal_zlib: Any = import_module("isal.isal_zlib")

    pending = b""
    while pending := (pending or stream.read(64 * 1024)):
        inflater = isal_zlib.decompressobj(31)
        while not inflater.eof:
            try:
                block = inflater.decompress(pending, size)
            except isal_zlib.error as error:
                raise CutShortError(f"the gzip stream is damaged ({error})") from None
            if block:
                yield block
            pending = inflater.unconsumed_tail
            if not pending and not inflater.eof:
                pending = stream.read(64 * 1024)
                if not pending and not block:
                    raise CutShortError("the gzip stream ends early")
        # Another member may follow, or padding.
        pending = inflater.unused_data.lstrip(b"\0")


def _unzstd(stream: io.BufferedReader, size: int) -> Generator[bytes]:
    import zstandard

    inflater: Any = None
    # Small reads bound the output of one call, which this library cannot limit.
    while pending := stream.read(1024):
        while pending:
            if inflater is None or inflater.eof:
                inflater = zstandard.ZstdDecompressor().decompressobj()
            try:
                block = inflater.decompress(pending)
            except zstandard.ZstdError as error:
                raise CutShortError(f"the zstd stream is damaged ({error})") from None
            yield from (block[first : first + size] for first in range(0, len(block), size))
            pending = inflater.unused_data if inflater.eof else b""
    if not inflater.eof:
        raise CutShortError("the zstd stream ends early")


def wide_encoding(head: bytes) -> str | None:
    """The UTF-16 or UTF-32 encoding that a text file's first bytes show, if any."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if re.match(rb"([\t\n\r -~]\0){4}", head):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(\0[\t\n\r -~]){4}", head) else None


def as_utf8(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Text in UTF-8 without a byte order mark. Bytes that are not UTF-8 pass through."""
    blocks = iter(blocks)
    head = b""
    for block in blocks:
        head += block
        if len(head) >= 8:
            break
    encoding = wide_encoding(head)
    if encoding is None:
        yield head.removeprefix(codecs.BOM_UTF8)
        yield from blocks
        return
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    yield decoder.decode(head).encode()
    yield from (decoder.decode(block).encode() for block in blocks)


def text_head(file: InputFile) -> bytes:
    return b"".join(as_utf8([file.head()]))


def printable_path(path: str | os.PathLike[str]) -> str:
    """A path that any database can store: bytes that are not UTF-8 are spelled as \\xNN."""
    return os.fsencode(path).decode(errors="backslashreplace")


def short_hash(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()
