"""Line searches along a Newton step. Each gives the point found and the share of the step taken."""

import numpy as np

from lifter_runtime.linalg.factoring import Factorization
from lifter_runtime.solvers.points import LocalModel, Point, Problem, norm

_SHARES = [0.5**halvings for halvings in range(11)]
_SUFFICIENT = 1e-4


def backtrack(
    problem: Problem, local: LocalModel, step: np.ndarray, converging: bool
) -> tuple[Point, float] | None:
    """Halve the step in x until |F| falls by enough (Armijo, 1966).

    Near a root, rounding can hide the fall: then what exceeds the rounding error must fall, or
    while the steps are `converging`, stay zero.
    """
    here = local.point
    for share in _SHARES:
        trial = problem.at(here.x + share * step[: local.columns], here)
        if trial is None:
            continue
        needed = 1 - _SUFFICIENT * share
        if trial.norm <= needed * here.norm:
            return trial, share
        excess = local.excess(trial)
        if excess < needed * local.excess(here) or (converging and not excess):
            return trial, share
    return None


def backtrack_lifted(
    problem: Problem, here: Point, step: np.ndarray, factors: Factorization
) -> tuple[Point, float] | None:
    """Halve the step in x and u until the next step, by the same Jacobian, is shorter.

    That is the natural monotonicity test of Deuflhard (2004), "Newton Methods for Nonlinear
    Problems". |G| is no guide, since a good step can raise the residual of a lifted sum by any
    factor.
    """
    scales = np.maximum(np.maximum(np.abs(here.z), np.abs(here.z + step)), 1.0)
    length = norm(step / scales)
    for share in _SHARES:
        trial = problem.at_lifted(here.z + share * step, here)
        if trial is None:
            continue
        try:
            following = factors.solve(trial.G)
        except np.linalg.LinAlgError:
            continue
        if norm(following / scales) <= (1 - share / 4) * length:
            return trial, share
    return None
