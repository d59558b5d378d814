"""Reads one Chrome trace: pieces to the decoders, their results to the assembly, what they refuse to the salvager."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from profdb.ingest.files import InputFile
from profdb.ingest.reader.chrome import dialects
from profdb.ingest.reader.chrome.assembly import Assembly
from profdb.ingest.reader.chrome.decoder import Decoded, Decoder, decode_in_worker
from profdb.ingest.reader.chrome.events import Part, SiteKey, parse_json
from profdb.ingest.reader.chrome.header import apply_export, apply_header, exported_sources
from profdb.ingest.reader.chrome.launch_flows import LAUNCH_FLOW, LaunchFlows
from profdb.ingest.reader.chrome.pieces import Piece, open_trace
from profdb.ingest.reader.chrome.salvage import Salvager, repair
from profdb.ingest.reader.problems import Problems
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.source import Source
from profdb.ingest.reader.workers import MOST_FOR_ONE_FILE, in_order, process_pool

FORMAT = "chrome"
PARALLEL_FROM_BYTES = 8 << 20


def read_source(source: Source, recording: Recording) -> None:
    """A trace that stands alone."""
    read_trace(source.file, recording, source.details.get("part"))
    tie_launch_flows(recording)


def tie_launch_flows(recording: Recording) -> None:
    if any(site.category == LAUNCH_FLOW for site in recording.sites):
        LaunchFlows(recording).tie_kernels()


def read_trace(file: InputFile, recording: Recording, part: Part = None) -> dict[SiteKey, int]:
    """Record a trace's events. Returns its sites, for readers that know more about them."""
    problems = recording.problems
    settings = (3 if recording.options.time_unit == "us" or isinstance(part, int) else 0, part)
    before, pieces = open_trace(file, problems)
    decoder, assembly, salvager = Decoder(*settings), Assembly(recording), Salvager(problems)

    def salvage(text: bytes, offset: int, *, final: bool = False) -> None:
        if events := salvager.feed(text, offset, final=final):
            decoded = decoder.decode(events)
            assert decoded, "the salvager returns valid events only"
            assembly.learn(decoded)
            assembly.add(decoded)

    expansion = 10 if file.compressed else 1
    jobs = min(recording.jobs, MOST_FOR_ONE_FILE) if file.size * expansion >= PARALLEL_FROM_BYTES else 1
    for piece, decoded in _decoded(pieces, decoder, settings, jobs):
        if decoded:
            assembly.learn(decoded)
        if decoded and salvager.idle:
            assembly.add(decoded)
        else:
            salvage(piece.read(), piece.offset)
        recording.advance(piece.size // expansion)
    salvage(b"", 0, final=True)
    assembly.finish()

    header = {} if before is None else parse_header(before, salvager.after_list, problems)
    finish_trace(recording, assembly, header, part)
    return assembly.sites


def finish_trace(recording: Recording, assembly: Assembly, header: dict[str, Any], part: Part) -> None:
    """What can only be said once every event is there."""
    dialects.classify(recording, assembly.sites)
    apply_header(recording, header, has_memory=bool(assembly.memory))
    assembly.add_memory_samples()
    for source in exported_sources(header):
        if source["id"] == part:
            apply_export(recording, source)
    if isinstance(part, tuple):
        # The header of a merged trace is its first rank's.
        recording.facts.rank = None


def _decoded(
    pieces: Iterator[Piece], decoder: Decoder, settings: tuple[int, Part], jobs: int
) -> Iterator[tuple[Piece, Decoded | None]]:
    if jobs == 1:
        yield from ((piece, decoder.decode(piece.read())) for piece in pieces)
        return
    with process_pool(jobs) as pool:
        yield from in_order(pool, partial(decode_in_worker, settings), pieces, ahead=4 * jobs)


def parse_header(before: bytes, after: bytes | None, problems: Problems) -> dict[str, Any]:
    """The keys around the event list."""
    if after is None or not after.strip():
        if after is None and "truncated" not in problems.found:
            problems.add("truncated", "the file ends before its list of events does. Every whole event was kept.")
        after = b"}"
    for text in (before + b"[]" + after, repair(before + b"[]" + after)):
        try:
            header = parse_json(text)[0]
        except (ValueError, RecursionError):
            continue
        return header if isinstance(header, dict) else {}
    problems.add("bad_header", "the keys beside traceEvents are not valid JSON. Only the rank and base time were read.")
    rank = re.search(rb'"distributedInfo"\s*:\s*\{[^{}]{0,999}?"rank"\s*:\s*(\d{1,9})', before + after)
    base = re.search(rb'"baseTimeNanoseconds"\s*:\s*(\d{1,19})\b(?=\s*[,}])', before + after)
    return {"distributedInfo": {"rank": rank and int(rank[1])}, "baseTimeNanoseconds": base and int(base[1])}
