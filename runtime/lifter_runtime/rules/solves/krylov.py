"""The iterative solves of `scipy.sparse.linalg`, such as `cg` and `gmres`.

Only A and b are in the equations. The start, the tolerances and the preconditioner may depend on x
too, and a `System` follows them, so that it stops where a plain call would.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, linalg

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.patterns import with_values
from lifter_runtime.rules.operands import setting
from lifter_runtime.rules.scipy.arguments import rule_by_name
from lifter_runtime.rules.scipy.sparse_entries import Entries, write
from lifter_runtime.rules.solves.linear import solved
from lifter_runtime.rules.solves.matrices import Matrices
from lifter_runtime.rules.substitutes import Substitute
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import adopt, depends, real, refuse
from lifter_runtime.tracing.values.implicit import failure, unsolved

_SOLVERS = "bicg bicgstab cg cgs gcrotmk gmres lgmres minres qmr tfqmr"
_MATRICES, _ARRAYS = ("A", "M", "M1", "M2"), ("x0", "rtol", "atol")
_REMEDY = "Raise maxiter or rtol, give it a preconditioner, or use spsolve"


class _Varying(NamedTuple):
    """An argument that is made anew at each x, from the values of an array."""

    make: Callable[[Array], Any]
    operand: TracedArray


class _KrylovRoutine:
    """A routine whose operands give the arguments that `makers` names."""

    def __init__(self, solver: Any, makers: dict[str, Any], options: dict[str, Any]) -> None:
        self._solver, self._makers, self._options = solver, makers, options

    def run(self, *arrays: Array, **more: Any) -> tuple[Array, int]:
        for (name, make), array in zip(self._makers.items(), arrays[:-1], strict=True):
            more[name] = make(array)
        return self._solver(b=arrays[-1], **self._options, **more)

    def __call__(self, *arrays: Array) -> Array:
        y, info = self.run(*arrays)
        if info:
            raise failure(self._solver.__name__, _not_converged(info), _REMEDY)
        return y


def _not_converged(info: int) -> str:
    return f"it didn't converge in {info:,} iterations" if info > 0 else "it broke down"


def _iterate(solver: Any, b: Any, callback: Any = None, **options: Any) -> Any:
    name, b = solver.__name__, asarray(b)
    b = b[:, 0] if b.shape[1:] == (1,) else b
    if (matrix := _matrix(options["A"])) is None:
        refuse(f"{name} has a derivative rule for a matrix, not an operator", "Pass the matrix")
    varying = {"A": _Varying(partial(with_values, matrix.pattern), matrix.data)}
    for key in _MATRICES[1:]:
        if options.get(key) is not None and (found := _preconditioner(options[key])):
            varying[key] = found
    varying |= {
        k: _Varying(np.copy, asarray(options[k])) for k in _ARRAYS if depends(options.get(k))
    }
    fixed = setting({key: value for key, value in options.items() if key not in varying})
    if isinstance(fixed.get("x0"), np.ndarray):
        fixed["x0"] = fixed["x0"].copy()  # the user's code may write to it later
    routine = _KrylovRoutine(solver, {key: each.make for key, each in varying.items()}, fixed)
    operands = [each.operand for each in varying.values()]
    report = None if callback is None else lambda state: callback(adopt(np.copy(state)[()]))
    value, info = routine.run(*[array.__values__ for array in (*operands, b)], callback=report)
    if info:
        parts = [part for array in (matrix.data, b) for part in (array.real, array.imag)]
        return unsolved(name, _not_converged(info), value, *parts, remedy=_REMEDY), info
    if shift := fixed.get("shift"):
        matrix = Matrices.sparse(
            write(Entries(*matrix), matrix.pattern) - shift * eye_array(b.size)
        )
    return solved(name, matrix, b, routine, *operands, value=value), info


def _matrix(operator: Any) -> Matrices | None:
    """That of a matrix or of `aslinearoperator`, and None for any other operator."""
    target = real(operator)
    if type(target).__name__ == "MatrixLinearOperator":
        return Matrices.sparse(adopt(target.A))
    return None if hasattr(target, "matvec") else Matrices.sparse(operator)


def _preconditioner(operator: Any) -> _Varying | None:
    """None for an operator that is used as it is."""
    if (matrix := _matrix(operator)) is not None:
        return _Varying(partial(with_values, matrix.pattern), matrix.data)
    target = real(operator)
    matvec = getattr(target, "_CustomLinearOperator__matvec_impl", None)
    return getattr(matvec and matvec(np.zeros(target.shape[1])), "made_by", None)


class _SignedZeros(np.ndarray):
    """Incomplete factors times zeros, which tells that an operator applies just those factors."""

    made_by: _Varying | None = None


class _IncompleteFactors(Substitute):
    """Which entries they drop jumps with x, so they can only precondition."""

    remedy = "Use it only as a solver's M, in LinearOperator(A.shape, ilu.solve)"

    def __init__(self, A: Any, **options: Any) -> None:
        pattern, data = Matrices.sparse(A)
        self._recipe, self._data = (pattern, setting(options)), data.copy()
        super().__init__(partial(_incomplete, *self._recipe, self._data.__values__))
        self.shape = pattern.shape

    def solve(self, rhs: Any) -> Array:
        # `LinearOperator` tries its function on zeros, for which the factors don't matter.
        if type(rhs) is not np.ndarray or rhs.any():
            self.__refuse__(".solve")
        zeros = np.zeros(rhs.shape, np.result_type(self._data.dtype, 1.0)).view(_SignedZeros)
        zeros.made_by = _Varying(partial(_incomplete_inverse, *self._recipe), self._data)
        return zeros


def _incomplete(pattern: csr_array, options: dict[str, Any], data: Array) -> Any:
    return linalg.spilu(with_values(pattern, data).tocsc(), **options)


def _incomplete_inverse(pattern: csr_array, options: dict[str, Any], data: Array) -> Any:
    return linalg.LinearOperator(pattern.shape, _incomplete(pattern, options, data).solve)


rule_by_name(linalg.spilu)(_IncompleteFactors)
for _solver in (getattr(linalg, name) for name in _SOLVERS.split()):
    rule_by_name(_solver)(partial(_iterate, _solver))
