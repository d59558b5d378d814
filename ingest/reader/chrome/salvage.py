"""The careful path: reads events one by one, repairs the broken JSON that real profilers write, and ends the list.

Each decision rests only on the bytes from the event's start onward, and waits if it needs more of them. That is
why the result is the same wherever the pieces were cut.
"""

import json
import re
from collections.abc import Iterator

import msgspec

from profdb.ingest.files.limits import EVENT_BYTES, NESTING
from profdb.ingest.reader.chrome.events import excerpt
from profdb.ingest.reader.chrome.pieces import BOUNDARY
from profdb.ingest.reader.problems import Problems

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_SEPARATORS = re.compile(rb"[\s,]*+")
_TOKEN = re.compile(rb"(%s\s*+(?=[,:}\]]))|([{\[])|([}\]])|[^\"{}\[\]]++" % _STRING, re.DOTALL)
_STRING_AND_MORE = re.compile(rb"%s\s*+." % _STRING, re.DOTALL)
_REPAIRABLE = re.compile(
    rb"(%s)|((?<![\w.])[-+]?(?:nan|inf(?:inity)?)\b)|(,\s*(?=[}\]]))|(:\s*(?=[,}]))" % _STRING,
    re.DOTALL | re.IGNORECASE,
)
_WELL_ESCAPED = re.compile(rb'(?:[^\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_LOOSE_VALUE = re.compile(rb'(:\s*)"(.{0,65536}?)"(?=\s*(?:,\s*"[^"\n]{1,80}"\s*:|\}\s*(?:[,}]|\Z)))', re.DOTALL)
_LAST_EVENT_END = re.compile(rb"\}\s*+(?:,\s*+)?(?:\]|\Z)")
_AFTER_LIST = re.compile(rb'\]\s*+(?:\Z|\}\s*+\Z|,\s*+(?:\Z|\}\s*+\Z|"))')
_LOOKAHEAD = 1024
_SKIP = msgspec.json.Decoder(msgspec.Raw).decode


class _NeedsMoreError(Exception):
    pass


class Salvager:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._text = b""
        self._offset = 0
        self._wait_for = 0
        self.after_list: bytes | None = None
        """What follows the list's ], once that has been seen."""

    @property
    def idle(self) -> bool:
        """Whether the next piece starts between two events of the list."""
        return not self._text and self.after_list is None

    def feed(self, text: bytes, offset: int, *, final: bool = False) -> bytes:
        """Take the next piece, and return the events that are now whole, each valid and followed by a comma."""
        if self.after_list is not None:
            self.after_list += text if len(self.after_list) <= EVENT_BYTES else b""
            return b""
        self._offset = self._offset if self._text else offset
        self._text += text
        # Looking again only when the text has doubled keeps one huge event from taking quadratic time.
        if len(self._text) < self._wait_for and not final:
            return b""
        return b"".join(event + b"," for event in self._events(final))

    def _events(self, final: bool) -> Iterator[bytes]:
        text, start = self._text, 0
        try:
            while (start := _end_of(_SEPARATORS.match(text, start))) < len(text):
                if text[start] == ord("]"):
                    if not final and len(text) - start < _LOOKAHEAD:
                        raise _NeedsMoreError
                    if _AFTER_LIST.match(text[start : start + _LOOKAHEAD]):
                        self.after_list, start = text[start + 1 :], len(text)
                        break
                event, start = self._event(text, start, final or len(text) - start > EVENT_BYTES)
                if event:
                    yield event
        except _NeedsMoreError:
            pass
        self._text, self._offset = text[start:], self._offset + start
        self._wait_for = min(2 * len(self._text), EVENT_BYTES + 1)

    def _event(self, text: bytes, start: int, final: bool) -> tuple[bytes | None, int]:
        place = f"byte {self._offset + start}"
        boundary = BOUNDARY.search(text, start)
        if boundary and text[start] == ord("{") and _is_valid(text[start : boundary.start() + 1]):
            return text[start : boundary.start() + 1], boundary.end()
        end, cut_short = _extent(text, start) if text[start] == ord("{") else (None, False)
        if end is None:
            if not final and (cut_short or not boundary):
                raise _NeedsMoreError
            if text[start] != ord("{"):
                end = next(at for at in (text.find(b"{", start), text.find(b"]", start + 1), len(text)) if at > 0)
            elif closing := boundary or (None if cut_short else _LAST_EVENT_END.search(text, start)):
                end = closing.start() + 1
            elif len(text) - start <= EVENT_BYTES:
                self._problems.add("truncated", "the file ends inside an event. Those before were kept.", place=place)
                return None, len(text)
        event = text[start:end]
        if event.startswith(b"{") and len(event) <= EVENT_BYTES:
            if _is_valid(event):
                return event, start + len(event)
            for mend in (repair, _repair_quotes):
                if _is_valid(mended := mend(event)):
                    self._problems.add("repaired_json", f"not valid JSON, and repaired: {excerpt(event)}", place=place)
                    return mended, start + len(event)
        cause = f"longer than {EVENT_BYTES >> 20} MiB" if len(event) > EVENT_BYTES else "not a valid event"
        self._problems.add("bad_event", f"{cause}, and lost: {excerpt(event)}", place=place)
        return None, start + len(event)


def _end_of(match: re.Match[bytes] | None) -> int:
    assert match, "the pattern matches the empty string"
    return match.end()


def _is_valid(text: bytes) -> bool:
    try:
        _SKIP(text)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _extent(text: bytes, start: int) -> tuple[int | None, bool]:
    """Where the object at `start` ends, if its quotes and brackets tell; else whether it is the text that ran out."""
    depth, at, after_colon = 0, start, True
    while token := _TOKEN.match(text, at):
        at = token.end()
        if token.lastindex == 2:
            # An object directly after a comma is the next event: this one lacks its closing brace.
            if depth > NESTING or (depth == 1 and not after_colon):
                return None, False
            depth += 1
        elif token.lastindex == 3 and (depth := depth - 1) == 0:
            return at, False
        after_colon = token[0].rstrip().endswith(b":")
    return None, not _STRING_AND_MORE.match(text, at)


def repair(text: bytes) -> bytes:
    """Mend bare backslashes, raw control characters, NaN and inf, trailing commas and missing values."""
    return _REPAIRABLE.sub(_mended, text)


def _mended(token: re.Match[bytes]) -> bytes:
    if token.lastindex == 1:
        inner = token[0][1:-1]
        # A string with any invalid escape was never escaped, so all its backslashes are literal.
        return b'"%s"' % _escape_controls(inner) if _WELL_ESCAPED.fullmatch(inner) else _literal(inner)
    return b'"%s"' % token[0] if token.lastindex == 2 else b"" if token.lastindex == 3 else b":null"


def _escape_controls(inner: bytes) -> bytes:
    if b"\\u" in inner and not _is_valid(b'"%s"' % inner):
        inner = re.sub(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", _half_surrogate, inner, flags=re.IGNORECASE)
    return re.sub(rb"[\0-\x1f]", lambda control: b"\\u%04x" % control[0][0], inner)


def _half_surrogate(escape: re.Match[bytes]) -> bytes:
    return b"\\ufffd" if escape[1] else escape[0]


def _literal(inner: bytes) -> bytes:
    return json.dumps(inner.decode(errors="replace")).encode()


def _repair_quotes(text: bytes) -> bytes:
    """Let a string run to the quote that the next key or a closing brace follows."""
    if len(text) > 1 << 16:
        return text

    def mended(value: re.Match[bytes]) -> bytes:
        # A value that holds a key, or a phase that is no letter, shows another fault, which this would hide.
        hides_fault = re.search(rb'"\s*:', value[2]) or text.endswith(b'"ph"', 0, value.start())
        return value[0] if hides_fault or _is_valid(b'"%s"' % value[2]) else value[1] + _literal(value[2])

    return repair(_LOOSE_VALUE.sub(mended, text))
