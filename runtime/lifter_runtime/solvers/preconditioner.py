"""The user's `preconditioner=`: its checks, and its extension to the lifted unknowns."""

from typing import Any

import numpy as np

from lifter_runtime.linalg.iterative.krylov import Map
from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.solvers.points import Point
from lifter_runtime.tracing.nesting import Nesting


def checked_preconditioner(given: Any, start: Point) -> Map | None:
    """A function of real vectors. If all of x is complex, the user's gets complex ones."""
    if given is None:
        return None
    size, form = start.x.size, start.system.input_form
    is_complex = isinstance(form, Nesting) and all(leaf.is_complex for leaf in form.leaves)
    dtype, length = (complex, size // 2) if is_complex else (float, size)
    if not (callable(given) or hasattr(given, "__matmul__")):
        raise TypeError(
            "preconditioner must be a LinearOperator, a matrix or a function that approximates "
            f"the Jacobian's inverse, but is {given!r}"
        )
    if (shape := tuple(getattr(given, "shape", (length, length)))) != (length, length):
        raise ValueError(
            f"the preconditioner has shape {shape}, but x has {length} entries, so it must have "
            f"shape {(length, length)}"
        )

    def apply(v: np.ndarray) -> np.ndarray:
        v = v.copy().view(dtype)
        result = np.asarray(given(v) if callable(given) else given @ v)
        if result.dtype.kind not in ("fiuc" if is_complex else "fiu"):
            raise ValueError(
                f"the preconditioner returned {result.dtype} values, but x is {dtype.__name__}"
                + (". Return the real part" if result.dtype.kind == "c" else "")
            )
        if result.size != length:
            raise ValueError(
                f"the preconditioner returned shape {result.shape} for a vector of shape "
                f"{v.shape}. It must return one value for each entry of the ravelled x"
            )
        if not np.isfinite(result).all():
            raise ValueError(
                "the preconditioner returned NaN or infinite values for a finite vector. "
                "Look for a division by zero in it, as at a zero frequency"
            )
        return np.array(result, dtype, order="C").ravel().view(float)

    return apply


def with_lifts(precondition: Map, jacobian: LiftedMatrix) -> Map:
    """The inverse of the whole lifted matrix, by block elimination, if `precondition` is J's."""
    if not jacobian.pattern.num_lifted:
        return precondition
    size = jacobian.shape[0]

    def apply(b: np.ndarray) -> np.ndarray:
        z = jacobian.with_response(precondition(b[:size] - jacobian.through_lifts(b[size:])))
        z[size:] += jacobian.solve_lifts(b[size:])
        return z

    return apply
