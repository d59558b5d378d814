"""Finds Ascend and MindSpore files, and works out which of them belong to one capture and to which rank."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from profdb.db.errors import InputError
from profdb.ingest.files import InputFile, text_head
from profdb.ingest.formats.ascend import cluster, msprof_layout
from profdb.ingest.formats.ascend.catalog import KINDS, FileKind
from profdb.ingest.formats.ascend.records import slice_number
from profdb.ingest.reader.problems import Problems
from profdb.ingest.reader.source import Inventory, Source

_TOLD_BY = {
    "aicpu": ("ascend.aicpu", "mindspore.aicpu"),
    "collective": ("ascend.training_trace", "mindspore.step_trace"),
    "gpu_op": ("mindspore.gpu_ops",),
    "kernel": ("mindspore.gpu_activity",),
    "cpu_op": ("mindspore.cpu_ops",),
}


@dataclass
class _Capture:
    """One device's files in one job."""

    folder: PurePosixPath
    device: str | None
    files: dict[FileKind, list[InputFile]] = field(default_factory=dict)

    def context(self, roles: tuple[str, ...]) -> dict[str, list[InputFile]]:
        return {kind.role: files for kind, files in self.files.items() if kind.role and kind.role in roles}


def find(inventory: Inventory) -> Iterator[Source]:
    ranks = _Ranks(inventory)
    yield from ranks.sources
    captures = _captures(inventory)
    beside = {(capture.folder, capture.device): capture.context(("info", "start")) for capture in captures}
    found = [source for capture in captures for source in _sources(capture)]
    for source in [*found, *msprof_layout.sources(inventory, beside)]:
        source.host, source.rank = ranks.locate(source)
        yield source


def _captures(inventory: Inventory) -> list[_Capture]:
    for file in inventory.free:
        if re.fullmatch(r".*(\.slice_\d+|(info|json|log)\.\d+)\.done", file.name):
            inventory.take(file)
    raw: dict[tuple[PurePosixPath, str | None], _Capture] = {}
    parsed: dict[tuple[PurePosixPath, str | None], _Capture] = {}
    for kind in KINDS:
        for file, match in inventory.take_named(kind.pattern):
            folder = file.folder.parent if kind.is_raw and file.folder.name == "data" else file.folder
            device = match["device"] and str(int(match["device"]))
            capture = (raw if kind.is_raw else parsed).setdefault((folder, device), _Capture(folder, device))
            capture.files.setdefault(kind, []).append(file)
    for (folder, device), shared in list(parsed.items()):
        # A file without a device id is about the folder's first device.
        if device is None and (owner := next((c for (f, d), c in parsed.items() if f == folder and d), None)):
            owner.files |= shared.files
            del parsed[folder, device]
    for (folder, device), capture in list(parsed.items()):
        # MindSpore parses the newest job in or beside its `profiler` folder.
        top = folder.parent if folder.name.startswith("profiler") else folder
        jobs = [job for job in raw.values() if job.device == device and top in (job.folder, *job.folder.parents[:3])]
        if jobs:
            max(jobs, key=lambda job: max(f.modified for fs in job.files.values() for f in fs)).files |= capture.files
            del parsed[folder, device]
    return [*raw.values(), *parsed.values()]


def _sources(capture: _Capture) -> Iterator[Source]:
    for kind, files in capture.files.items():
        if "{slice}" in kind.name:
            # MindSpore leaves a joined copy beside the slices.
            slices = [file for file in files if ".slice_" in file.name]
            capture.files[kind] = sorted(slices or files, key=slice_number)
    formats = {kind.format for kind in capture.files}
    context = capture.context(("task_desc", "graph_desc"))
    for kind, files in capture.files.items():
        if kind.role == "graph_desc" and "task_desc" in context:
            continue
        details: dict[str, object] = {}
        if kind.format == "mindspore.timeline":
            details["told_elsewhere"] = [name for name, tellers in _TOLD_BY.items() if formats.intersection(tellers)]
        if kind.format in ("mindspore.gpu_ops", "mindspore.cpu_ops"):
            details["has_types"] = f"{kind.format[:-1]}_types" in formats
        for group in [files] if "{slice}" in kind.name else [[file] for file in files]:
            yield Source(
                kind.format,
                group + (context.get("graph_desc", []) if kind.role == "task_desc" else []),
                kind.read,
                context=capture.context((*kind.needs, "info")),
                details=details,
                device=capture.device,
                fact=f"{kind.fact or group[0].name.lower()} {capture.device} {capture.folder}",
                coarseness=KINDS.index(kind),
                reason=kind.reason,
            )


class _Ranks:
    """The rank tables of an ingest. Each covers the folder that it lies in."""

    def __init__(self, inventory: Inventory) -> None:
        self.sources: list[Source] = []
        self._tables: dict[PurePosixPath, dict[tuple[str, str], int]] = {}
        self._servers: dict[str, str] = {}
        clusters = {p.parent for file in inventory.all for p in file.folder.parents if p.name == "cluster_profiler"}
        for file, _ in inventory.take_named(r"host_ips_mapping\.txt"):
            self.sources.append(Source("ascend.host_folders", [file], cluster.read_host_folders, ranked=False))
            with suppress(InputError, OSError):
                self._servers |= cluster.parse_host_folders(file, Problems(file.path))
        candidates = [file for file in inventory.free if file.name.lower().endswith(".json") and file.size < 1 << 26]
        tables = [file for file in candidates if b'"server_list"' in text_head(file)]
        # In a cluster's top folder the one JSON file is the rank table, even if it is damaged.
        bare = clusters - {file.folder for file in tables}
        tables += [f for f in candidates if f.folder in bare and not text_head(f).lstrip().startswith((b"{", b"["))]
        for file in tables:
            self.sources.append(
                Source("ascend.rank_table", [inventory.take(file)], cluster.read_rank_table, ranked=False)
            )
            with suppress(InputError, OSError):
                self._tables[file.folder] = cluster.parse_rank_table(file, Problems(file.path))

    def locate(self, source: Source) -> tuple[str | None, int | None]:
        """The host that the path names, and the rank that a table gives."""
        folders = [source.file.folder, *source.file.folder.parents]
        host = next((folder.name for folder in folders if folder.parent.name == "cluster_profiler"), None)
        table = next((self._tables[folder] for folder in folders if folder in self._tables), {})
        servers = {server for server, _ in table}
        server = self._servers.get(host, host) if host else next(iter(servers)) if len(servers) == 1 else None
        return host, table.get((server or "", source.device or ""))
