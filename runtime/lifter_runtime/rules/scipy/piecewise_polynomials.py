"""Piecewise polynomials, the one form in which every 1-D interpolant is evaluated."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from math import perm
from typing import Any

import numpy as np
from scipy.interpolate import PPoly

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.operations import Operation
from lifter_runtime.rules.numpy.complex_numbers import by_parts
from lifter_runtime.rules.numpy.ufuncs import choose
from lifter_runtime.rules.operands import concatenated, inexact, lazily
from lifter_runtime.tracing.values.array import asarray, decided
from lifter_runtime.tracing.values.dispatch import any_depends, call, current_tape, depends, real
from lifter_runtime.tracing.values.primitives import apply, move, stepwise
from lifter_runtime.tracing.values.scalar import Scalar
from lifter_runtime.tracing.values.selection import is_lazy


def _piece(x: Array, inner: Array, side: Any) -> Array:
    return np.searchsorted(inner, x, side)


def _look_up(piece: Array, table: Array) -> Array:
    return table.take(piece.astype(np.intp), axis=0)


@lru_cache(maxsize=256)
def _as_operation(breaks: bytes, coefficients: bytes, order: int = 0) -> Operation:
    """A derivative of a fixed polynomial, which a loop over scalars can be regrouped round."""
    x = np.frombuffer(breaks).copy()
    polynomial = PPoly(np.frombuffer(coefficients).reshape(-1, x.size - 1).copy(), x)
    return Operation(
        "spline",
        lambda a: polynomial(a, order)[()],
        (lambda y, a: _as_operation(breaks, coefficients, order + 1)(a),),
    )


@dataclass(frozen=True)
class Pieces:
    """`coefficients[k, i]` multiplies `(x - breaks[i]) ** (degree - k)`, as in SciPy's `PPoly`."""

    breaks: Array
    coefficients: Any  # they may depend on x, and have further axes
    # "extrapolate", "periodic", "clip", "raise", or the values below and above.
    outside: Any = "extrapolate"
    axis: int = 0  # where the axes of the points go in a result
    side: str = "right"  # the piece that owns a break

    def derivative(self, order: int = 1) -> Pieces:
        if order <= 0:
            return self.antiderivative(-order)
        c = self.coefficients
        if order >= len(c):
            return replace(self, coefficients=np.zeros((1, *c.shape[1:])))
        factors = [float(perm(power, order)) for power in range(len(c) - 1, order - 1, -1)]
        return replace(
            self, coefficients=c[:-order] * np.reshape(factors, (-1, *[1] * (c.ndim - 1)))
        )

    def antiderivative(self, order: int = 1) -> Pieces:
        c = self.coefficients
        for _ in range(order):
            c = asarray(c) / np.arange(len(c), 0, -1).reshape(-1, *[1] * (c.ndim - 1))
            widths = np.diff(self.breaks).reshape(-1, *[1] * (c.ndim - 2))
            areas = _horner(list(c), widths) * widths
            starts = concatenated(
                [np.zeros((1, *c.shape[2:])), call(np.cumsum, areas[:-1], axis=0)]
            )
            c = concatenated([c, starts[None]])
        return replace(self, coefficients=c)

    def integral(self, a: Any, b: Any) -> Any:
        primitive = replace(self, outside="extrapolate").antiderivative()
        low, high = self.breaks[0], self.breaks[-1]
        if self.outside != "periodic":
            inside = replace(primitive, outside=self.outside)
            return inside(b) - inside(a)
        (turns_a, a), (turns_b, b) = (divmod(end - low, high - low) for end in (a, b))
        return (turns_b - turns_a) * primitive(high) + primitive(low + b) - primitive(low + a)

    def __call__(self, x: Any) -> Any:
        if is_lazy(x) and self.coefficients.ndim == 2 and self.outside != "raise":
            return lazily(self, x)
        x = x if isinstance(x, Scalar) else inexact(x)
        low, high = sorted(self.breaks[[0, -1]])
        if self.outside == "periodic":
            x = low + (x - low) % (high - low)
        elif self.outside == "clip":
            x = call(np.clip, x, low, high)
        elif self.outside == "raise" and call(np.any, (x < low) | (x > high)):
            raise ValueError(f"a value is outside the interpolation range, {low} to {high}")
        result = by_parts(partial(self._evaluate, x), self.coefficients)
        if isinstance(self.outside, tuple):
            at = self._widened(x)
            result = choose(at < low, self.outside[0], choose(at > high, self.outside[1], result))
        if self.axis == 0:
            return result
        count = np.ndim(real(x))
        places = range(count), range(self.axis, self.axis + count)
        return move(lambda a: np.moveaxis(a, *places), result)

    def _widened(self, x: Any) -> Any:
        extra = self.coefficients.ndim - 2
        return asarray(x)[(..., *[None] * extra)] if extra else x

    def _evaluate(self, x: Any, c: Any) -> Any:
        is_alone = isinstance(x, Scalar) and not current_tape().in_integrand
        if is_alone and c.ndim == 2 and self.side == "right" and not depends(c):
            table = np.asarray(real(c), float)
            return apply(_as_operation(self.breaks.astype(float).tobytes(), table.tobytes()), x)
        sign = 1.0 if self.breaks[-1] >= self.breaks[0] else -1.0
        piece = stepwise(_piece, x if sign > 0 else -x, sign * self.breaks[1:-1], side=self.side)
        offset = self._widened(x - stepwise(_look_up, piece, self.breaks))
        if any_depends([c]):
            return _horner([row[decided(piece)] for row in asarray(c)], offset)
        return _horner([stepwise(_look_up, piece, row) for row in c], offset)


def _horner(coefficients: list[Any], x: Any) -> Any:
    value = coefficients[0]
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value
