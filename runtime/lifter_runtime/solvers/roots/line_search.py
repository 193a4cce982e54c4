"""Damping of a Newton step, in a way that ignores the units of rows and unknowns."""

import numpy as np

from lifter_runtime.solvers.points import Point, largest, norm
from lifter_runtime.solvers.problem import Problem
from lifter_runtime.solvers.roots.step import NewtonStep

_SHARES = [0.5**halvings for halvings in range(11)]
FULL_STEP_LEAVES = 0.75  # of the residual, at most
CRAWL = 0.1  # a share of the step
_OUTGROWN = 10  # a row that becomes this many times its terms had no size
_APPROACH = 0.99  # of the way to a bound


def damp(problem: Problem, step: NewtonStep, lifted: bool) -> tuple[Point, float] | None:
    """Halve the step until it makes progress. Gives the point, and the share of the step taken.

    With `lifted`, the lifted values take the step too, and aren't recomputed.
    """
    here, plausible = step.local.point, None
    for share in _SHARES:
        if plausible and share < CRAWL:
            return plausible
        z = here.z + share * step.dz
        x = z[: here.x.size]
        if problem.box:
            x[:] = problem.box.approach(here.x, x, _APPROACH)
        trial = problem.at_lifted(z, here) if lifted else problem.at(x, here)
        needed = 1 - share * (1 - FULL_STEP_LEAVES)
        if trial and (
            (not lifted and _residual_falls(step, trial, needed))
            or _step_shortens(step, trial, needed)
        ):
            return trial, share
        if trial and not plausible and _falls_as_written(step, trial, needed):
            plausible = trial, share
    return plausible


def _falls_as_written(step: NewtonStep, trial: Point, needed: float) -> bool:
    """The last word where unknowns are next to nothing, as at a start of zeros or in a tail.

    Their rows have no size to go by, so any coupling that the Jacobian can't see yet seems a
    disaster. Only the user's own units can tell that it is small.
    """
    here = step.local.point
    falls = trial.consistent and trial.norm <= needed * here.norm
    return falls and largest(step.rows[: trial.F.size] * trial.F) > _OUTGROWN


def _residual_falls(step: NewtonStep, trial: Point, needed: float) -> bool:
    """Each row counts by its share of its own terms, and only beyond its rounding error."""
    local = step.local
    weights = step.rows[: local.rows]
    if norm(weights * trial.F) <= needed / 2 * norm(weights * local.point.F):
        return True
    before, after = (norm(weights * local.excess(point)) for point in (local.point, trial))
    return after <= needed * before and (before > 0 or step.is_shrinking)


def _step_shortens(step: NewtonStep, trial: Point, needed: float) -> bool:
    """The natural monotonicity test of Deuflhard (2004), "Newton Methods for Nonlinear Problems".

    A good step can raise a residual by any factor. But the next step, by the same Jacobian, should
    be shorter.
    """
    try:
        following = step.from_another(trial)
    except np.linalg.LinAlgError:
        return False
    part = slice(step.dx.size if trial.consistent else None)
    return norm(step.relative(following[part])) <= needed * norm(step.relative(step.dz[part]))
