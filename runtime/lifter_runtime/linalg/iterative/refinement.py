"""Iterative refinement by GMRES, until every row's residual is small in that row's own terms.

GMRES minimises a norm, in which small rows don't count. So each pass leaves out the rows that are
done, and the next smaller ones take their turn.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lifter_runtime.linalg.direct.bordered import BackwardError
from lifter_runtime.linalg.direct.lapack import Solve
from lifter_runtime.linalg.factoring import NotConverged
from lifter_runtime.linalg.iterative.krylov import Map, gmres

# What one pass is asked for. Rounding stops it at about ε times the condition number.
_TIGHTEST, _LOOSEST = 1e-8, 0.1
_MARGIN = 0.3  # aiming this far below the goal usually saves another pass
_DONE = 0.2  # of what is allowed


class Goal(NamedTuple):
    """When a solution is good enough."""

    allowed: Map  # the residual that each row may have, given the solution
    reduction: float = 0.0  # a guess at the share of the residual that this leaves
    in_the_mean: bool = False  # whether it is enough for the root mean square over the rows


@dataclass
class Effort:
    count: int = 0  # of iterations
    digits: float = 0.0  # that they gained


@dataclass
class Attempt:
    """A preconditioner, and how much it may be used before another method would be quicker."""

    name: str
    precondition: Solve
    per_digit: float  # iterations for each digit that a pass gains
    spare: float  # and so many more
    budget: float  # iterations in all
    effort: Effort = field(default_factory=Effort)


class OverBudget(NotConverged):
    """The iteration works, but has cost as much as factors would."""


class SizedRows:
    """Those of a matrix, or of its transpose, with the size of each."""

    def __init__(self, check: BackwardError, transposed: bool) -> None:
        self.check, self.transposed = check, transposed
        matrix = check.matrix
        units, diagonal = self.check.sizes @ np.ones(matrix.shape[0]), matrix.diagonal()
        self.units = np.where(units > 0, units, 1.0)
        # A row with only its diagonal, as for a fixed boundary value, needs no iteration.
        lone = np.flatnonzero(self.units == np.abs(diagonal))
        self.lone = lone[(matrix[lone] != 0).sum(axis=1) == 1] if lone.size else lone
        self.pivots = diagonal[self.lone]


def refined(rows: SizedRows, b: np.ndarray, goal: Goal, method: Attempt) -> np.ndarray:
    """A solution that meets the goal, or `NotConverged`."""
    matrix, units = rows.check.matrix, rows.units

    def product(v: np.ndarray) -> np.ndarray:
        result = matrix @ v
        result /= units
        return result

    def precondition(v: np.ndarray) -> np.ndarray:
        return method.precondition((v * units)[:, None], rows.transposed)[:, 0]

    x, left, reduction = np.zeros(b.size), b / units, goal.reduction
    least_error = least_left = math.inf
    while True:
        if method.effort.count > method.budget:
            raise OverBudget(f"GMRES took {method.effort.count} iterations")
        tolerance = min(max(_MARGIN * reduction, _TIGHTEST), _LOOSEST)
        digits = -math.log10(tolerance)
        limit = math.ceil(method.spare + method.per_digit * digits)
        change, count = gmres(product, precondition, left, tolerance, limit)
        method.effort.count += count
        method.effort.digits += digits
        x += change
        x[rows.lone] = b[rows.lone] / rows.pivots
        left = b - matrix @ x
        shares = np.abs(left)
        shares /= goal.allowed(x)
        error = np.linalg.norm(shares) / b.size**0.5 if goal.in_the_mean else shares.max()
        if error <= 1:
            return x
        left /= units
        left[shares < _DONE] = 0.0
        largest = np.abs(left).max()
        if not (error < least_error / 2 or largest < least_left / 2):
            raise NotConverged("GMRES can't make every row's residual small")
        least_error, least_left = min(error, least_error), min(largest, least_left)
        reduction = 1 / error
