"""The special functions that are elementwise operations, with their partial derivatives."""

from collections.abc import Callable
from functools import cache, partial
from math import comb, factorial
from typing import Any

import numpy as np
from scipy import special as sp

from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.operations import LN10, OPERATIONS, Operation, Partial, scale, where
from lifter_runtime.rules.numpy.ufuncs import register
from lifter_runtime.rules.scipy.incomplete import polygamma
from lifter_runtime.tracing.values.dispatch import depends, refuse
from lifter_runtime.tracing.values.primitives import apply
from lifter_runtime.tracing.values.wording import ELEMENTWISE_REMEDY

TWO_BY_ROOT_PI, ROOT_TWO_PI = 2 / np.sqrt(np.pi), np.sqrt(2 * np.pi)
DEGREE = np.pi / 180


def require_partials(operation: Operation, operands: tuple[Any, ...]) -> None:
    """Here a partial of None means that we have none, not that it is zero."""
    for place, (operand, rule) in enumerate(zip(operands, operation.partials, strict=True)):
        if rule is None and depends(operand):
            refuse(
                f"scipy.special.{operation.name} has no derivative rule for argument {place + 1}, "
                "which depends on x here",
                ELEMENTWISE_REMEDY,
            )


def apply_checked(operation: Operation, *operands: Any) -> Any:
    require_partials(operation, operands)
    return apply(operation, *operands)


def operation(
    name: str, function: Callable[..., Any], *partials: Partial, steep: bool = False
) -> Operation:
    """`steep` says that a partial can be infinite where the function is finite."""
    singular = tuple(i for i, rule in enumerate(partials) if rule and steep)
    return Operation(name, function, partials, singular)


def define(ufunc: Any, *partials: Partial, steep: bool = False, function: Any = None) -> None:
    OPERATIONS[ufunc] = operation(ufunc.__name__, function or ufunc, *partials, steep=steep)
    register(ufunc, partial(apply_checked, OPERATIONS[ufunc]))


def with_whole_order(ufunc: Any) -> Callable[..., Any]:
    """The graph holds floats, but SciPy's better algorithms, or its only ones, want integers."""

    def function(order: Any, *rest: Any) -> Any:
        whole = np.asarray(order).astype(np.long)
        return ufunc(whole if np.array_equal(whole, order) else order, *rest)

    return function


def _gaussian(a: Any) -> Any:
    return np.exp(-np.square(a))


def _slope_of_tail(sign: int, a: Any, direct: Any) -> Any:
    """The slope of erfcx or of Dawson's integral, by its series where the direct form cancels."""
    is_far = (abs(a) if sign > 0 else a) > 50
    u = sign * 0.5 / np.square(a)
    series = u * (1 + 3 * u * (1 + 5 * u * (1 + 7 * u * (1 + 9 * u))))
    return where(is_far, -series, direct)


define(sp.erf, lambda y, a: TWO_BY_ROOT_PI * _gaussian(a))
define(sp.erfc, lambda y, a: -TWO_BY_ROOT_PI * _gaussian(a))
define(sp.erfi, lambda y, a: TWO_BY_ROOT_PI * np.exp(np.square(a)))
define(sp.erfcx, lambda y, a: -TWO_BY_ROOT_PI * _slope_of_tail(-1, a, 1 - np.sqrt(np.pi) * a * y))
define(sp.dawsn, lambda y, a: _slope_of_tail(1, a, 1 - 2 * a * y))
define(sp.erfinv, lambda y, a: np.exp(y * y) / TWO_BY_ROOT_PI)
define(sp.erfcinv, lambda y, a: -np.exp(y * y) / TWO_BY_ROOT_PI)
define(sp.ndtr, lambda y, a: np.exp(-0.5 * a * a) / ROOT_TWO_PI)
define(sp.ndtri, lambda y, a: ROOT_TWO_PI * np.exp(0.5 * y * y))
# The normal density over the distribution function, which both underflow in the left tail.
_mills = operation(
    "inverse Mills ratio",
    lambda a: (2 / ROOT_TWO_PI) / sp.erfcx(-np.sqrt(0.5) * a),
    lambda y, a: -y * (a + y),
)
define(sp.log_ndtr, lambda y, a: _mills(a))
define(sp.ndtri_exp, lambda y, a: 1 / _mills(y))
define(
    sp.owens_t,
    lambda y, h, a: -np.exp(-0.5 * h * h) * sp.erf(np.sqrt(0.5) * a * h) / (2 * ROOT_TWO_PI),
    lambda y, h, a: np.exp(-0.5 * h * h * (1 + a * a)) / (2 * np.pi * (1 + a * a)),
)


def _zeta_by_exponent(order: int, s: Any, q: Any) -> Any:
    """A derivative in s of the sum of (k + q)**-s, with its tail by Euler and Maclaurin."""
    s, q = np.broadcast_arrays(s, q)
    first = q[..., None] + np.arange(24)
    total = ((-np.log(first)) ** order * first ** -s[..., None]).sum(-1)
    end, rising, bernoulli = q + 24, np.polynomial.Polynomial([0, 1]), sp.bernoulli(16)
    # The tail is end**-s times a function of s. These are the derivatives of that function.
    factors = [end * factorial(k) * (-1) ** k / (s - 1) ** (k + 1) for k in range(order + 1)]
    factors[0] = factors[0] + 0.5
    for j in range(2, 17, 2):
        weight = bernoulli[j] / factorial(j) * end ** (1.0 - j)
        factors = [factor + weight * rising.deriv(k)(s) for k, factor in enumerate(factors)]
        rising = rising * [j - 1, 1] * [j, 1]
    tail = sum(comb(order, k) * f * (-np.log(end)) ** (order - k) for k, f in enumerate(factors))
    return total + tail * end**-s


@cache
def _zeta(order: int) -> Operation:
    """A derivative in s of Hurwitz's zeta function."""

    def by_offset(y: Any, s: Any, q: Any) -> Any:
        lower = order * _zeta(order - 1)(s + 1, q) if order else 0.0
        return -s * _zeta(order)(s + 1, q) - lower

    function = partial(_zeta_by_exponent, order) if order else sp.zeta
    return operation("zeta", function, lambda y, s, q: _zeta(order + 1)(s, q), by_offset)


hurwitz_zeta = _zeta(0)


def _rgamma_slope(y: Any, a: Any) -> Any:
    # By reflection on the left, where the zeros of rgamma meet the poles of psi.
    reflected = np.cos(np.pi * a) - sp.psi(1 - a) * np.sin(np.pi * a) / np.pi
    return where(a < 0.5, sp.gamma(1 - a) * reflected, -y * sp.psi(a))


def _rgamma_prime(a: Any) -> Any:
    return _rgamma_slope(sp.rgamma(a), a)


def _through_rgamma(y: Any, a: Any, others: Any) -> Any:
    """The slope in a of `y = others * rgamma(a)`, also where that is zero."""
    return where(a < 0.5, others * _rgamma_prime(a), -y * sp.psi(a))


def _binom_by_rest(y: Any, n: Any, k: Any) -> Any:
    return _through_rgamma(y, n - k + 1, sp.gamma(n + 1) * sp.rgamma(k + 1))


define(sp.gamma, lambda y, a: y * sp.psi(a))
define(sp.gammaln, lambda y, a: sp.psi(a))
define(sp.loggamma, lambda y, a: sp.psi(a))
define(sp.psi, lambda y, a: polygamma(1, a))
define(sp.rgamma, _rgamma_slope)
ops.define(sp.gammasgn)
register(sp.gammasgn)
define(
    sp.beta,
    lambda y, a, b: y * (sp.psi(a) - sp.psi(a + b)),
    lambda y, a, b: y * (sp.psi(b) - sp.psi(a + b)),
)
define(
    sp.betaln, lambda y, a, b: sp.psi(a) - sp.psi(a + b), lambda y, a, b: sp.psi(b) - sp.psi(a + b)
)
define(
    sp.poch,
    lambda y, z, m: y * sp.psi(z + m) + _through_rgamma(y, z, sp.gamma(z + m)),
    lambda y, z, m: y * sp.psi(z + m),
)
define(
    sp.binom,
    lambda y, n, k: y * sp.psi(n + 1) + _binom_by_rest(y, n, k),
    lambda y, n, k: _binom_by_rest(y, n, n - k) - _binom_by_rest(y, n, k),
)

define(sp.hyp0f1, None, lambda y, b, z: sp.hyp0f1(b + 1, z) / b)
define(sp.hyp1f1, None, None, lambda y, a, b, z: scale(a / b, sp.hyp1f1(a + 1, b + 1, z)))
define(sp.hyperu, None, None, lambda y, a, b, z: scale(-a, sp.hyperu(a + 1, b + 1, z)), steep=True)
define(
    sp.hyp2f1,
    *[None] * 3,
    lambda y, a, b, c, z: scale(a * b / c, sp.hyp2f1(a + 1, b + 1, c + 1, z)),
    steep=True,
)

# y * (1 - y) would lose every digit where expit saturates.
define(sp.expit, lambda y, a: y * sp.expit(-a))
define(sp.logit, lambda y, a: 1 / (a * (1 - a)))
define(sp.log_expit, lambda y, a: sp.expit(-a))
define(sp.xlogy, lambda y, a, b: np.log(b), lambda y, a, b: scale(a, 1 / b), steep=True)
define(sp.xlog1py, lambda y, a, b: np.log1p(b), lambda y, a, b: scale(a, 1 / (1 + b)), steep=True)
define(sp.entr, lambda y, a: -1 - np.log(a), steep=True)
define(
    sp.rel_entr,
    lambda y, a, b: 1 + np.log(scale(a, 1 / b)),
    lambda y, a, b: -scale(a, 1 / b),
    steep=True,
)
define(
    sp.kl_div,
    lambda y, a, b: np.log(scale(a, 1 / b)),
    lambda y, a, b: 1 - scale(a, 1 / b),
    steep=True,
)
define(
    sp.huber,
    lambda y, delta, r: np.maximum(abs(r) - delta, 0.0),
    lambda y, delta, r: np.minimum(np.maximum(r, -delta), delta),
)
define(
    sp.pseudo_huber,
    lambda y, delta, r: scale(y, np.square(1 / delta)) * scale(y, 1 / np.hypot(delta, r)),
    lambda y, delta, r: scale(delta, r / np.hypot(delta, r)),
)


def _exprel_slope(a: Any) -> Any:
    # The closed form cancels near zero, and SciPy's 1F1 is slow far from it.
    near = 0.5 * sp.hyp1f1(2.0, 3.0, where(abs(a) < 1, a, 0.0))
    return where(abs(a) < 1, near, (np.exp(a) - sp.exprel(a)) / a)


def _by_exponent(logarithm: Any, k: Any) -> Any:
    """The slope in k of the Box-Cox transform of `exp(logarithm)`."""
    inside = np.square(logarithm) * _exprel_slope(k * logarithm)
    return where(logarithm > -np.inf, inside, 1 / np.square(k))


define(sp.exprel, lambda y, a: _exprel_slope(a))
define(
    sp.boxcox, lambda y, a, k: a ** (k - 1), lambda y, a, k: _by_exponent(np.log(a), k), steep=True
)
define(
    sp.boxcox1p,
    lambda y, a, k: (1 + a) ** (k - 1),
    lambda y, a, k: _by_exponent(np.log1p(a), k),
    steep=True,
)
define(
    sp.inv_boxcox,
    lambda y, a, k: y ** (1 - k),
    lambda y, a, k: -(y ** (1 - k)) * _by_exponent(np.log(y), k),
)
define(
    sp.inv_boxcox1p,
    lambda y, a, k: (1 + y) ** (1 - k),
    lambda y, a, k: -((1 + y) ** (1 - k)) * _by_exponent(np.log1p(y), k),
)
define(sp.exp10, lambda y, a: LN10 * y)
define(sp.cosm1, lambda y, a: -np.sin(a))
define(sp.powm1, lambda y, a, k: scale(k, a ** (k - 1)), lambda y, a, k: sp.xlogy(a**k, a))
define(sp.sindg, lambda y, a: DEGREE * sp.cosdg(a))
define(sp.cosdg, lambda y, a: -DEGREE * sp.sindg(a))
define(sp.tandg, lambda y, a: DEGREE * (1 + y * y))
define(sp.cotdg, lambda y, a: -DEGREE * (1 + y * y))

define(sp.exp1, lambda y, a: -np.exp(-a) / a)
define(sp.expi, lambda y, a: np.exp(a) / a)
define(
    sp.expn,
    None,
    lambda y, n, a: -where(n > 0, sp.expn(np.maximum(n - 1, 0.0), a), y * (1 + 1 / a)),
    steep=True,
    function=with_whole_order(sp.expn),
)
define(sp.spence, lambda y, a: -1 / sp.exprel(np.log(a)), steep=True)
define(sp.wrightomega, lambda y, a: y / (1 + y))
