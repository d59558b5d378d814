"""Ties device work to the runtime call, the operator and the step that launched it."""

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask, column, length, take
from profdb.ingest.reader.recording import Recording
from profdb.ingest.reader.spool import Lookup
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.rollup.steps import Steps

_PLACE = ("start_ns", "step", "parent_seq", "depth", "chain", "path", "track")
"""When a launch was, on which thread and in which stated step, and where what it launched hangs in the tree."""


class Launches:
    def __init__(self, recording: Recording, catalog: Catalog) -> None:
        self._recording = recording
        self._catalog = catalog
        self._calls = Lookup(recording.folder / "calls", "launch_seq", "operator_seq", "op_id", *_PLACE)
        self._operators = Lookup(recording.folder / "operators", "site_id", *_PLACE)
        self._first_correlation = 2**63 - 1

    def note(self, calls: Columns, new: Mask, parent: Ints, owners: Ints) -> None:
        catalog, sites, seq = self._catalog, calls["site_id"], calls["seq"]
        correlation, external_id = column(calls, "correlation"), column(calls, "external_id")
        steps = column(calls, "step")

        def place(rows: Ints, above: Ints) -> Columns:
            return {
                "position": np.maximum(seq[rows], 0),
                "start_ns": calls["start_ns"][rows],
                "step": steps[rows],
                "chain": calls["chain"][rows],
                "path": calls["path"][rows],
                "track": catalog.track[sites[rows]],
                "parent_seq": np.where(above < 0, NULL, seq[above]),
                "depth": np.where(above < 0, 0, calls["depth"][above] + 1),
            }

        rows = np.flatnonzero(catalog.launch[sites] & new & (correlation != NULL))
        self._first_correlation = int(correlation[rows].min(initial=self._first_correlation))
        owner, is_probe = owners[rows], catalog.probe[sites[rows]]
        self._calls.add(
            correlation[rows],
            launch_seq=np.where(is_probe, NULL, seq[rows]),
            operator_seq=np.where(owner < 0, NULL, seq[owner]),
            op_id=np.where(owner < 0, NULL, catalog.op[sites[owner]]),
            **place(rows, np.where(is_probe, parent[rows], rows)),
        )
        rows = np.flatnonzero((catalog.operator | catalog.annotation | catalog.marker)[sites] & new & (external_id > 0))
        self._operators.add(external_id[rows], site_id=sites[rows], **place(rows, rows))

    def times(self, work: Columns) -> Ints:
        """When each piece of device work was launched; its own start where that is not known."""
        links = self._calls.find(column(work, "correlation"), before=work["seq"])
        return np.where(links["found"], links["start_ns"], work["start_ns"])

    def link(self, slices: Columns, steps: Steps) -> None:
        """Give launched slices their launch's step and place in the tree, and write the links.

        It adds `launched_by`, `launch_track` and `launch_ns`, which is NULL for work launched before the capture.
        """
        slices["launch_ns"] = slices["start_ns"].copy()
        slices["launched_by"] = np.full(length(slices), NULL)
        slices["launch_track"] = np.full(length(slices), -1)
        if not (self._calls or self._operators):
            return
        rows = np.flatnonzero(self._catalog.launched[slices["site_id"]])
        work = take(slices, rows)
        correlation = column(work, "correlation")
        links = self._calls.find(correlation, before=work["seq"])
        self._follow_external_ids(work, links)

        found = links["found"]
        orphans = ~found & (correlation != NULL) & bool(self._calls)
        self._recording.problems.add("launch_not_captured", count=int(orphans.sum()))
        places = np.where(orphans, -1, work["step_place"])
        places[found] = steps.places(links["start_ns"][found], links["step"][found])
        slices["step_place"][rows] = np.where(column(work, "step") == NULL, places, work["step_place"])
        slices["launched_by"][rows] = links["op_id"]
        # Profilers count their ids up, which tells an early launch from one that was merely not recorded.
        slices["launch_ns"][rows[orphans & (correlation < self._first_correlation)]] = NULL
        slices["launch_ns"][rows[found]] = links["start_ns"][found]
        slices["launch_track"][rows[found]] = links["track"][found]
        for name in ("parent_seq", "depth", "chain", "path"):
            slices[name][rows[found]] = links[name][found]
        if found.any():
            stored = {name: links[name] for name in ("launch_seq", "operator_seq", "op_id")}
            self._recording.output.append(("launch", take({"seq": work["seq"], **stored}, found)))

    def _follow_external_ids(self, work: Columns, links: Columns) -> None:
        """An external id names the operator outright, even on another thread than its launch."""
        external_id = column(work, "external_id")
        # Older PyTorch repeats the correlation id there, which would name an unrelated operator.
        external_id = np.where(external_id == column(work, "correlation"), NULL, external_id)
        named = self._operators.find(external_id, before=work["seq"])
        sites = np.where(named["found"], named["site_id"], 0)
        better = self._catalog.operator[sites] | (self._catalog.annotation[sites] & (links["op_id"] == NULL))
        better &= named["found"]
        links["operator_seq"][better] = named["parent_seq"][better]
        links["op_id"][better] = self._catalog.op[sites[better]]
        links["chain"][better] = named["chain"][better]
        # On its own thread, a launch may lie deeper: in a function that the operator called, or in a blocking copy.
        elsewhere = better & (links["track"] != named["track"])
        links["path"][elsewhere] = named["path"][elsewhere]
        only = named["found"] & ~links["found"]
        for name in _PLACE:
            links[name][only] = named[name][only]
        links["found"] |= only
