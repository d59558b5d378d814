"""zip and tar archives. Members are unpacked under numbered names, so no name in an archive reaches the disk."""

import io
import posixpath
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from profdb.db.errors import InputError
from profdb.ingest.files import CutShortError, InputFile, printable_path
from profdb.ingest.files.limits import BLOCK_BYTES, check_ratio

_ARCHIVE_NAME = re.compile(r".*\.(zip|tar|tgz|tzst)", re.IGNORECASE)
_CHECKPOINT_NAME = re.compile(r".*(\.(pt|pth|ckpt|safetensors|npy|npz|h5|onnx|distcp)|\.data-\d+-of-\d+|/data/\d+)")
_BROKEN = (tarfile.TarError, zipfile.BadZipFile, zlib.error, CutShortError, EOFError, RuntimeError, ValueError, OSError)


def is_checkpoint(path: str) -> bool:
    return bool(_CHECKPOINT_NAME.fullmatch(path))


def is_archive(file: InputFile, *, named: bool) -> bool:
    """Inside a folder only the name counts, since PyTorch checkpoints are zip files too."""
    if not (named or _ARCHIVE_NAME.fullmatch(file.name)) or is_checkpoint(file.name):
        return False
    head = file.head(512)
    return head.startswith(b"PK\x03\x04") or head[257:262] == b"ustar"


def unpack(archive: InputFile, scratch: Path, unreadable: list[str]) -> list[InputFile]:
    folder, files, total = Path(tempfile.mkdtemp(dir=scratch)), dict[str, InputFile](), 0
    members = _zip_members if archive.head(2) == b"PK" else _tar_members
    try:
        for number, (name, modified, stream) in enumerate(members(archive)):
            path = printable_path(posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/"))
            if is_checkpoint(path) or "__MACOSX/" in path or posixpath.basename(path).startswith("._"):
                continue
            location = folder / str(number)
            with location.open("wb") as copy:
                while block := stream.read(BLOCK_BYTES):
                    total += len(block)
                    check_ratio(archive.path, total, archive.size)
                    copy.write(block)
            files[path] = InputFile(location, path, f"{archive.origin}/{path}", location.stat().st_size, modified)
    except InputError as error:
        unreadable.append(str(error))
    except _BROKEN as error:
        unreadable.append(f"{archive.path}: the archive cannot be read past {len(files)} files ({error}).")
    return list(files.values())


def _zip_members(archive: InputFile) -> Iterator[tuple[str, float, IO[bytes]]]:
    with zipfile.ZipFile(archive.location) as opened:
        for member in opened.infolist():
            if not member.is_dir():
                with opened.open(member) as stream:
                    dated = all(member.date_time[:3])
                    yield (
                        member.filename,
                        datetime(*member.date_time).timestamp() if dated else archive.modified,
                        stream,
                    )


def _tar_members(archive: InputFile) -> Iterator[tuple[str, float, IO[bytes]]]:
    with tarfile.open(fileobj=io.BufferedReader(_Blocks(archive.blocks())), mode="r|") as opened:
        for member in opened:
            if member.isfile() and (stream := opened.extractfile(member)):
                yield member.name, min(max(member.mtime, 0), archive.modified), stream
        # tarfile takes a missing or cut header for the archive's end, which is a block of zeros.
        if opened.fileobj.tell() < opened.offset + tarfile.BLOCKSIZE:
            raise EOFError("it ends early")


class _Blocks(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
