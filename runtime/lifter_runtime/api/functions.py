"""Derivatives as functions with the signature of the user's own.

Each call traces the function again, which is what keeps it right whatever has changed. Equal
structures share a plan, so that only the numbers are new.
"""

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.api.arguments import Unknown
from lifter_runtime.graph.index import Array
from lifter_runtime.lifts import Wrt
from lifter_runtime.linalg.memory import require_memory
from lifter_runtime.linalg.patterns import with_values
from lifter_runtime.planning.branch import Branch
from lifter_runtime.planning.cutting import Mode
from lifter_runtime.planning.recording import record
from lifter_runtime.signatures import signature
from lifter_runtime.tracing.nesting import Form, laid_out

LIFTED = Mode(named=True)


def jacobian(
    f: Callable[..., Any],
    wrt: Wrt = None,
    dense: bool = False,
    *,
    method: str | None = None,
) -> Callable[..., Any]:
    """A function with the signature of `f` that returns its m x n Jacobian, as a `csr_array`.

    `dense=True` gives a NumPy array, for solvers that refuse sparse ones. `method` is the route,
    "colors" or "blocks"; by default it is the cheaper one.
    """
    return Derivative(f, wrt, "jacobian", dense, method)


def gradient(f: Callable[..., Any], wrt: Wrt = None) -> Callable[..., Any]:
    """A function with the signature of a scalar `f` that returns its gradient, shaped like x."""
    return Derivative(f, wrt, "gradient")


def hessian(f: Callable[..., Any], wrt: Wrt = None, dense: bool = False) -> Callable[..., Any]:
    """A function with the signature of a scalar `f` that returns its full symmetric Hessian."""
    return Derivative(f, wrt, "hessian", dense)


def lifted_jacobian(
    f: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> csr_array:
    """The Jacobian of the lifted system at (x, u(x)), for one call of a lifted function."""
    _, branch, z = _at_call(Unknown(f, None), args, kwargs, LIFTED)
    return branch.jacobian(z)


def _at_call(
    unknown: Unknown, args: tuple[Any, ...], kwargs: Mapping[str, Any], mode: Mode
) -> tuple[Form, Branch, Array]:
    call, x = unknown.split(args, kwargs)
    branch, recorded = record(call, x, mode)
    return call.input_form(x.shape), branch, recorded.point


class Derivative:
    """A function with the signature of `f`. It can be pickled if `f` can."""

    calls_back = True  # inside a trace its rule must see every call, as `f` may hold x

    def __init__(
        self,
        f: Callable[..., Any],
        wrt: Wrt,
        kind: str,
        dense: bool = False,
        method: str | None = None,
    ) -> None:
        self.request, self.unknown = (f, wrt, kind, dense, method), Unknown(f, wrt)
        mode = Mode(named=False, method=method, operators=kind == "gradient")
        self._evaluate, self._mode = partial(_KINDS[kind], dense), mode
        self.__name__ = self.__qualname__ = f"{kind} of {getattr(f, '__name__', 'f')}"
        with contextlib.suppress(ValueError):
            self.__signature__ = signature(f)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._evaluate(*_at_call(self.unknown, args, kwargs, self._mode))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else partial(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Derivative, self.request

    def __repr__(self) -> str:
        return f"<{self.__name__}>"


def _jacobian(dense: bool, form: Form, branch: Branch, z: Array) -> Any:
    if dense:
        require_memory(branch.plan.num_rows * z.size)
    matrix = branch.jacobian(z)
    return matrix.toarray() if dense else matrix


def _gradient(dense: bool, form: Form, branch: Branch, z: Array) -> Any:
    require_scalar(branch.plan.num_outputs, "gradient")
    if branch.plan.has_operators:
        return laid_out(branch.operator(z).transposed_times(np.ones(1)), form)
    return laid_out(branch.jacobian(z).toarray().ravel(), form)


def _hessian(dense: bool, form: Form, branch: Branch, z: Array) -> Any:
    require_scalar(branch.plan.num_outputs, "hessian")
    pattern = branch.plan.curvature.hessian.pattern
    matrix = with_values(pattern, np.empty(pattern.nnz))
    branch.hessian_values(z, np.ones(1), matrix.data)
    return matrix.toarray() if dense else matrix


_KINDS = {"jacobian": _jacobian, "gradient": _gradient, "hessian": _hessian}


def require_scalar(size: int, name: str) -> None:
    if size != 1:
        raise ValueError(
            f"{name} needs a scalar function, but this one returns {size:,} "
            "values. Use lifter.jacobian, or System.hessian with weights"
        )
