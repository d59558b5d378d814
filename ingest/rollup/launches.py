"""Ties device work to the runtime call, the operator and the step that launched it."""

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask, column, take
from profdb.ingest.recording import Recording
from profdb.ingest.rollup.catalog import Catalog
from profdb.ingest.spool import Lookup


class Launches:
    def __init__(self, recording: Recording, catalog: Catalog) -> None:
        self._recording = recording
        self._catalog = catalog
        self._calls = Lookup(recording.folder / "calls", "launch_seq", "step_place", "operator_seq", "op_id")
        self._operators = Lookup(recording.folder / "operators", "position", "step_place", "site_id")

    def note(self, host: Columns, new: Mask, owners: Ints) -> None:
        catalog, sites, seq = self._catalog, host["site_id"], host["seq"]
        correlation, external_id = column(host, "correlation"), column(host, "external_id")
        calls = np.flatnonzero(catalog.launch[sites] & new & (correlation != NULL))
        owner = owners[calls]
        self._calls.add(
            correlation[calls],
            position=np.maximum(seq[calls], 0),
            launch_seq=np.where(catalog.probe[sites[calls]], NULL, seq[calls]),
            step_place=host["step_place"][calls],
            operator_seq=np.where(owner < 0, NULL, seq[owner]),
            op_id=np.where(owner < 0, NULL, catalog.op[sites[owner]]),
        )
        rows = np.flatnonzero((catalog.operator | catalog.annotation | catalog.marker)[sites] & new & (external_id > 0))
        self._operators.add(
            external_id[rows], position=seq[rows], step_place=host["step_place"][rows], site_id=sites[rows]
        )

    def link(self, slices: Columns) -> None:
        """Give launched slices their launch's step, add the column `launched_by`, and write the links."""
        if not (self._calls or self._operators):
            return
        rows = np.flatnonzero(self._catalog.launched[slices["site_id"]])
        work = take(slices, rows)
        correlation = column(work, "correlation")
        links = self._calls.find(correlation, before=work["seq"])
        self._follow_external_ids(work, links)

        found = links.pop("found")
        orphans = ~found & (correlation != NULL) & bool(self._calls)
        self._recording.problems.add("launch_not_captured", count=int(orphans.sum()))
        places = np.where(found, links.pop("step_place"), np.where(orphans, -1, work["step_place"]))
        slices["step_place"][rows] = np.where(column(work, "step") == NULL, places, work["step_place"])
        slices["launched_by"] = np.full(len(slices["seq"]), NULL)
        slices["launched_by"][rows] = links["op_id"]
        if found.any():
            self._recording.output.append(("launch", take({"seq": work["seq"], **links}, found)))

    def _follow_external_ids(self, work: Columns, links: Columns) -> None:
        """An external id names the operator outright, even on another thread than its launch."""
        external_id = column(work, "external_id")
        # Older PyTorch repeats the correlation id there, which would name an unrelated operator.
        external_id = np.where(external_id == column(work, "correlation"), NULL, external_id)
        named = self._operators.find(external_id, before=work["seq"])
        sites = np.where(named["found"], named["site_id"], 0)
        better = self._catalog.operator[sites] | (self._catalog.annotation[sites] & (links["op_id"] == NULL))
        better &= named["found"]
        links["operator_seq"][better] = named["position"][better]
        links["op_id"][better] = self._catalog.op[sites[better]]
        only = named["found"] & ~links["found"]
        links["step_place"][only] = named["step_place"][only]
        links["found"] |= only
