"""Whether the cost's gradient has vanished, with each unknown held to its own terms."""

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.linalg.squares.choice import SquaresMethods
from lifter_runtime.linalg.squares.solver import SquaresSolver
from lifter_runtime.solvers.marquardt import Squares
from lifter_runtime.solvers.points import EPSILON, Point, norm, reciprocal
from lifter_runtime.solvers.problem import Problem

_CANCELLED = 1e-5  # the share of its terms' sizes that may be left of a gradient's entry
_FAINT = 1e-3  # the share of |F| below which a column may be on its way through zero
_NEARBY = 1e-6
# With this many unknowns, singular values are resolved only as far as the normal equations can.
_MANY, _ROUGHLY = 100, 1e-2
_HEAVY = 1e5  # a row with this many times the others' terms holds as if it were a constraint
_SOME_DAMPING, _WORTH_HAVING = 1e-2, 1e-6  # the latter as a share of the cost
_GROWN, _COLLINEAR = 1e4, 1e11


def sloping(problem: Problem, squares: Squares, sizes: Array, tol: float) -> Array:
    """A mask of the unknowns that could still go downhill. `sizes` are theirs."""
    local, gradient = squares.local, squares.gradient
    here, slack = local.point, max(tol, _CANCELLED) * np.abs(squares.r)
    if not (found := np.abs(gradient) > _terms(squares, slack)).any():
        return found
    slack += squares.weighted(local.floor + local.reach_of(tol * np.abs(here.x))) / squares.size
    found = np.abs(gradient) > _terms(squares, slack)
    if problem.box:
        found &= ~problem.box.holds(here.x, gradient)
    if found.any():
        slack += squares.weighted(local.noise_at(here)) / squares.size
        found &= np.abs(gradient) > _terms(squares, slack)
        # An integrator's error jumps as its steps change, and hides a smaller fall of the cost.
        hidden = np.abs(squares.r) @ squares.weighted(
            here.system.hidden_error(here.z)[: local.rows]
        )
        found &= np.square(gradient) > 2 * hidden / squares.size * np.square(squares.column_norms)
    # At the minimum of x² + 1 no terms cancel: the column itself passes through zero.
    faint = found & (squares.column_norms * sizes <= _FAINT * squares.size)
    if faint.any() and (
        point := problem.beside(here, -_NEARBY * sizes * np.sign(gradient) * faint)
    ):
        beyond = squares.gradient_by(problem.linearize(point, reuse=False))
        found &= ~(faint & (np.sign(beyond) == -np.sign(gradient)))
    return found


def _terms(squares: Squares, rows: Array) -> Array:
    """|J|ᵀ rows, with the lifted values' share taken one link at a time."""
    local, rows = squares.local, squares.weighted(rows)
    if not local.jacobian.pattern.num_lifted:
        return local.jacobian.column_terms(rows)
    lifted = np.abs(local.jacobian.with_multipliers(rows)[local.rows :])
    direct = (np.concatenate([rows, 0 * lifted]) @ local.sizes)[local.columns :]
    direct = local.jacobian.least_moves(direct, transposed=True)
    return (np.concatenate([rows, np.maximum(lifted, direct)]) @ local.sizes)[: local.columns]


def is_drowned(problem: Problem, squares: Squares, sizes: Array) -> bool:
    """Whether rows that act as constraints are so heavy that their rounding hides a way down.

    It would show if they were lighter, while still much heavier than the rest.
    """
    local = squares.local
    if not squares.column_norms @ sizes > _HEAVY * squares.size:
        return False
    reach, excess = squares.weighted(local.reach_of(sizes)), local.excess(local.point)
    most = _HEAVY * reach[excess > 0].max(initial=0.0)
    if not most or not (heavy := reach > most).any():
        return False
    solver = SquaresMethods()(squares.jacobian.scaled(most / np.maximum(reach, most)))
    units, x = sizes / squares.size, local.point.x
    if problem.box:
        units *= ~(problem.box.holds(x, sizes) | problem.box.holds(x, -sizes))
    try:
        step = solver.damped(units, _SOME_DAMPING, _ROUGHLY).step(squares.r * ~heavy)
    except SingularMatrix:
        return False
    return norm(solver.times(step)) ** 2 > _WORTH_HAVING


def running_away(problem: Problem, squares: Squares, start: Point) -> Array:
    """A mask of the unknowns that have gone so far along a valley that only their ratios count."""
    grown = (np.abs(squares.local.point.x) > _GROWN * np.abs(start.x)) & (start.x != 0)
    if not grown.any() or (now := _collinearity(squares.solver, grown)) < _COLLINEAR:
        return np.zeros_like(grown)
    # Unknowns that were redundant all along are no sign of it.
    first = SquaresMethods()(problem.linearize(start, False).jacobian)
    return grown & (now > _GROWN * _collinearity(first, grown))


def _collinearity(solver: SquaresSolver, which: Array) -> float:
    """About 1 / σ², for J's least singular value in these unknowns, with columns of length one."""
    norms = solver.column_norms()
    units, probe = reciprocal(norms), which * np.random.default_rng(0).uniform(1, 2, which.size)
    try:
        inverse = solver.damped(
            units, EPSILON**2 if which.size < _MANY else EPSILON, _ROUGHLY
        ).inverse
        return norm(norms * inverse(norms * probe)) / norm(probe)
    except SingularMatrix:
        return np.inf
