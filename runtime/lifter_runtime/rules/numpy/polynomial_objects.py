"""`np.poly1d` and the series classes of `np.polynomial`, by way of their functions."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy import polynomial

from lifter_runtime.rules.substitutes import Substitute
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import RULES, adopt, call, method_rule, real, rule
from lifter_runtime.tracing.values.primitives import move
from lifter_runtime.tracing.values.scalar import is_scalar

_FAMILIES = {
    polynomial.Polynomial: (polynomial.polynomial, "poly"),
    polynomial.Chebyshev: (polynomial.chebyshev, "cheb"),
    polynomial.Legendre: (polynomial.legendre, "leg"),
    polynomial.Laguerre: (polynomial.laguerre, "lag"),
    polynomial.Hermite: (polynomial.hermite, "herm"),
    polynomial.HermiteE: (polynomial.hermite_e, "herme"),
}


class _Poly1d(Substitute):
    remedy = "Use np.polyval, np.polymul and the like on the coefficients"

    def __init__(self, coefficients: Any) -> None:
        self.c = self.coef = self.coeffs = self.coefficients = move(np.atleast_1d, coefficients)
        super().__init__(lambda: np.poly1d(real(self.c)))

    def __call__(self, val: Any) -> Any:
        return call(np.polyval, self.c, val)

    def deriv(self, m: int = 1) -> _Poly1d:
        return _Poly1d(call(np.polyder, self.c, m))

    def integ(self, m: int = 1, k: Any = 0) -> _Poly1d:
        return _Poly1d(call(np.polyint, self.c, m, k))


@rule(np.poly1d)
def _poly1d(c_or_r: Any, r: bool = False, variable: Any = None) -> _Poly1d:
    if not r:
        return _Poly1d(c_or_r)
    coefficients: Any = [1.0]
    for root in asarray(c_or_r):
        coefficients = call(np.convolve, coefficients, [1.0, -root])
    return _Poly1d(coefficients)


@method_rule(np.poly1d, "__call__")
def _call_poly1d(p: Any, val: Any) -> Any:
    return call(np.polyval, adopt(p.coeffs), val)


class _Series(Substitute):
    remedy = "Use the functions of np.polynomial on the coefficients"

    def __init__(
        self, cls: Any, coef: Any, domain: Any = None, window: Any = None, symbol: str = "x"
    ) -> None:
        self._class, self.coef = cls, move(np.atleast_1d, coef).copy()
        self.domain = asarray(cls.domain if domain is None else domain)
        self.window = asarray(cls.window if window is None else window)
        super().__init__(lambda: cls(*real((self.coef, self.domain, self.window)), symbol))

    def _function(self, name: str, *args: Any) -> Any:
        module, prefix = _FAMILIES[self._class]
        return call(getattr(module, prefix + name), *args)

    def mapparms(self) -> tuple[Any, Any]:
        (a, b), (c, d) = self.domain, self.window
        return (b * c - a * d) / (b - a), (d - c) / (b - a)

    def __call__(self, arg: Any) -> Any:
        offset, factor = self.mapparms()
        return self._function(
            "val", offset + factor * (arg if is_scalar(arg) else asarray(arg)), self.coef
        )

    def _with(self, coef: Any) -> _Series:
        return _Series(self._class, coef, self.domain, self.window)

    def deriv(self, m: int = 1) -> _Series:
        return self._with(self._function("der", self.coef, m) * self.mapparms()[1] ** m)

    def integ(self, m: int = 1, k: Any = (), lbnd: Any = None) -> _Series:
        offset, factor = self.mapparms()
        start = 0 if lbnd is None else offset + factor * lbnd
        return self._with(self._function("int", self.coef, m, k, start, 1 / factor))


def _method(cls: type, name: str, series: Any, *args: Any, **kwargs: Any) -> Any:
    own = _Series(cls, *adopt((series.coef, series.domain, series.window)))
    return getattr(own, name)(*args, **kwargs)


for _class in _FAMILIES:
    RULES[_class] = partial(_Series, _class)
    for _name in ("__call__", "deriv", "integ"):
        method_rule(_class, _name)(partial(_method, _class, _name))
