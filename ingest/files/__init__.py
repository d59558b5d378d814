"""Paths, archives, compression and limits."""

from profdb.ingest.files.encoding import as_utf8, text_head
from profdb.ingest.files.file import CutShortError, InputFile, printable_path, short_hash

__all__ = ["CutShortError", "InputFile", "as_utf8", "printable_path", "short_hash", "text_head"]
