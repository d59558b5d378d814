"""Walks through one large JSON document, and hands out its long lists a part at a time."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec

from profdb.ingest.files.limits import EVENT_BYTES

T = TypeVar("T")

_PART_BYTES = 2 << 20
_BLANK = re.compile(rb"\s*")
_TOKEN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+("?)|[\[\]{}]', re.DOTALL)
_WORD = re.compile(rb"[\w.+-]+")
_FIRST_KEY = re.compile(rb'\{\s*"\w{1,60}"')


class BrokenError(Exception):
    def __init__(self, code: str, cause: str, offset: int) -> None:
        super().__init__(cause)
        self.code, self.offset = code, offset


class Walker:
    """After each key or item, the caller takes its value with one of the methods."""

    def __init__(self, blocks: Iterator[bytes], lose: Callable[[str, int], None]) -> None:
        """`lose` is told the cause and the offset of an item that does not have its list's shape."""
        self._blocks, self._lose = blocks, lose
        self._text, self._at, self._before = b"", 0, 0

    @property
    def offset(self) -> int:
        return self._before + self._at

    def keys(self) -> Iterator[str]:
        for _ in self._entries(b"{", b"}"):
            key = self.value(str)
            self._expect(b":")
            yield key

    def items(self) -> Iterator[None]:
        return self._entries(b"[", b"]")

    def value(self, shape: type[T]) -> T:
        offset = self.offset
        try:
            return msgspec.json.decode(self._whole_value(), type=shape, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BrokenError("bad_record", str(error), offset) from None

    def skip(self, depth: int = 3) -> int:
        """Returns how many items its lists had."""
        if self._peek() == b"[":
            return sum(map(len, self.parts(msgspec.Raw)))
        if self._peek() == b"{" and depth:
            return sum(self.skip(depth - 1) for _ in self.keys())
        self._whole_value()
        return 0

    def parts(self, shape: type[T]) -> Iterator[list[T]]:
        decode = msgspec.json.Decoder(list[shape], strict=False).decode  # type: ignore[valid-type]
        found: list[Any] = []
        singly_until = 0
        for _ in self.items():
            if self.offset >= singly_until:
                if found:
                    yield found
                found = self._many(decode)
                if found:
                    continue
                singly_until = self.offset + _PART_BYTES
            offset = self.offset
            try:
                found += decode(b"[%b]" % self._whole_value())
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                self._lose(str(error), offset)
            except BrokenError:
                if found:
                    yield found
                raise
        if found:
            yield found

    def _many(self, decode: Callable[[bytes], list[Any]]) -> list[Any]:
        """The items up to a later one that begins as the first does. If they decode, that was a place to cut."""
        self._peek()
        while len(self._text) - self._at < _PART_BYTES and self._more():
            pass
        first = _FIRST_KEY.match(self._text, self._at)
        end = self._at + _PART_BYTES
        while first and (end := self._text.rfind(first[0], self._at + 1, end)) > 0:
            comma = self._text.rfind(b",", self._at, end)
            if comma > 0 and not self._text[comma + 1 : end].strip():
                try:
                    found = decode(b"".join((b"[", memoryview(self._text)[self._at : comma], b"]")))
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    break
                self._at = comma
                return found
        return []

    def _entries(self, opening: bytes, closing: bytes) -> Iterator[None]:
        self._expect(opening)
        if self._peek() != closing:
            yield
            while self._peek() == b",":
                self._at += 1
                yield
        self._expect(closing)

    def _whole_value(self) -> bytes:
        self._peek()
        while (end := self._end_of_value()) is None:
            known = len(self._text) - self._at
            if known > EVENT_BYTES:
                raise BrokenError("bad_record", f"a value is longer than {EVENT_BYTES >> 20} MiB", self.offset)
            while len(self._text) - self._at < 2 * known and self._more():
                pass
            if len(self._text) - self._at == known:
                raise self._cut()
        value, self._at = self._text[self._at : end], end
        return value

    def _end_of_value(self) -> int | None:
        if self._text[self._at] not in b'"[{':
            if not (word := _WORD.match(self._text, self._at)):
                raise BrokenError("bad_record", "a value is missing", self.offset)
            return word.end() if word.end() < len(self._text) else None
        depth = 0
        for token in _TOKEN.finditer(self._text, self._at):
            if token[1] == b"":
                break
            depth += 0 if token[1] else 1 if token[0] in b"[{" else -1
            if not depth:
                return token.end()
        return None

    def _expect(self, sign: bytes) -> None:
        if self._peek() != sign:
            raise BrokenError("bad_record", f"`{sign.decode()}` is missing", self.offset)
        self._at += 1

    def _peek(self) -> bytes:
        while True:
            self._at = _BLANK.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text):
                return self._text[self._at : self._at + 1]
            if not self._more():
                raise self._cut()

    def _cut(self) -> BrokenError:
        return BrokenError("truncated", "the file ends inside its JSON", self._before + len(self._text))

    def _more(self) -> bool:
        if (block := next(self._blocks, None)) is not None:
            self._text, self._before, self._at = self._text[self._at :] + block, self.offset, 0
        return block is not None
