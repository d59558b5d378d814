"""Instants, counter samples and flow points, which are stored in the order they were read."""

from collections.abc import Iterator

import numpy as np

from profdb.db.columns import Columns, Ints, column, concatenate, length, numbered, take
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.spool import Lookup, Spool
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.tree.sorting import shifted

_BATCH_ROWS = 131_072


def write_points(recording: Recording, catalog: Catalog) -> None:
    if catalog.probe.any():
        _pair_probes(recording, catalog)
    for table in ("instant", "counter_sample", "flow_point"):
        written = 0
        for batch in _joined(recording.events[table]):
            batch["ts_ns"] = shifted(batch["ts_ns"], recording)
            batch["seq"] = np.arange(written, written + length(batch))
            written += length(batch)
            catalog.used[batch["site_id"]] = True
            recording.output.append((table, batch))
    _count_half_flows(recording)


def _pair_probes(recording: Recording, catalog: Catalog) -> None:
    """A probe is stored as a flow point, and goes through the roll-up as a slice without length."""
    for name in ("slice", "single_slice"):
        others: Spool[Columns] = Spool(recording.folder / f"{name}-without-probes")
        for batch in recording.events[name]:
            probes = take(batch, is_probe := catalog.probe[batch["site_id"]])
            points = {"site_id": probes["site_id"], "ts_ns": probes["start_ns"]}
            recording.add_events("flow_point", points | {"flow_id": column(probes, "correlation")})
            others.append(take(batch, ~is_probe))
        recording.events[name] = others
    for batch in recording.events["flow_point"]:
        points = take(batch, catalog.probe[batch["site_id"]])
        probes = {"site_id": points["site_id"], "start_ns": points["ts_ns"], "correlation": points["flow_id"]}
        recording.add_events("slice", probes | {"dur_ns": np.zeros(length(points), np.int64)})


def _joined(spool: Spool[Columns]) -> Iterator[Columns]:
    waiting: list[Columns] = []
    for batch in spool:
        waiting.append(batch)
        if sum(map(length, waiting)) >= _BATCH_ROWS:
            yield concatenate(waiting)
            waiting = []
    if waiting:
        yield concatenate(waiting)


def _count_half_flows(recording: Recording) -> None:
    """Match starts with finishes by category and id."""
    categories, category_of = numbered([site.category for site in recording.sites])
    is_flow = np.array([bool(site.phase) for site in recording.sites], bool)
    is_start = np.array([site.phase == "s" for site in recording.sites], bool)

    def ids() -> Iterator[tuple[int, bool, Ints]]:
        for batch in _joined(recording.events["flow_point"]):
            sites = batch["site_id"]
            for category in np.flatnonzero(np.bincount(category_of[sites[is_flow[sites]]])).tolist():
                for starts in (True, False):
                    wanted = is_flow & (category_of == category) & (is_start == starts)
                    yield category, starts, batch["flow_id"][wanted[sites]]

    known = {
        (category, starts): Lookup(recording.folder / f"flows-{category}-{starts}")
        for category in range(len(categories))
        for starts in (True, False)
    }
    for category, starts, found in ids():
        known[category, starts].add(found)
    halves = sum(int((~known[category, not starts].find(found)["found"]).sum()) for category, starts, found in ids())
    recording.problems.add("half_flow", count=halves)
