"""Quantities in words, for messages and tables."""

from collections.abc import Sequence


def _scaled(value: float, units: Sequence[str], step: int) -> str:
    place = 0
    while abs(value) >= 999.5 and place < len(units) - 1:
        value, place = value / step, place + 1
    digits = 0 if abs(value) >= 99.95 or (not place and value == int(value)) else 1 if abs(value) >= 9.995 else 2
    return f"{value:,.{digits}f} {units[place]}"


def duration(ns: float) -> str:
    return _scaled(round(ns), ("ns", "µs", "ms", "s"), 1000)


def size(count: float) -> str:
    return _scaled(count, ("B", "KiB", "MiB", "GiB", "TiB"), 1024)


def bandwidth(bytes_per_s: float) -> str:
    return _scaled(bytes_per_s, ("B/s", "kB/s", "MB/s", "GB/s"), 1000)


def shortened(name: str, length: int = 70) -> str:
    """A long name without its middle."""
    tail = length // 2 if "/" in name else length // 5
    return name if len(name) <= length else f"{name[: length - tail - 1]}…{name[-tail:]}"
