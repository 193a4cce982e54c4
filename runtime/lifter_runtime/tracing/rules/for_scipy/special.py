"""The functions of `scipy.special` that are compositions of others."""

from typing import Any

import numpy as np
from scipy import special as sp

from lifter_runtime.graph.index import Array
from lifter_runtime.tracing.array import asarray
from lifter_runtime.tracing.dispatch import call, rule
from lifter_runtime.tracing.primitives import move, stepwise
from lifter_runtime.tracing.rules.complex_numbers import split
from lifter_runtime.tracing.rules.for_scipy import special_operations  # noqa: F401


def _rough_maximum(a: Array, *weights: Array, axis: Any) -> Array:
    """A shift that keeps exponentials in range. Rounded, it really is constant between jumps."""
    top = np.max(
        a, axis, keepdims=True, initial=-np.inf, where=weights[0] != 0 if weights else True
    )
    return np.where(np.isfinite(top), 8 * np.rint(top / 8), 0.0)


def _shift(a: Any, axis: Any, *weights: Any) -> Any:
    axis = tuple(axis) if isinstance(axis, list) else axis
    return stepwise(_rough_maximum, split(a).real, *weights, axis=axis)


@rule(sp.logsumexp)
def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = move(np.atleast_1d, a)
    if b is None:
        shift = _shift(a, axis)
        terms = np.exp(a - shift)
    else:
        shape = np.broadcast_shapes(a.shape, asarray(b).shape)
        a, b = (move(lambda v: np.broadcast_to(v, shape), v) for v in (a, b))
        shift = _shift(a, axis, abs(b))
        # A term with no weight didn't count towards the shift, and mustn't overflow.
        terms = b * np.exp(np.minimum(a - shift, 700.0))
    total = call(np.sum, terms, axis=axis, keepdims=keepdims)
    shift = move(lambda v: v.reshape(total.shape), shift)[()]
    with np.errstate(divide="ignore"):
        result = np.log(abs(total) if return_sign else total) + shift
    return (result, np.sign(total)) if return_sign else result


@rule(sp.softmax)
def _softmax(x: Any, axis: Any = None) -> Any:
    terms = np.exp(asarray(x) - _shift(x, axis))
    return terms / call(np.sum, terms, axis=axis, keepdims=True)


@rule(sp.log_softmax)
def _log_softmax(x: Any, axis: Any = None) -> Any:
    return asarray(x) - _logsumexp(x, axis, keepdims=True)
