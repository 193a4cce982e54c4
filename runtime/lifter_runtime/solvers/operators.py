"""The local model of a function with operators, whose Jacobian is applied and never stored."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from lifter_runtime import costs
from lifter_runtime.api.system import System
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.iterative.factors import Log
from lifter_runtime.linalg.iterative.inverse import EXACT, OperatorInverse
from lifter_runtime.linalg.operator_matrix import OperatorMatrix, by_columns
from lifter_runtime.linalg.operator_sizes import OperatorSizes
from lifter_runtime.solvers.points import LocalModel, Point

_ROUGH = 3e-2  # enough to tell whether a second step would be shorter than the first


def is_applied(system: System) -> bool:
    """Whether a solver works with its Jacobian by products alone."""
    return suits_products(system) and system.shape[1] == system.num_inputs


def suits_products(system: System) -> bool:
    """The same, once it has been frozen without its lifted names, which products don't need."""
    return system.has_operators and system.num_inputs > costs.FORMED_UNKNOWNS


class InexactInverse(NamedTuple):
    """A `Factorization` that leaves this share of the weighted residual."""

    inverse: OperatorInverse
    share: float
    weights: Any = 1.0
    log: Log | None = None

    def solve(self, b: Array, *, refine: bool = True) -> Array:
        share = self.share if refine else max(self.share, _ROUGH)
        experience, before = self.inverse.experience, self.inverse.experience.steps
        x = by_columns(lambda column: self.inverse.solve(column, share, self.weights), b, len(b))
        if self.log is not None:
            self.log.append((experience.method, experience.steps - before))
        return x


class _NoLifts:
    num_lifted = 0


@dataclass
class AppliedJacobian:
    """What the solvers ask of a `LiftedMatrix` that has no lifted unknowns."""

    matrix: OperatorMatrix
    x: Array
    last_sizes: OperatorSizes | None = None
    pattern, is_explicit = _NoLifts(), True

    def __getattr__(self, name: str) -> Any:
        return getattr(self.matrix, name)

    @cached_property
    def sizes(self) -> OperatorSizes:
        self.last_sizes = OperatorSizes(self.matrix, self.x, self.last_sizes)
        return self.last_sizes

    def row_terms(self, sizes: Array) -> Array:
        return self.sizes @ sizes

    def column_terms(self, weights: Array) -> Array:
        return weights @ self.sizes

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # its products are closures, and a result must be picklable

    def scaled(self, rows: Array) -> AppliedJacobian:
        return AppliedJacobian(self.matrix.scaled(rows), self.x)

    def factor(self) -> InexactInverse:
        return InexactInverse(OperatorInverse(self.matrix), EXACT)

    def with_response(self, v: Array, *args: Any, **kwargs: Any) -> Array:
        return v

    with_multipliers = least_moves = with_response


class OperatorModel(LocalModel):
    jacobian: Any

    def __init__(self, point: Point, last: OperatorModel | None) -> None:
        self.point, self.operator = point, point.system.operator(point.z)
        self.rows, self.columns = self.operator.shape
        self.jacobian = AppliedJacobian(
            self.operator, point.x, last.jacobian.last_sizes if last else None
        )
        self.fault = None if self.operator.is_finite else "The Jacobian is not finite."
