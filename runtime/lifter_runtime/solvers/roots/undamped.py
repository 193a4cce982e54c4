"""A short cut for a small system that Newton's method solves without any safeguard.

On a few unknowns, weighing each step costs many times what the step does. So full steps are taken
first, and all are judged at once afterwards, by conditions under which the Newton loop would have
taken the same steps and accepted the same root. At any doubt, that loop starts from the beginning.
"""

import numpy as np
from scipy.linalg.lapack import dgesv, dgetrs

from lifter_runtime.diagnosis.rank import SUSPECT_CANCELLATION, random_signs
from lifter_runtime.graph.index import Array
from lifter_runtime.kernels.program import Program
from lifter_runtime.linalg.vectors import all_true, highest
from lifter_runtime.planning.branch import Branch
from lifter_runtime.solvers.points import ROUNDING, TINY, Point
from lifter_runtime.solvers.roots.line_search import FULL_STEP_LEAVES
from lifter_runtime.solvers.roots.stopping import LEFT, NEAR

_MOST_STEPS = 12
_MARGIN = 1e-2  # by which a Jacobian must pass the screen for singular ones
_QUADRATIC = 0.1  # the ratio of the last two steps; at a multiple root it is 1/2 or more


def undamped_root(start: Point, tol: float, maxiter: int) -> tuple[Point, int, Array] | None:
    """The root, the number of steps to it, and how large rounding can make each row there."""
    branch = start.system.branch_at(start.z)
    program = branch.plan.tableau
    if program is None or not start.norm:
        return None
    steps = _Steps(branch, program, start)
    while steps.count < min(maxiter, _MOST_STEPS) and steps.take():
        if steps.seems_within(tol) and steps.is_within(tol):
            floor = steps.floor_if_root()
            if floor is None:
                return None
            z, G = steps.points[steps.count].copy(), steps.tableaus[steps.count, -1].copy()
            count = steps.count - (steps.length == 0)  # a step from an exact root isn't one
            return Point(start.system, z, G, True), count, floor[: start.F.size]
    return None


class _Steps:
    """The points so far. The tableau at each has the Jacobian's columns, and then G."""

    def __init__(self, branch: Branch, program: Program, start: Point) -> None:
        self._branch, self._program, size = branch, program, start.z.size
        self._unknowns, self._is_plain = start.x.size, start.x.size == size
        self.points = np.empty((_MOST_STEPS + 1, size))
        self.tableaus = np.empty((_MOST_STEPS + 1, size + 1, size))
        self.count, self._fired = 0, list[bool]()
        self.length = self._before = np.inf
        self.points[0] = start.z
        self._evaluate()

    def _evaluate(self) -> None:
        self._z, self._tableau = self.points[self.count], self.tableaus[self.count]
        self._branch.run(self._program, self._z, None, self._tableau.ravel(), self._fired)
        if not self._is_plain:
            self._tableau[-1, self._unknowns :] = 0.0

    def take(self) -> bool:
        """One more step, unless it would be longer than the last, or leave the smooth path."""
        branch, tableau = self._branch, self._tableau
        self._lu, self._pivots, back, is_singular = dgesv(tableau[:-1].T, tableau[-1])
        self._before, self.length = self.length, float(back.dot(back))
        if is_singular or self._fired or not self.length < self._before:
            return False
        self.count += 1
        z = named = np.subtract(self._z, back, self.points[self.count])
        if not self._is_plain:
            named = branch.named(z[: self._unknowns])
            z[:] = branch.with_automatic(named)
        if branch.is_guarded and not branch.holds(named):
            return False
        self._evaluate()
        return True

    def seems_within(self, tol: float) -> bool:
        return self.length <= tol * tol * self._z.dot(self._z)

    def is_within(self, tol: float) -> bool:
        """Whether the last step is, for each unknown, with the weights of `LocalModel.weights`."""
        points, tableaus = self.points[: self.count + 1], np.abs(self.tableaus[: self.count + 1])
        self._slopes, self._residuals = tableaus[:, :-1], tableaus[:, -1]
        self._sizes = sizes = np.abs(points)
        terms = np.vecmat(np.maximum(sizes[:-1], sizes[1:]), self._slopes[:-1])
        self._rows = 1.0 / (terms + self._residuals[:-1] + TINY)
        self._columns = np.minimum(self._slopes[-2] @ self._rows[-1], 1.0 / sizes[-1])
        self._distances = np.abs(points[:-1] - points[-1])
        relative = (self._distances * self._columns)[:, : self._unknowns]
        self._relative = np.maximum.reduce(relative, 1).tolist()
        return self._relative[-1] <= tol

    def floor_if_root(self) -> Array | None:
        """After `is_within`: the rows' rounding, if each step was good and the end is a root."""
        rows, residuals = self._rows, self._residuals
        slopes, relative = self._slopes[-1], self._relative
        if self._fired or self.count < 2 or not relative[-1] <= _QUADRATIC * relative[-2]:
            return None
        floor = self._sizes[-1] @ slopes * ROUNDING + TINY
        excess = np.maximum(residuals - floor, 0.0)
        before, after = rows * residuals[:-1], rows * excess[1:]
        if not all_true(np.vecdot(after, after) <= FULL_STEP_LEAVES**2 * np.vecdot(before, before)):
            return None
        # The tests of `RootTest`: each row is far less than small steps changed its terms by.
        near = next((k for k, size in enumerate(relative) if size <= NEAR), -1)
        left = self._distances @ slopes * LEFT
        if not all_true(residuals[-1] <= np.minimum(left[-1] + floor, left[near] + TINY)):
            return None
        response = dgetrs(self._lu, self._pivots, random_signs(floor.size) / rows[-1])[0]
        cancellation = highest(np.abs(response) @ slopes * rows[-1])
        return floor if cancellation <= _MARGIN * SUSPECT_CANCELLATION else None
