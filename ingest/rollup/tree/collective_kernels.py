"""Kernels that communicate although their names do not say so: their arguments do, or what launches them."""

import numpy as np

from profdb.db.columns import NULL, Ints
from profdb.ingest.rollup.arguments import Arguments
from profdb.ingest.rollup.catalog import COMPUTE, Catalog
from profdb.ingest.rollup.tree.slices import Launches, Slices


class CollectiveKernels:
    def __init__(self, catalog: Catalog, arguments: Arguments) -> None:
        self._catalog, self._arguments = catalog, arguments
        computes = catalog.launched & (catalog.role == COMPUTE)
        self._may_communicate = computes & ~catalog.means("general_kernel", computes)
        self._collective_ops = catalog.op[catalog.starts_collective]
        self._in_collective, self._elsewhere = np.zeros((2, len(catalog.ops)), bool)

    def add(self, slices: Slices, launches: Launches) -> None:
        launches = launches[self._may_communicate[slices.site[launches.row]]]
        ops = self._catalog.op[slices.site[launches.row]]
        is_collective = self._arguments.name_a_collective(slices.arg_set[launches.row])
        is_collective |= np.isin(launches.op, self._collective_ops)
        self._in_collective[ops[is_collective]] = True
        self._elsewhere[ops[~is_collective & (launches.op != NULL)]] = True

    def found(self) -> Ints:
        """The operators that only collectives launch."""
        return np.flatnonzero(self._in_collective & ~self._elsewhere)
