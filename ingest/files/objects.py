"""Objects in a store that fsspec reaches. They are copied under numbered names, so no key reaches the disk."""

import os
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from typing import Any

from profdb.db.errors import InputError, UsageError
from profdb.ingest.files import InputFile, archives
from profdb.ingest.files.walk import NEVER_PROFILES, natural_order

HEAD_BYTES = 1 << 20
_URL = re.compile(r"(?:[\w+.-]+::)*([a-zA-Z][\w+.-]+)://([^/]*)")
# What these list or read comes from addresses that a page or a file names.
_FOLLOWS_LINKS = ("http", "https", "reference")
_VERSION_KEYS = ("ETag", "etag", "md5Hash", "crc32c", "generation", "VersionId")
_TIME_KEYS = ("LastModified", "last_modified", "updated", "mtime", "created")
_SECRET_NAME = re.compile("SECRET|TOKEN|PASSWORD|KEY|CONNECTION_STRING", re.IGNORECASE)
_AT_ONCE = 8


@dataclass(frozen=True)
class StoredObject:
    url: str
    path: str
    """Relative to what the user named."""
    size: int
    modified: float
    version: str


def is_url(path: str | os.PathLike[str]) -> bool:
    return isinstance(path, str) and bool(_URL.match(path))


class ObjectStore:
    def __init__(self, urls: Sequence[str]) -> None:
        protocols = {_protocol(url) for url in urls}
        if len(protocols) > 1:
            raise UsageError("One ingest reads from one kind of store.")
        self._protocol = protocols.pop()
        self.urls = [f"{self._protocol}://{url.partition('://')[2].rstrip('/')}" for url in urls]
        try:
            import fsspec

            fresh = {"use_listings_cache": False, "skip_instance_cache": True}
            self._system = fsspec.filesystem(self._protocol, **fresh, **self._settings(fsspec))
        except ImportError as error:
            extra = "s3" if self._protocol in ("s3", "s3a") else "stores"
            raise UsageError(f"{self._protocol}:// needs profdb's extra: pip install '.[{extra}]' ({error})") from None
        except Exception as error:
            raise UsageError(f"{self.urls[0]}: {_without_secrets(error)}.") from None

    def _settings(self, fsspec: Any) -> dict[str, Any]:
        """What a URL says beside the path, such as an account."""
        return dict(fsspec.get_filesystem_class(self._protocol)._get_kwargs_from_urls(self.urls[0]))

    def entries(self, url: str) -> list[str]:
        """What lies directly in a folder."""
        with _explained(url):
            own = self._system._strip_protocol(url).rstrip("/")
            names = {name.rstrip("/") for name in self._system.ls(url, detail=False)} - {own}
        return [f"{url}/{posixpath.basename(name)}" for name in names]

    def objects(self) -> list[StoredObject]:
        """Each once, without checkpoints."""
        found: dict[str, dict[str, Any]] = {}
        for url in self.urls:
            with _explained(url):
                own, listed = self._system._strip_protocol(url), self._system.find(url, detail=True)
                if not listed:
                    self._system.info(url)  # Where listing hides a fault, this names it.
            for name, facts in listed.items():
                inside = name.removeprefix(own)
                is_hidden = any(map(NEVER_PROFILES.fullmatch, inside.split("/"))) or archives.is_checkpoint(inside)
                if facts["type"] == "file" and not name.endswith("/") and not is_hidden:
                    found[url + inside] = facts
        folders = [(url.rpartition("/")[0] if url in found else url).split("/") for url in self.urls]
        root = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))))
        objects = [_described(url, "/".join(url.split("/")[root:]), facts) for url, facts in found.items()]
        return sorted(objects, key=lambda stored: natural_order(stored.path))

    def fetch(
        self, objects: Sequence[StoredObject], scratch: Path, whole: Callable[[StoredObject], bool]
    ) -> Iterator[InputFile | str]:
        """For each a file, or why it could not be read. Unless it is wanted whole, the file has only its head."""
        folder = Path(tempfile.mkdtemp(dir=scratch))

        def copy(number: int, stored: StoredObject) -> InputFile | str:
            location, size = folder / str(number), stored.size if whole(stored) else min(stored.size, HEAD_BYTES)
            try:
                with _explained(stored.url):
                    if size < stored.size:
                        location.write_bytes(self._system.cat_file(stored.url, start=0, end=size))
                    else:
                        self._system.get_file(stored.url, str(location))
                    if (read := location.stat().st_size) != size:
                        raise OSError(f"it was listed with {stored.size} bytes, and {read} were read")
            except (InputError, UsageError) as error:
                return str(error)
            return InputFile(location, stored.path, stored.url, stored.size, stored.modified)

        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            yield from pool.map(copy, range(len(objects)), objects)
        finally:
            pool.shutdown(cancel_futures=True)


def _protocol(url: str) -> str:
    """The messages do not repeat the URL, which may hold a secret."""
    match = _URL.match(url)
    if not match:
        raise UsageError("One ingest reads either local paths or URLs.")
    if re.search(":.*@", match[2]) or "?" in url:
        raise UsageError("A URL is stored with the run, so it may hold no password or query. Use the environment.")
    if match[1].lower() in _FOLLOWS_LINKS or "::" in url:
        raise UsageError("Only the URLs of object stores are read, such as s3:// and gs://. Download this one first.")
    return match[1].lower()


def _described(url: str, path: str, facts: dict[str, Any]) -> StoredObject:
    time = next((facts[key] for key in _TIME_KEYS if facts.get(key)), 0)
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    modified = time.timestamp() if isinstance(time, datetime) else float(time)
    tags = [facts[key] for key in _VERSION_KEYS if facts.get(key)]
    return StoredObject(url, path, int(facts["size"]), modified, repr(tags or modified))


@contextmanager
def _explained(url: str) -> Iterator[None]:
    """Each store's library has errors of its own."""
    try:
        yield
    except FileNotFoundError:
        raise UsageError(f"{url}: no such object or folder.") from None
    except Exception as error:
        raise InputError(f"{url}: {_without_secrets(error)}.") from None


def _without_secrets(error: Exception) -> str:
    text = re.sub(r"(?<=://)[^/\s]*@|\?\S*=\S*", "", str(error) or type(error).__name__)
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= 6:
            text = text.replace(value, f"${name}")
    return " ".join(text.split())[:300].rstrip(".")
