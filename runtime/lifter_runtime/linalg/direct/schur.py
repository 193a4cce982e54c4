"""Eliminates a narrow border, given any way of solving with the core."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.direct.border import Border, selector, take
from lifter_runtime.linalg.direct.lapack import BlockMethod, Solve, factor_dense
from lifter_runtime.linalg.patterns import Gather


class SchurComplement:
    """Solves with [[A, B], [C, D]] by its core A alone, and the small matrix D - C A⁻¹ B."""

    def __init__(self, block: csr_array, border: Border) -> None:
        rows, columns = border.rows, border.columns
        self._width = border.size
        self._rows = selector(~rows), selector(rows)
        self._columns = selector(~columns), selector(columns)
        self._B_transposed = Gather.dense(take(block, ~rows, columns).T.tocsr())
        self._C = Gather.dense(take(block, rows, ~columns))
        self._D = Gather.dense(take(block, rows, columns))

    def around(self, solve_core: Solve, data: np.ndarray) -> Solve:
        Bt, C, D = (
            get(data).reshape(self._width, -1) for get in (self._B_transposed, self._C, self._D)
        )
        X = solve_core(Bt.T, False)
        solve_border = factor_dense(D - C @ X)

        def solve(b: np.ndarray, transposed: bool) -> np.ndarray:
            given, found = (
                (self._columns, self._rows) if transposed else (self._rows, self._columns)
            )
            inner, outer = b[given[0]], b[given[1]]
            if transposed:
                outer = solve_border(outer - X.T @ inner, True)
                inner = solve_core(inner - np.dot(C.T, outer), True)
            else:
                inner = solve_core(inner, False)
                outer = solve_border(outer - C @ inner, False)
                inner -= np.dot(X, outer)
            x = np.empty_like(b)
            x[found[0]], x[found[1]] = inner, outer
            return x

        return solve


class BorderLast(NamedTuple):
    schur: SchurComplement
    core: BlockMethod

    def factor(self, data: np.ndarray) -> Solve:
        return self.schur.around(self.core.factor(data), data)
