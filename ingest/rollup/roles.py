"""Kernels that communicate although their names do not say so: their arguments do, or what launches them."""

import re

import numpy as np

from profdb.db.columns import NULL, Columns, column
from profdb.ingest.rollup.arguments import Arguments
from profdb.ingest.rollup.catalog import COMPUTE, Catalog

# A collective also launches the framework's own kernels, to flatten, cast and scale its tensors.
_GENERAL = re.compile(r"at::native|at_cuda_detail|\bcub::|^triton_|rocclr")


class Roles:
    def __init__(self, catalog: Catalog, arguments: Arguments) -> None:
        self._catalog = catalog
        self._arguments = arguments
        self._open = catalog.launched & (catalog.role == COMPUTE) & ~catalog.named(_GENERAL)
        self._in_collective, self._elsewhere = np.zeros((2, len(catalog.ops)), bool)

    def add(self, slices: Columns) -> None:
        rows = np.flatnonzero(self._open[slices["site_id"]])
        ops, launchers = self._catalog.op[slices["site_id"][rows]], slices["launched_by"][rows]
        collective = self._arguments.name_a_collective(column(slices, "arg_set")[rows])
        collective |= (launchers != NULL) & self._catalog.starts_collective[np.maximum(launchers, 0)]
        self._in_collective[ops[collective]] = True
        self._elsewhere[ops[~collective & (launchers != NULL)]] = True

    def settle(self) -> None:
        self._catalog.make_communication(np.flatnonzero(self._in_collective & ~self._elsewhere))
