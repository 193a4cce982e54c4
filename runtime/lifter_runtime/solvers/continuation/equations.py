"""F(x, p) and its derivatives, from one `System` for all values of the parameter."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lifter_runtime.api.system import System
from lifter_runtime.errors import InnerSolveFailed, SizeChanged
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.factoring import NotConverged, SingularMatrix
from lifter_runtime.linalg.iterative.inverse import EXACT, Experience, OperatorInverse
from lifter_runtime.linalg.operator_matrix import OperatorMatrix, by_columns
from lifter_runtime.linalg.vectors import all_finite, any_true
from lifter_runtime.solvers.operators import OperatorModel
from lifter_runtime.solvers.points import EPSILON, LocalModel, Point
from lifter_runtime.solvers.problem import SystemProblem

_ITERATED = 1e-8  # the share of a residual that GMRES leaves, where F has operators
_LEFT = 0.05  # what a last step may leave of a row's change. A jump in F leaves all of it


class StepFailed(Exception):
    """Its text says why a step was refused. A shorter one may succeed."""


class NoSlope(StepFailed):
    pass


class OutsideDomain(NoSlope):
    def __init__(self, what: str, y: Array) -> None:
        super().__init__(f"{what} is not finite beyond it.")
        self.y = y


@contextmanager
def refusing_the_step() -> Iterator[None]:
    """If a linear solve fails."""
    try:
        yield
    except NotConverged as error:
        raise StepFailed(f"Newton's step can't be computed: {error}.") from None
    except np.linalg.LinAlgError:
        raise StepFailed("The Jacobian is singular beyond it.") from None
    except InnerSolveFailed as error:
        raise StepFailed(str(error)) from None


class ProblemFamily(SystemProblem):
    """The problems for all values of one parameter. It stands at the last that was evaluated."""

    def __init__(self, system: System, x: Array, name: str) -> None:
        super().__init__(system, x, None)
        self.name, self._column = name, system.parameter_columns(name)[1].start
        self._experience = Experience()

    def evaluate(self, y: Array) -> Point:
        self.model = self.model.at(**{self.name: float(y[-1])})
        point = self.at(y[:-1], Point(self.model, self.start.z, self.start.G, True))
        if point is None:
            raise OutsideDomain("F", y)
        self.model = point.system  # another one, if a branch in f has changed what is lifted
        return point

    def derivative(self, y: Array, point: Point, tilt: Array | None = None) -> BorderedJacobian:
        local = self.linearize(point, reuse=False)
        try:
            matrix = point.system.parameter_jacobian(point.z)
        except SizeChanged:  # f singles this value out, and lifts something else beside it
            raise NoSlope(f"F has no slope in {self.name} there.") from None
        slope = matrix @ (np.arange(matrix.shape[1]) == self._column).astype(float)
        if local.fault or not all_finite(slope):
            raise OutsideDomain(
                "The Jacobian" if local.fault else f"The slope of F in {self.name}", y
            )
        return BorderedJacobian(local, slope, self._experience, tilt)

    def cause(self, failure: StepFailed) -> str:
        """With the line that makes a NaN, which is too slow to find for each refused step."""
        if not isinstance(failure, OutsideDomain):
            return str(failure)
        self.model = self.model.at(**{self.name: float(failure.y[-1])})
        return f"{failure} {self.nan_cause(self.shaped(failure.y[:-1])) or ''}".strip()


class BorderedJacobian:
    """[J, ∂F/∂p] at a point. With one more row it is square, and regular at a fold too.

    That row is eliminated by J's own factors (Keller, 1977), so all of `solve`'s methods apply.
    Near a fold this loses digits, which Newton's next step regains. But GMRES on operators would
    fail there. So it works with p + tilt·x as the parameter, in which the branch has no fold.
    """

    def __init__(
        self, local: LocalModel, slope: Array, experience: Experience, tilt: Array | None
    ) -> None:
        self.local, self._slope = local, slope[: local.rows]
        self.matrix: Any = local.jacobian
        self._inverse, self._tilt = None, None
        if isinstance(local, OperatorModel):
            self.matrix, self._tilt = local.operator, tilt
            tilted = self.matrix if tilt is None else _less_rank_one(self.matrix, slope, tilt)
            self._inverse = OperatorInverse(tilted, None, experience)
        elif slope[local.rows :].any():
            self._slope = self._slope - local.jacobian.through_lifts(slope[local.rows :])

    @cached_property
    def velocity(self) -> Array:
        """A tangent: dy/dp, if there is no tilt. May raise `numpy.linalg.LinAlgError`."""
        # A zero slope would leave the factors unchecked.
        if self._inverse is None and not self._slope.any():
            self.matrix.solve(np.ones(self._slope.size))
        velocity = self._one_solution(-self._slope, True)
        velocity[-1] += 1.0
        if not all_finite(velocity):
            raise SingularMatrix
        return velocity

    def factored(self) -> BorderedJacobian:
        _ = self.velocity
        return self

    def times(self, v: Array) -> Array:
        product = self.matrix.times(v[:-1])
        product += np.multiply.outer(self._slope, v[-1])
        return product

    def solve(self, b: Array, normal: Array) -> Array:
        """The v that is orthogonal to `normal`, and for which `times(v)` is b."""
        v = self._one_solution(b, False)
        v -= np.multiply.outer(self.velocity, normal.dot(v) / normal.dot(self.velocity))
        return v

    def shows_zero(self, end: Point, y: Array, step: Array | None) -> bool:
        """Whether F at y, which is close to here, is zero in every row.

        It must be rounding, or else far less than a last step within the tolerance changed it by.
        """
        local, residuals = self.local, np.abs(end.F)
        moves = 10 * EPSILON * np.abs(y) + (0.0 if step is None else _LEFT * np.abs(step))
        allowed = local.reach_of(moves[:-1]) + moves[-1] * np.abs(self._slope)
        for rounding in (local.floor_at, local.noise_at):  # the second is slow
            if not any_true(residuals > allowed):
                return True
            allowed += rounding(end)
        return not any_true(residuals > allowed)

    def _one_solution(self, b: Array, refine: bool) -> Array:
        v = np.zeros((len(b) + 1, *b.shape[1:]))
        if self._inverse is None:
            v[:-1] = self.matrix.solve(b, refine=refine)
            return v
        solve = partial(self._inverse.solve, share=EXACT if refine else _ITERATED)
        v[:-1] = by_columns(solve, b, len(b))
        if self._tilt is not None:
            v[-1] = -self._tilt.dot(v[:-1])
        return v


def _less_rank_one(matrix: OperatorMatrix, column: Array, row: Array) -> OperatorMatrix:
    """Only for products that are not transposed."""

    def times(v: Array, transposed: bool) -> Array:
        assert not transposed
        change = np.pad(column, (0, matrix.num_lifted)) * row.dot(v[: row.size])
        return matrix.products.times(v, False) - change

    return replace(matrix, products=matrix.products._replace(times=times), is_definite=False)
