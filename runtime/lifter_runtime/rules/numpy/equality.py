"""Comparisons of whole arrays."""

from typing import Any

import numpy as np

from lifter_runtime.rules.operands import inexact, spread
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import RULES, call, rule


@rule(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = inexact(a), inexact(b)
    with np.errstate(invalid="ignore"):
        close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


RULES[np.isposinf] = lambda x: call(np.equal, x, np.inf)
RULES[np.isneginf] = lambda x: call(np.equal, x, -np.inf)


@rule(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return bool(_isclose(a, b, rtol, atol, equal_nan).all())


@rule(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = asarray(a1), asarray(a2)
    if a.shape != b.shape:
        return False
    same = a == b
    return bool((same | np.isnan(a) & np.isnan(b) if equal_nan else same).all())


@rule(np.array_equiv)
def _array_equiv(a1: Any, a2: Any) -> Any:
    a, b = asarray(a1), asarray(a2)
    try:
        shape = np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        return False
    return _array_equal(spread(a, shape), spread(b, shape))
