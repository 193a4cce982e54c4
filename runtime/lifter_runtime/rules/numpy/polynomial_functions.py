"""Polynomials given as arrays of coefficients."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import polynomial

from lifter_runtime.rules.numpy.calculus import convolve
from lifter_runtime.rules.operands import (
    concatenated,
    inexact,
    moved_axis,
    setting,
    unboxed,
)
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import RULES, adopt, call, real, rule
from lifter_runtime.tracing.values.primitives import move
from lifter_runtime.tracing.values.scalar import is_scalar


def _argument(x: Any) -> Any:
    return x if is_scalar(x) else asarray(x)


def _horner(coefficients: list[Any], x: Any) -> Any:
    """The value for coefficients from the highest power down."""
    if len(coefficients) < 2:
        return unboxed(call(np.zeros_like, x) + (coefficients[0] if coefficients else 0.0))
    value = coefficients[0]
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value


@rule(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    return _horner(list(asarray(p)), _argument(x))


@rule(np.polyder)
def _polyder(p: Any, m: Any = 1) -> Any:
    p = asarray(p)
    for _ in range(setting(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@rule(np.polyint)
def _polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    p, m = asarray(p), setting(m)
    for constant in np.broadcast_to(asarray(0.0 if k is None else k).ravel()[:m], m):
        p = concatenated([p / np.arange(len(p), 0, -1), [constant]])
    return p


def _aligned(a1: Any, a2: Any) -> Any:
    a1, a2 = move(np.atleast_1d, a1, a2)
    length = max(len(a1), len(a2))
    return [concatenated([np.zeros(length - len(a), a.dtype), a]) for a in (a1, a2)]


RULES[np.polyadd] = lambda a1, a2: call(np.add, *_aligned(a1, a2))
RULES[np.polysub] = lambda a1, a2: call(np.subtract, *_aligned(a1, a2))
RULES[np.polymul] = lambda a1, a2: convolve(*[np.trim_zeros(asarray(a), "f") for a in (a1, a2)])

# Basis polynomial k + 1 from polynomials k and k - 1.
Recurrence = Callable[[int, Any, Any, Any], Any]
_BASES: dict[tuple[Any, str], tuple[Callable[[Any], Any], Recurrence]] = {
    (polynomial.polynomial, "poly"): (lambda x: x, lambda k, x, p, q: x * p),
    (polynomial.chebyshev, "cheb"): (lambda x: x, lambda k, x, p, q: 2 * x * p - q),
    (polynomial.legendre, "leg"): (
        lambda x: x,
        lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1),
    ),
    (polynomial.laguerre, "lag"): (
        lambda x: 1 - x,
        lambda k, x, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1),
    ),
    (polynomial.hermite, "herm"): (lambda x: 2 * x, lambda k, x, p, q: 2 * (x * p - k * q)),
    (polynomial.hermite_e, "herme"): (lambda x: x, lambda k, x, p, q: x * p - k * q),
}


def _register_basis(module: Any, prefix: str, first: Any, following: Recurrence) -> None:
    def basis(x: Any, count: int) -> list[Any]:
        values = [call(np.ones_like, x, dtype=float), first(x)]
        for k in range(1, count - 1):
            values.append(following(k, x, values[-1], values[-2]))
        return values[:count]

    def value(x: Any, c: Any, tensor: bool = True) -> Any:
        x, c = _argument(x), move(np.atleast_1d, inexact(c))
        if tensor and c.ndim > 1:
            c = c.reshape(c.shape + (1,) * getattr(x, "ndim", 0))
        if prefix == "poly":
            return _horner(list(c[::-1]), x)
        terms = [weight * p for weight, p in zip(c, basis(x, len(c)), strict=True)]
        return sum(terms[1:], terms[0])

    def at_points(*args: Any, grid: bool = False) -> Any:
        result = args[-1]
        for i, x in enumerate(args[:-1]):
            result = value(x, result, grid or i == 0)
        return result

    def vander(x: Any, deg: Any) -> Any:
        columns = basis(move(np.atleast_1d, inexact(x)), setting(deg) + 1)
        return move(lambda *arrays: np.stack(arrays, -1), *columns)

    def derivative(c: Any, m: Any = 1, scl: Any = 1, axis: int = 0) -> Any:
        c = move(np.atleast_1d, inexact(c))
        matrix = getattr(module, prefix + "der")(np.eye(c.shape[axis]), setting(m))
        return _along(matrix, c, axis) * scl ** real(m)

    def integral(
        c: Any, m: Any = 1, k: Any = (), lbnd: Any = 0, scl: Any = 1, axis: int = 0
    ) -> Any:
        c, constants = move(np.atleast_1d, inexact(c)), list(asarray(k).ravel())
        for i in range(setting(m)):
            matrix = getattr(module, prefix + "int")(np.eye(c.shape[axis], c.shape[axis] + 1))
            c = moved_axis(_along(matrix[:, :-1], c * scl, axis), axis, 0)
            c[0] += (constants[i] if i < len(constants) else 0) - value(lbnd, c)
            c = moved_axis(c, 0, axis)
        return c

    rules = {"val": value, "vander": vander, "der": derivative, "int": integral}
    for dimensions in ("2d", "3d"):
        rules["val" + dimensions] = at_points
        rules["grid" + dimensions] = lambda *args: at_points(*args, grid=True)
    RULES.update({getattr(module, prefix + name): traced for name, traced in rules.items()})


def _along(matrix: Any, c: TracedArray, axis: int) -> Any:
    return moved_axis(np.tensordot(adopt(matrix), c, (1, axis)), 0, axis)


for (_module, _prefix), (_first, _following) in _BASES.items():
    _register_basis(_module, _prefix, _first, _following)
