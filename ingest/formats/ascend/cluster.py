"""Files about a cluster: the rank table, HCCL's traffic and MindSpore's stage analysis."""

import re
from typing import Annotated, Any

import msgspec

from profdb.ingest.files import InputFile
from profdb.ingest.reader.problems import Problems
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.source import Source
from profdb.ingest.reader.text import Row, Table, parse_lines, read_json
from profdb.ingest.reader.values import scaled

_Links = dict[str, dict[str, tuple[float, float, float]]]
"""By "sender-receiver" and link type: milliseconds, KB, and KB per second."""


class _Device(msgspec.Struct):
    device_id: int
    rank_id: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _Server(msgspec.Struct):
    server_id: str
    device: list[_Device]


class _RankTable(msgspec.Struct):
    server_list: list[_Server]


def parse_rank_table(file: InputFile, problems: Problems) -> dict[tuple[str, str], int]:
    """Ranks by server and device."""
    servers = read_json(file, problems, _RankTable).server_list
    return {(server.server_id, str(device.device_id)): device.rank_id for server in servers for device in server.device}


def parse_host_folders(file: InputFile, problems: Problems) -> dict[str, str]:
    """Servers by the name of their folder."""

    def parse(line: str) -> tuple[str, str]:
        words = line.split()
        if len(words) != 2 or not line.replace("\t", " ").isprintable() or "\ufffd" in line:
            raise ValueError(f"expected a server id and a folder name, found {line[:60]!r}")
        return words[1], words[0]

    return dict(parse_lines([file], problems, parse))


def read_rank_table(source: Source, recording: Recording) -> None:
    ranks = parse_rank_table(source.file, recording.problems)
    recording.facts.world_size = len(ranks) or None
    recording.settings.update({f"rank_table.{rank}": f"{server} {device}" for (server, device), rank in ranks.items()})
    recording.settings_only = bool(ranks)


def read_host_folders(source: Source, recording: Recording) -> None:
    servers = parse_host_folders(source.file, recording.problems)
    recording.settings.update({f"host_folder.{folder}": server for folder, server in servers.items()})
    recording.settings_only = bool(servers)


def _traffic(transfer_ms: float, wait_ms: float, links: _Links, **which: Any) -> list[tuple[str, dict[str, Any]]]:
    rows = [("communication", {**which, "transfer_ns": scaled(transfer_ms, 6), "wait_ns": scaled(wait_ms, 6)})]
    for pair, by_type in links.items():
        ranks = re.fullmatch(r"(-?[0-9]{1,10})-(-?[0-9]{1,10})", pair)
        if not ranks:
            raise ValueError(f"the link {pair[:40]!r} is not two ranks")
        for link_type, (milliseconds, kilobytes, rate) in by_type.items():
            link = {"src_rank": int(ranks[1]), "dst_rank": int(ranks[2]), "link_type": link_type}
            figures = {"dur_ns": scaled(milliseconds, 6), "size_bytes": kilobytes * 1000, "bytes_per_s": rate * 1000}
            rows.append(("link", {**which, **link, **figures}))
    return rows


def read_hccl(source: Source, recording: Recording) -> None:
    def parse(row: Row) -> list[tuple[str, dict[str, Any]]]:
        step = None if row.text("step_num") == "-" else row.needed("step_num", row.integer("step_num"))
        which = {"step": step, "is_average": step is None}
        transfer, wait = (row.needed(name, row.real(name)) for name in ("communication_cost", "wait_cost"))
        rows = _traffic(transfer, wait, row.json("link_info", _Links) or {}, **which)
        operators = row.json("communication_operator_cost", dict[str, tuple[Any, float, float, _Links]]) or {}
        for name, (_, transfer, wait, links) in operators.items():
            rows += _traffic(transfer, wait, links, **which, op_name=name)
        return rows

    for rows in Table(source.file, recording.problems, ["step_num", "communication_cost", "wait_cost"]).parse(parse):
        for table, row in rows:
            recording.add(table, **row)


def read_stages(source: Source, recording: Recording) -> None:
    """The rows have no numbers. They are the steps in order, and the last is their average."""
    columns = {
        "computation_ns": "computation_time",
        "communication_alone_ns": "communication_alone_time",
        "stage_ns": "stage_time",
        "receive_alone_ns": "receive_alone_time",
        "collective_alone_ns": "collective_communication_alone_time",
    }
    table = Table(source.file, recording.problems, ["computation_time", "communication_alone_time"])

    def parse(row: Row) -> dict[str, int | None]:
        times = {name: row.ns(column, "ms") for name, column in columns.items()}
        if all(time is None for time in times.values()):
            raise ValueError("the row holds no time")
        return times

    rows = list(table.parse(parse))
    if recording.problems.errors:
        return  # With a row lost, the others cannot be numbered.
    for step, row in enumerate(rows, 1):
        recording.add("step_stage", step=None if step == len(rows) > 1 else step, **row)
