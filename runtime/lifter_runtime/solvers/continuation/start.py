"""The first point of a branch, by the same search as `solve` makes."""

from contextlib import suppress

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.continuation.corrector import Station
from lifter_runtime.solvers.continuation.equations import (
    ProblemFamily,
    StepFailed,
    refusing_the_step,
)
from lifter_runtime.solvers.continuation.metric import Metric
from lifter_runtime.solvers.continuation.stepping import BranchEnds
from lifter_runtime.solvers.linear import IterativeSolver
from lifter_runtime.solvers.operators import is_applied
from lifter_runtime.solvers.problem import SystemProblem
from lifter_runtime.solvers.progress import DEFAULT_TOLERANCE, Progress, Status
from lifter_runtime.solvers.roots.matrix_free import MatrixFreeSolver
from lifter_runtime.solvers.roots.search import Conclusion, RootSearch

_MOST_STEPS = 200
_ASIDE = 1e-6  # of the span: how far from a singular start the branch is picked up
_NEARBY = 0.03  # of x's size: more than the cube root of that, which is how far x may have moved


def first_point(
    family: ProblemFamily, value: float, span: tuple[float, float]
) -> tuple[Array | None, Station, Metric]:
    """The root at this value if it has no tangent, the first point that has one, and its metric."""
    guess, width = family.start.x, abs(span[1] - span[0])
    y, found = _search(family, guess, value)
    if found.outcome.status is not Status.CONVERGED:
        raise BranchEnds(
            f"No root was found near x0 at {family.name} = {value:g}. {found.outcome.message}"
        )
    sign, before = np.sign(span[1] - span[0]), None
    station = None if found.singularity else _station(family, y, sign)
    if station is None:
        before, aside = y, value + sign * _ASIDE * (width if width < np.inf else abs(value) or 1.0)
        # At a fold or a pitchfork, x itself may be where Newton's method has no slope to follow.
        offset = _NEARBY * (np.abs(y[:-1]).max() or 1.0) * np.linspace(1, 2, guess.size)
        for x in (y[:-1], y[:-1] + offset):
            with suppress(ValueError):  # F isn't finite there
                other, outcome = _search(family, x, aside)
                if outcome.outcome.status is Status.CONVERGED and not outcome.singularity:
                    station = _station(family, other, sign)
                    break
    if station is None:
        cause = found.singularity or "A slope of F is not finite there."
        raise BranchEnds(
            f"The root at {family.name} = {value:g} is not on one smooth branch that leads into "
            f"the span. {cause}"
        )
    return before, station, Metric(station.y, guess, station.derivative.local, width)


def _search(family: ProblemFamily, x: Array, value: float) -> tuple[Array, Conclusion]:
    problem = SystemProblem(family.model.at(**{family.name: value}), family.shaped(x), None)
    linear = MatrixFreeSolver() if is_applied(problem.start.system) else IterativeSolver(True)
    linear.begin(problem.start)
    progress = Progress(problem.start, _MOST_STEPS, None, False)
    found = RootSearch(problem, progress, linear, DEFAULT_TOLERANCE, False).run()
    return np.append(progress.point.x, value), found


def _station(family: ProblemFamily, y: Array, sign: float) -> Station | None:
    with suppress(StepFailed), refusing_the_step():
        derivative = family.derivative(y, family.evaluate(y))
        return Station(y, sign * derivative.velocity, derivative)
    return None
