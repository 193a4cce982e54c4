"""Polynomials, where entering NumPy's own code would lose a derivative or sparsity.

NumPy drops highest coefficients that are zero, and their derivatives would go with them.
"""

from functools import partial, reduce
from typing import Any

import numpy as np
from numpy import polynomial

from lifter_runtime.rules.numpy.calculus import convolve
from lifter_runtime.rules.operands import nonzeros, unboxed
from lifter_runtime.rules.substitutes import Substitute
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import RULES, call, method_rule, real, rule, scope
from lifter_runtime.tracing.values.primitives import move
from lifter_runtime.tracing.values.scalar import is_scalar


@rule(polynomial.polyutils.trimseq)
def _without_constant_zeros(seq: Any) -> Any:
    return seq[: 1 + np.flatnonzero(nonzeros(asarray(seq))).max(initial=0)]


def _coefficients(p: Any) -> Any:
    given = p.coeffs if isinstance(real(p), np.poly1d) else p
    return _without_constant_zeros(move(np.atleast_1d, given)[::-1])[::-1]


def _value(coefficients: Any, x: Any) -> Any:
    terms, x = list(asarray(coefficients)), x if is_scalar(x) else asarray(x)
    if len(terms) < 2:
        return unboxed(call(np.zeros_like, x) + (terms[0] if terms else 0.0))
    return reduce(lambda value, term: value * x + term, terms)


@rule(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    return _value(p.coeffs if isinstance(p, _Poly1d) else p, x)


@rule(np.polymul)
def _polymul(a1: Any, a2: Any) -> Any:
    product = convolve(_coefficients(a1), _coefficients(a2))
    return _Poly1d(product) if any(isinstance(real(a), np.poly1d) for a in (a1, a2)) else product


class _Poly1d(Substitute):
    remedy = "Use np.polyval, np.polymul and the like on the coefficients"

    def __init__(self, coefficients: Any) -> None:
        self.c = self.coef = self.coeffs = self.coefficients = _coefficients(coefficients)
        super().__init__(lambda: np.poly1d(real(self.c)))

    def __call__(self, val: Any) -> Any:
        return _value(self.c, val)

    def deriv(self, m: int = 1) -> _Poly1d:
        return _Poly1d(call(np.polyder, self.c, m))

    def integ(self, m: int = 1, k: Any = 0) -> _Poly1d:
        return _Poly1d(call(np.polyint, self.c, m, k))


def _combined(function: Any, order: int, p: Any, other: Any) -> _Poly1d:
    return _Poly1d(call(function, *[_coefficients(p), _coefficients(other)][::order]))


def _operator(function: Any, order: int) -> Any:
    return lambda p, other: _combined(function, order, p, other)


for _name in ("add", "sub", "mul"):
    for _method, _order in ((f"__{_name}__", 1), (f"__r{_name}__", -1)):
        _traced = _operator(getattr(np, f"poly{_name}"), _order)
        setattr(_Poly1d, _method, method_rule(np.poly1d, _method)(_traced))
method_rule(np.poly1d, "__call__")(lambda p, val: _value(p.coeffs, val))


@rule(np.poly1d)
def _poly1d(c_or_r: Any, r: bool = False, variable: Any = None) -> _Poly1d:
    return _Poly1d(reduce(convolve, [[1.0, -root] for root in c_or_r], [1.0]) if r else c_or_r)


def _vander(function: Any, x: Any, deg: Any) -> Any:
    running: Any = scope.get()
    columns = running.enter(function)(x, deg)
    columns[..., 0] = 1  # NumPy's `x * 0 + 1` would count in the pattern
    return columns


for _function in (
    *(polynomial.polynomial.polyvander, polynomial.chebyshev.chebvander),
    *(polynomial.legendre.legvander, polynomial.laguerre.lagvander),
    *(polynomial.hermite.hermvander, polynomial.hermite_e.hermevander),
):
    RULES[_function] = partial(_vander, _function)
