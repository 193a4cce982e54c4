"""Makes a preconditioner for a whole matrix out of one for its core."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.direct.border import take
from lifter_runtime.linalg.direct.bordered import BorderedSolver
from lifter_runtime.linalg.direct.lapack import Solve, reordered
from lifter_runtime.linalg.direct.schur import SchurComplement
from lifter_runtime.linalg.iterative.krylov import Map
from lifter_runtime.linalg.iterative.survey import PatternSurvey
from lifter_runtime.linalg.patterns import transposed, with_data, with_values

_ELIMINATED = 16  # the widest border that is worth a cycle, and a dense vector, for each column


class Bordering:
    def __init__(self, survey: PatternSurvey) -> None:
        self._block, self._border, self._core = survey.block, survey.border, survey.core
        self._order = order = survey.local_order  # for the cache, and for the sweeps' sake
        if order is not None:
            self._core = self._core[order][:, order].sorted_indices()

    def for_core(self, set_up: Callable[[csr_array], Map], data: np.ndarray) -> Solve:
        """It keeps a copy of the values. That for the transpose is set up only if it is needed."""
        core = with_values(self._core, data[self._core.data])
        made = cache(lambda flipped: set_up(transposed(core) if flipped else core))

        def solve(b: np.ndarray, flipped: bool) -> np.ndarray:
            columns = [made(flipped)(np.ascontiguousarray(column)) for column in b.T]
            return columns[0][:, None] if len(columns) == 1 else np.column_stack(columns)

        return solve if self._order is None else reordered(solve, self._order, self._order)

    def around(self, solve_core: Solve, data: np.ndarray) -> Solve:
        """The core's may be an earlier matrix's. This may raise `SingularMatrix`."""
        if not self._border.size:
            return solve_core
        if self._border.size <= _ELIMINATED:
            return self._schur.around(solve_core, data)
        return self._in_turn(solve_core, data)

    def _in_turn(self, solve_core: Solve, data: np.ndarray) -> Solve:
        """Block Gauss-Seidel on [[A, B], [C, D]], which leaves B to the Krylov method."""
        rows, columns = self._border.rows, self._border.columns
        positions, D, solver = self._lower
        C, corner = with_data(positions, data[positions.data]), solver.factor(data[D.data])

        def solve(b: np.ndarray, flipped: bool) -> np.ndarray:
            x = np.empty_like(b)
            if flipped:
                x[rows] = outer = corner.solve(b[columns], True, refine=False)
                x[~rows] = solve_core(b[~columns] - C.T @ outer, True)
            else:
                x[~columns] = inner = solve_core(b[~rows], False)
                x[columns] = corner.solve(b[rows] - C @ inner, refine=False)
            return x

        return solve

    @cached_property
    def _schur(self) -> SchurComplement:
        return SchurComplement(self._block, self._border)

    @cached_property
    def _lower(self) -> tuple[csr_array, csr_array, BorderedSolver]:
        rows, columns = self._border.rows, self._border.columns
        D = take(self._block, rows, columns)
        return take(self._block, rows, ~columns), D, BorderedSolver(D)
