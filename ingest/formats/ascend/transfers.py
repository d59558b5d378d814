"""The vendor's analysis of a step's communication, from its JSON or from its database. Times are ms, sizes MB."""

import re
from collections.abc import Iterable
from typing import Any

from profdb.ingest.reader import InputError, Recording
from profdb.ingest.reader.values import scaled

_TOTAL = "Total Op Info"
# These repeat one collective of a kind, beside the total of that kind.
_SAMPLE = re.compile(r".*-(top\d+|middle|bottom\d+)")


def add_times(recording: Recording, step: str, rows: Iterable[tuple[Any, ...]]) -> None:
    """Each row is a collective's name, its transit time and its elapsed time."""
    total: dict[str, int] = {}
    for name, *times in rows:
        if name != _TOTAL:
            transfer, elapsed = _millionths(recording, name, ("Transit Time(ms)", "Elapse Time(ms)"), times)
            # The vendor splits the rest into waiting and idle; both are spent on other ranks.
            figures = {"transfer_ns": transfer, "wait_ns": max(0, elapsed - transfer)}
            total = {key: total.get(key, 0) + figures[key] for key in figures}
            recording.add("communication", **_step(step), op_name=name, **figures)
    if total:
        recording.add("communication", **_step(step), **total)


def add_links(recording: Recording, step: str, rows: Iterable[tuple[Any, ...]]) -> None:
    """Each row is a collective's name, two ranks as `0-1`, the link's type, its transit time and its size."""
    sums: dict[tuple[str | None, str, str], list[int]] = {}
    for name, pair, link_type, *given in rows:
        if name != _TOTAL and not _SAMPLE.fullmatch(name):
            figures = _millionths(recording, name, ("Transit Time(ms)", "Transit Size(MB)"), given)
            for op_name in (name.removesuffix("-total"), None):
                known = sums.setdefault((op_name, str(pair), str(link_type)), [0, 0])
                known[:] = known[0] + figures[0], known[1] + figures[1]
    for (op_name, pair, link_type), (dur_ns, size) in sums.items():
        ranks = re.fullmatch(r"([0-9]{1,10})-([0-9]{1,10})", pair)
        if not ranks:
            raise InputError(f"{recording.problems.path}: the link {pair[:40]!r} is not two ranks.")
        ends = {"src_rank": int(ranks[1]), "dst_rank": int(ranks[2]), "link_type": link_type}
        sizes = {"size_bytes": float(size), "bytes_per_s": size / dur_ns * 1e9 if dur_ns else None}
        recording.add("link", **_step(step), op_name=op_name, **ends, dur_ns=dur_ns, **sizes)


def _step(name: str) -> dict[str, Any]:
    number = re.fullmatch(r"step([0-9]{1,18})", name)
    return {"step": int(number[1]) if number else None, "is_average": False}


def _millionths(recording: Recording, name: str, titles: tuple[str, ...], values: list[Any]) -> list[int]:
    found = []
    for title, value in zip(titles, values, strict=True):
        try:
            found.append(scaled(str(value), 6))
        except ValueError as error:
            raise InputError(f"{recording.problems.path}, {name[:80]}: {title}: {error}.") from None
    return found
