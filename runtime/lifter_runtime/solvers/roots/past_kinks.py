"""Full Newton steps, for a piecewise function on which damped ones crawl.

Damping stops at the first kink past which F grows. But on a complementarity condition such as
min(a, b) = 0, full steps converge though F grows on the way: they are then the active-set method of
Hintermüller, Ito and Kunisch (2002), "The primal-dual active set strategy as a semismooth Newton
method". They are only a trial, which counts if it ends beside a root.
"""

import numpy as np

from lifter_runtime.graph.kinks import chooses
from lifter_runtime.solvers.linear import LinearSolver
from lifter_runtime.solvers.points import Point, norm
from lifter_runtime.solvers.problem import Problem
from lifter_runtime.solvers.roots.step import NewtonStep, Trail

_SETTLED = 1e-6  # a relative step
_PATIENCE = 8  # steps in a row that are no shorter than an earlier one


def is_piecewise(point: Point) -> bool:
    branch = point.system.branch_at(point.z)
    return branch.is_guarded or any(chooses(node.kind) for node in branch.plan.residual.varying)


def past_kinks(
    problem: Problem, linear: LinearSolver, first: NewtonStep, most: int
) -> Point | None:
    """Where at most this many full steps settle, if they do."""
    step, shortest, waited = first, np.inf, 0
    for _ in range(most):
        here = step.local.point
        point = problem.at(here.x + step.dx, here)
        if point is None or not point.norm or step.size <= _SETTLED:
            return point
        if (local := problem.linearize(point, reuse=False)).fault:
            return None
        try:
            step = NewtonStep(local, linear, Trail(step.dx, (step.rows, step.columns)))
        except np.linalg.LinAlgError:
            return None
        length = norm(first.relative(step.dx))
        shortest, waited = (length, 0) if length < shortest else (shortest, waited + 1)
        if waited > _PATIENCE:
            return None
    return None
