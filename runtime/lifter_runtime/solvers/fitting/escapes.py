"""Ways on from a point where the Gauss-Newton model sees none: a saddle, a maximum or a plateau.

Differences of gradients only suggest directions here. A move is made if the cost really falls.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.solvers.marquardt import Squares
from lifter_runtime.solvers.points import Point, norm
from lifter_runtime.solvers.problem import Problem

_MOST_DIRECTIONS = 12
_DAMPING, _ROUGHLY = 1e-10, 0.1  # the latter is the error allowed in a direction
_DIFFERENCE = 1e-6  # in the units of a Levenberg-Marquardt step
_CONCAVE = -1e-9  # beside JᵀJ, whose diagonal is at most one in those units
_FADED = 1e-3  # over √n: a direction of negative curvature would have grown instead
_LENGTHS = [0.25**k for k in range(8)]


def downhill(problem: Problem, squares: Squares, units: Array) -> Point | None:
    """A lower point along a direction in which the cost curves down."""
    try:
        direction = _concave_direction(problem, squares, units)
    except SingularMatrix:
        return None
    if direction is None:
        return None
    x, move = squares.local.point.x, squares.size * units * direction
    return _first_lower(problem, squares, (x + s * t * move for t in _LENGTHS for s in (1, -1)))


def off_plateau(problem: Problem, squares: Squares, idle: Array, sizes: Array) -> Point | None:
    """A lower point, far away in the unknowns that the cost doesn't feel here."""
    x, start = squares.local.point.x, problem.start.x

    def candidates() -> Iterator[Array]:
        for share in (0.5, 0.9, 0.99, 1.0):
            yield x + share * (start - x)
        for factor in (0.5, 2.0, 0.1, 10.0, 1e-2, 1e-3, 1e-4):
            yield factor * x
        random = np.random.default_rng(0)
        for length in (1.0, 1.0, 0.1):
            move = length * sizes * random.uniform(0.5, 1, x.size) * random.choice([-1, 1], x.size)
            yield from (x + move, x - move)

    return _first_lower(problem, squares, (np.where(idle, far, x) for far in candidates()))


def _first_lower(problem: Problem, squares: Squares, candidates: Iterable[Array]) -> Point | None:
    local = squares.local
    rounding = 1e-13 + 4 * np.abs(squares.r) @ squares.weighted(local.floor) / squares.size
    points = (problem.at(x, local.point) for x in candidates)
    return next((point for point in points if point and squares.fall(point) > rounding), None)


def _concave_direction(problem: Problem, squares: Squares, units: Array) -> Array | None:
    """The Hessian is JᵀJ + S. It can curve down only where (JᵀJ)⁻¹ S magnifies.

    So it is minimised over the Krylov space of that matrix, by the Rayleigh-Ritz method.
    """
    solver, free = squares.solver, units > 0
    inverse = solver.damped(units, _DAMPING, _ROUGHLY).inverse
    v = np.random.default_rng(0).normal(size=units.size) * free
    basis, images, growth = np.empty((0, v.size)), [], 1.0
    for _ in range(min(np.count_nonzero(free), _MOST_DIRECTIONS)):
        for _ in range(2):  # once is not enough in floating point
            v = v - (basis @ v) @ basis
        if not (length := norm(v)) > 0:
            break
        v = v / length
        if (bent := _bending(problem, squares, units * v)) is None:
            break
        basis = np.vstack([basis, v])
        images.append(units * (bent + solver.transposed_times(solver.times(units * v))))
        values, vectors = np.linalg.eigh(basis @ np.transpose(images))
        if values[0] < _CONCAVE:
            return vectors[:, 0] @ basis
        v = np.divide(inverse(bent), units, out=np.zeros(v.size), where=free)
        if (growth := growth * norm(v)) < _FADED / v.size**0.5:
            break
    return None


def _bending(problem: Problem, squares: Squares, step: Array) -> Array | None:
    """S times the step: what the curvature of F and of the loss adds to JᵀJ."""
    local = squares.local
    for share in (_DIFFERENCE, -_DIFFERENCE):
        if point := problem.at(local.point.x + share * squares.size * step, local.point):
            change = squares.gradient_by(problem.linearize(point, reuse=False))
            bent = (change - squares.gradient) / share
            if squares.unmodelled is not None:
                moves = local.jacobian.times(step)
                bent += local.jacobian.transposed_times(squares.unmodelled * moves)
            return bent if np.isfinite(bent).all() else None
    return None
