"""LDLᵀ and LU factorisations by rslab, which works on dense groups of columns, in several threads.

It keeps its analysis and uses symmetry, which SuperLU can't. But it looks for pivots only within
a group, so its answers need checking, and its word that a matrix is singular is not final.
"""

from typing import Any, Literal

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.direct.lapack import Solve
from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.libraries import rslab
from lifter_runtime.linalg.memory import require_room_for_factors
from lifter_runtime.linalg.patterns import entry_rows, select_entries, transposed, with_data

type Kind = Literal["symmetric", "diagonal pivots", "delayed pivots"]

_SETTINGS: dict[Kind, dict[str, Any]] = {
    "symmetric": {"path": "ldlt"},
    # With no search for pivots, the scaling of rows and columns can't mislead it.
    "diagonal pivots": {"path": "lu", "matching": False, "pivot_threshold": 0.0},
    # Rows are matched to columns by the values that are analysed (Duff and Koster, 2001).
    "delayed pivots": {"path": "lu", "delayed_pivots": True},
}
# Operations per unknown past which nested dissection saves more time than it takes. It leaves
# about half of the entries of minimum fill on a 3-D grid, so a refusal needn't wait for it.
_WORTH_DISSECTING, _MOST_SAVED = 4e5, 2


class Supernodal:
    """For a block whose entries are positions in the data. The first matrix is analysed."""

    def __init__(self, block: csr_array, kind: Kind) -> None:
        columns = transposed(block)
        if kind == "symmetric":
            columns = select_entries(columns, columns.indices >= entry_rows(columns))
        self._columns, self._settings = columns, _SETTINGS[kind]
        self._is_symmetric = kind == "symmetric"
        self._analysis: Any = None

    def factor(self, data: np.ndarray) -> Solve:
        values = data[self._columns.data]
        try:
            if self._analysis is None:
                self._analysis = self._analyse(with_data(self._columns, values).T)
            # A failed allocation would end the process.
            require_room_for_factors(self._analysis.n, _peak_bytes(self._analysis, values))
            factors = self._analysis.factor(values)
        except RuntimeError:
            raise SingularMatrix from None

        def solve(b: np.ndarray, transposed: bool) -> np.ndarray:
            if transposed and not self._is_symmetric:
                return np.column_stack([factors.solve_transpose(column.copy()) for column in b.T])
            if b.shape[1] == 1:
                return factors.solve(np.ascontiguousarray(b[:, 0]))[:, None]
            return factors.solve_many(np.ascontiguousarray(b))

        return solve

    def _analyse(self, matrix: Any) -> Any:
        size, settings = matrix.shape[0], self._settings
        analysis = rslab().analyze(matrix, ordering="amf", **settings)
        if _operations(analysis) < _WORTH_DISSECTING * size:
            return analysis
        require_room_for_factors(size, _peak_bytes(analysis, matrix) / _MOST_SAVED)
        return min(analysis, rslab().analyze(matrix, ordering="metis", **settings), key=_operations)


def _operations(analysis: Any) -> int:
    return analysis.estimate_memory()["factor_flops"]


def _peak_bytes(analysis: Any, values: Any) -> int:
    return analysis.memory_plan(values.dtype.name)["peak_bytes"]
