"""Text files as UTF-8, whichever Unicode encoding they were saved in."""

import codecs
import json
from collections.abc import Iterable, Iterator
from itertools import chain

from profdb.ingest.files.file import InputFile


def as_utf8(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Text in UTF-8 without a byte order mark. Bytes that are not UTF-8 pass through, for the reader to report."""
    blocks = iter(blocks)
    head = next(blocks, b"")
    encoding = json.detect_encoding(head)
    if encoding.startswith("utf-8"):
        return chain([head.removeprefix(codecs.BOM_UTF8)], blocks)
    return map(str.encode, codecs.iterdecode(chain([head], blocks), encoding, "replace"))


def text_head(file: InputFile) -> bytes:
    return b"".join(as_utf8([file.head()]))
