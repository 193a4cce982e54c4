"""The result of `solve`, which can say how the root moves with an argument of the function.

By the implicit function theorem, dx/dp = -J⁻¹ ∂F/∂p. Nothing is computed until it is asked for.
"""

import pickle
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.api.parameters import counting_as_x, in_arguments
from lifter_runtime.api.system import System
from lifter_runtime.diagnosis.rank import seems_singular
from lifter_runtime.errors import SizeChanged
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.memory import require_memory
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.planning.recording import record
from lifter_runtime.solvers.linear import IterativeSolver
from lifter_runtime.solvers.operators import OperatorModel
from lifter_runtime.solvers.points import LocalModel, Point
from lifter_runtime.solvers.problem import Problem, SystemProblem
from lifter_runtime.solvers.progress import Result
from lifter_runtime.solvers.roots.step import NewtonStep
from lifter_runtime.tracing.nesting import Form, Leaf, Nesting, duplicate
from lifter_runtime.tracing.trace import Call

# A result keeps copies of the arrays among the arguments, up to this size or this multiple of x's.
# Larger ones would multiply the memory of a loop that stores its results.
_SMALL, _MULTIPLE = 1 << 16, 4
_ANALYTIC = 1e-6  # how nearly the Cauchy-Riemann equations must hold


class Root(Result):
    _solved: _SolvedProblem | bytes | None = None

    def keep(self, problem: Problem, x: Array, plain: Array) -> None:
        """Outside the dictionary, so that it isn't printed."""
        if self["success"] and not self["singular"]:
            object.__setattr__(self, "_solved", _SolvedProblem.of(problem, x, plain))

    def sensitivity(self, name: str) -> Any:
        """dx/d`name`, for a numeric argument of the function, shaped `x.shape + name.shape`.

        If either is nested, so is the result: like x, and inside that like the argument.

        Raises:
            ValueError: if no root was found, or the function has changed since.
            numpy.linalg.LinAlgError: if the root is singular, or has no finite derivative.
        """
        if not self["success"]:
            raise ValueError(f"there is no root to differentiate. {self['message']}")
        if self["singular"]:
            raise np.linalg.LinAlgError(f"this root has no derivative. {self['message']}")
        solved = pickle.loads(self._solved) if isinstance(self._solved, bytes) else self._solved
        if solved is None:
            raise ValueError(
                "this result was pickled without its function, which couldn't be. Ask for the "
                "sensitivity before that, or solve again from result.x"
            )
        with np.errstate(all="ignore"):
            return solved.sensitivity(name)

    def __getstate__(self) -> bytes:
        """The function goes along if it can, and is loaded only if it is needed."""
        import cloudpickle

        with suppress(Exception):
            solved = self._solved
            return solved if isinstance(solved, bytes) else cloudpickle.dumps(solved)
        return pickle.dumps(None)

    def __setstate__(self, state: bytes) -> None:
        object.__setattr__(self, "_solved", state)


@dataclass(frozen=True)
class _SolvedProblem:
    """A problem as it was when it was solved, and its root."""

    model: Call | System
    x: Array
    plain: Array
    bounds: Any
    auto: bool

    @classmethod
    def of(cls, problem: Problem, x: Array, plain: Array) -> _SolvedProblem:
        model = problem.model
        if isinstance(model, Call):
            with suppress(Exception):  # as for a cycle. Any change to them is then found later
                held = model.args, dict(model.kwargs)
                args, kwargs = duplicate(held, max(_SMALL, _MULTIPLE * x.size))
                model = replace(model, args=args, kwargs=kwargs)
        return cls(model, problem.shaped(x).copy("K"), plain.copy(), problem.box, problem.auto)

    def sensitivity(self, name: str) -> Any:
        problem: Problem
        if isinstance(self.model, System):
            problem = SystemProblem(self.model, self.x, self.bounds)
            local = problem.linearize(problem.start)
            nesting, slopes = self._slopes_of_system(problem.start, name)
        else:
            problem = Problem(self.model, self.x, self.bounds, self.auto)
            local = problem.linearize(problem.start)
            self._require_unchanged(problem, local)
            nesting, slopes = self._slopes_of_function(self.model, name)
        if all(leaf.is_count for leaf in nesting.leaves):
            raise ValueError(f"x has no derivative in {name}, which must be a whole number")
        require_memory(3 * local.point.z.size * nesting.size)
        b = np.zeros((local.point.z.size, nesting.size))
        b[: slopes.shape[0]] = -slopes.toarray()
        if not np.isfinite(b).all():
            raise np.linalg.LinAlgError(f"the slope of F in {name} is not finite at this root")
        return _by_unknown(_solve(problem, local, b)[: self.x.size], problem.form, nesting)

    def _slopes_of_function(self, call: Call, name: str) -> tuple[Nesting, csr_array]:
        """How the argument is nested, and F's Jacobian in it."""
        other, values = in_arguments(call, self.x, (name,), "sensitivity")
        assert other.nesting is not None
        with counting_as_x((name,)):
            branch, _ = record(other, values, Mode(named=False))
        return next(other.nesting.items())[0], branch.jacobian(values)

    def _slopes_of_system(self, root: Point, name: str) -> tuple[Nesting, csr_array]:
        nesting, columns = root.system.parameter_columns(name)
        try:
            return nesting, root.system.parameter_jacobian(root.z)[:, columns]
        except SizeChanged:  # as when `if gain:` skips a sum that is lifted for any other gain
            call = root.system.as_call()
            assert call is not None
            return nesting, self._slopes_of_function(call, name)[1]

    def _require_unchanged(self, problem: Problem, local: LocalModel) -> None:
        now = problem.plain(problem.start)
        if now.size != self.plain.size or (np.abs(now - self.plain) > 2 * local.floor).any():
            raise ValueError(
                "the function no longer gives at x what it gave when it was solved: a global, an "
                "object or a large array that it reads has changed. Ask for the sensitivity before "
                "changing it, or solve again"
            )


def _solve(problem: Problem, local: LocalModel, b: Array) -> Array:
    if local.fault:
        raise np.linalg.LinAlgError(f"this root has no derivative. {problem.why_not_finite(local)}")
    if isinstance(local, OperatorModel):  # `solve` has looked for a null vector already
        return local.operator.solve(b)
    factors = NewtonStep(local, IterativeSolver(may_factor=True), None).factors
    if seems_singular(local.jacobian, factors) and (found := problem.singularity(local, True)):
        raise np.linalg.LinAlgError(f"this root has no derivative, as it is singular. {found}")
    return factors.solve(b)


def _by_unknown(matrix: Array, form: Form, argument: Nesting) -> Any:
    if not isinstance(form, Nesting):
        return _by_argument(matrix, form, argument)
    parts = []
    for leaf, span in form.spans():
        rows = matrix[span][0::2] + 1j * matrix[span][1::2] if leaf.is_complex else matrix[span]
        parts.append(_by_argument(rows, leaf.shape, argument))
    return form.holding(parts)


def _by_argument(matrix: Array, shape: tuple[int, ...], argument: Nesting) -> Any:
    parts = [_of_leaf(matrix[:, span], leaf) for leaf, span in argument.spans()]
    if (whole := argument.shape_as_array) is not None:
        return np.concatenate(parts, axis=1).reshape(shape + whole)[()]
    leaves = zip(parts, argument.leaves, strict=True)
    return argument.holding(part.reshape(shape + leaf.shape)[()] for part, leaf in leaves)


def _of_leaf(columns: Array, leaf: Leaf) -> Array:
    if not leaf.is_complex:
        return columns * np.nan if leaf.is_count else columns
    along, across = columns[:, 0::2], columns[:, 1::2]
    if (np.abs(across - 1j * along) > _ANALYTIC * np.abs(columns).max(initial=0.0)).any():
        raise ValueError(
            f"x is not an analytic function of {leaf.path}, so it has no one derivative in it. "
            "Make its real and imaginary parts separate arguments"
        )
    return along
