"""Which process wrote a trace, from its first bytes alone."""

import re

from profdb.ingest.reader.source import Process

_HOST_EVENT = re.compile(
    rb'\{[^{}]{0,2000}?"cat"\s*:\s*"(?:cpu_op|Operator|user_annotation|python_function|cuda_runtime)"[^{}]{0,2000}'
)
_PID, _TS = (re.compile(rb'"%b"\s*:\s*"?(\d{1,18})(?=[\s.,"]|$)' % key) for key in (b"pid", b"ts"))
_BASE = re.compile(rb'"baseTimeNanoseconds"\s*:\s*(\d{1,19})\b')
_HOST = re.compile(rb'"host_name"\s*:\s*"([\w.-]{1,255})"')
_RANK, _WORLD = (
    re.compile(rb'"distributedInfo"\s*:\s*\{[^{}]{0,999}?"%b"\s*:\s*(\d{1,9})\b' % key)
    for key in (b"rank", b"world_size")
)
# As tensorboard_trace_handler names its files.
_HOST_IN_NAME = re.compile(r"([\w.-]+)_(\d+)\.\d{10,}\.pt\.trace\.json")


def process_of(head: bytes, file_name: str) -> Process | None:
    event = _HOST_EVENT.search(head)
    pid, ts = (_number(pattern, event[0]) if event else None for pattern in (_PID, _TS))
    if pid is None or not ts or (seen_ns := 1000 * ts + (_number(_BASE, head) or 0)) >= 2**62:
        return None
    stated, named = _HOST.search(head), _HOST_IN_NAME.fullmatch(file_name)
    host = stated[1].decode() if stated else named[1] if named and int(named[2]) == pid else None
    return Process(pid, seen_ns, host, _number(_RANK, head), _number(_WORLD, head))


def _number(pattern: re.Pattern[bytes], text: bytes) -> int | None:
    return int(found[1]) if (found := pattern.search(text)) else None
