"""Solving with the matrices aM + bJ of an implicit integrator, without forming J."""

from collections.abc import Callable
from functools import partial

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.automatic import AutomaticSolver, MatrixSequence
from lifter_runtime.linalg.iterative.inverse import Experience, OperatorInverse
from lifter_runtime.linalg.iterative.refinement import Goal
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.operator_matrix import OperatorMatrix
from lifter_runtime.solvers.points import TINY
from lifter_runtime.solvers.time.dynamics import Jacobian
from lifter_runtime.solvers.time.mass import Mass

type Solve = Callable[[Array], Array]

# The share of its residual that an iterative solve leaves. An old Jacobian leaves about as much.
_SHARE = 0.1
_OF_LIFTS, _OF_OPERATORS = 1e-3, 1e-4  # less, where a residual says little about the error
# An integration factors dozens of matrices, and solves roughly. So iterating pays from this size.
_FEWEST_ENTRIES = 20_000
_VOUCHED_FOR, _MENDED = 8, 1e-6  # matrices, after a check that changed less than this share


class Pencils:
    """Those of one integration, so that what is set up for one can serve the next."""

    def __init__(self, mass: Mass | None) -> None:
        self._mass = mass and mass.matrix
        self._sequence: MatrixSequence | None = None
        self._experience = Experience()
        self.count = self._next_check = 0

    def solver(self, jacobian: Jacobian, a: complex, b: complex, units: Array) -> Solve:
        """A solve that fails gives NaN, on which the integrator shortens its step.

        `units` are the errors that are allowed in the unknowns.
        """
        self.count += 1
        matrix = jacobian.shifted(a, b, self._mass)
        solve: Solve | None
        try:
            if isinstance(matrix, LiftedMatrix):
                solve = self._for_lifted(matrix, units)
            elif isinstance(matrix, OperatorMatrix):
                inverse = OperatorInverse(matrix, experience=self._experience)
                solve = partial(inverse.solve, share=_OF_OPERATORS)
            else:
                solve = matrix.solve
        except np.linalg.LinAlgError:
            solve = None

        def solve_or_nan(right: Array) -> Array:
            nonlocal solve
            if solve is not None:
                try:
                    return solve(right)
                except np.linalg.LinAlgError:
                    solve = None
            return np.full_like(right, np.nan)

        return solve_or_nan

    def _for_lifted(self, matrix: LiftedMatrix, units: Array) -> Solve:
        direct, size = matrix.pattern.solver.direct, matrix.shape[0]
        if self._sequence is None or self._sequence.solver.direct is not direct:
            self._sequence = MatrixSequence(AutomaticSolver(direct, _FEWEST_ENTRIES))
        if self._sequence.solver.may_iterate and matrix.data.dtype == float:
            solve = _iterating(self._sequence, matrix, units)
        else:
            solve = self._factored(matrix)
        if not matrix.pattern.num_lifted:
            return solve
        padding = np.zeros(matrix.pattern.num_lifted)
        return lambda right: solve(np.concatenate([right, padding]))[:size]

    def _factored(self, matrix: LiftedMatrix) -> Solve:
        """One checked solve vouches for the factors. Newton's iteration refines the others.

        If the check had nothing to mend, it vouches for the next few matrices too.
        """
        factors, is_checked = matrix.factor(), self.count < self._next_check

        def solve(right: Array) -> Array:
            nonlocal is_checked
            x = factors.solve(right, refine=False)
            if is_checked or not right.any():
                return x
            checked, is_checked = factors.solve(right), True
            if np.abs(checked - x).max() <= _MENDED * np.abs(checked).max():
                self._next_check = self.count + _VOUCHED_FOR
            return checked

        return solve


def _iterating(sequence: MatrixSequence, matrix: LiftedMatrix, units: Array) -> Solve:
    factors, size = sequence.factor(matrix.data, matrix.factor), matrix.shape[0]
    rows = matrix.row_terms(np.append(units, np.zeros(matrix.pattern.num_lifted))) + TINY
    rows[size:] *= _OF_LIFTS

    def solve(right: Array) -> Array:
        if factors.factors is not None:
            return factors.solve(right, refine=False)
        allowed = rows * (_SHARE * np.linalg.norm(right[:size] / rows[:size]) / size**0.5) + TINY
        if size == right.size:
            return factors.solve_to(right, Goal(lambda x: allowed, _SHARE, in_the_mean=True))
        goal = Goal(lambda x: allowed + factors.rounding(x), _SHARE, in_the_mean=True)
        return factors.solve_to(right, goal)

    return solve
