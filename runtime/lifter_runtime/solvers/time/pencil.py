"""Solving with the matrices aM + bJ of an implicit integrator, without forming J."""

from collections.abc import Callable
from functools import partial

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.automatic import MatrixSequence
from lifter_runtime.linalg.iterative.inverse import Experience, OperatorInverse
from lifter_runtime.linalg.iterative.refinement import Goal
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.operator_matrix import OperatorMatrix
from lifter_runtime.solvers.points import TINY
from lifter_runtime.solvers.time.dynamics import Jacobian
from lifter_runtime.solvers.time.mass import Mass

type Solve = Callable[[Array], Array]

# The share of its residual that an iterative solve leaves. An old Jacobian leaves about as much.
_SHARE = 1e-2
# Factors serve several steps each. They win unless they cost more multigrid iterations than this.
_COSTLY = 200


class Pencils:
    """Those of one integration, so that what is set up for one can serve the next."""

    def __init__(self, mass: Mass | None) -> None:
        self._mass = mass and mass.matrix
        self._sequence: MatrixSequence | None = None
        self._experience = Experience()
        self.count = 0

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
                solve = partial(inverse.solve, share=_SHARE**2)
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
        solver, size = matrix.pattern.solver, matrix.shape[0]
        is_costly = solver.may_iterate and solver.survey.factoring_cost > _COSTLY
        is_real = matrix.data.dtype == float
        solve = self._iterating(matrix, units) if is_costly and is_real else _factored(matrix)
        if not matrix.pattern.num_lifted:
            return solve
        padding = np.zeros(matrix.pattern.num_lifted)
        return lambda right: solve(np.concatenate([right, padding]))[:size]

    def _iterating(self, matrix: LiftedMatrix, units: Array) -> Solve:
        solver, size = matrix.pattern.solver, matrix.shape[0]
        if self._sequence is None or self._sequence.solver is not solver:
            self._sequence = MatrixSequence(solver)
        factors = self._sequence.factor(matrix.data, matrix.factor)
        lifted = np.zeros(matrix.pattern.num_lifted)
        rows = matrix.sizes @ np.append(units, lifted) + TINY

        def solve(right: Array) -> Array:
            if factors.factors is not None:
                return factors.solve(right, refine=False)
            level = _SHARE * np.linalg.norm(right[:size] / rows[:size]) / size**0.5
            # An error in a lifted equation reaches all rows that read its unknown.
            allowed = level * rows + TINY
            allowed[size:] *= _SHARE
            goal = Goal(lambda x: allowed + factors.rounding(x), _SHARE, in_the_mean=True)
            return factors.solve_to(right, goal)

        return solve


def _factored(matrix: LiftedMatrix) -> Solve:
    factors, is_checked = matrix.factor(), False

    def solve(right: Array) -> Array:
        # One checked solve vouches for the factors. Newton's iteration refines the others.
        nonlocal is_checked
        refine, is_checked = not is_checked, is_checked or bool(right.any())
        return factors.solve(right, refine=refine)

    return solve
