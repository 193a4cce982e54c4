"""The functions of `scipy.special` that are compositions of others."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special as sp

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.numpy.complex_numbers import as_complex, on_complex, split
from lifter_runtime.rules.numpy.linear_maps import require_constant
from lifter_runtime.rules.numpy.pairs import ON_PAIRS, J, continue_analytically, holomorphic
from lifter_runtime.rules.numpy.ufuncs import (
    COMPLEX_RULES,
    choose,
    composite,
    is_complex,
    register,
)
from lifter_runtime.rules.operands import lazily
from lifter_runtime.rules.scipy import distribution_functions  # noqa: F401 (it registers its rules)
from lifter_runtime.rules.scipy.complex_gamma import GAMMAS
from lifter_runtime.rules.scipy.incomplete import polygamma
from lifter_runtime.rules.scipy.special_families import SPHERICAL
from lifter_runtime.rules.scipy.special_operations import (
    TWO_BY_ROOT_PI,
    apply_checked,
    hurwitz_zeta,
    with_whole_order,
)
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import RULES, call, depends, refuse, rule
from lifter_runtime.tracing.values.primitives import move, stepwise
from lifter_runtime.tracing.values.wording import describe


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


def _on_reals(operation: Any, *operands: Any) -> Any:
    if any(map(is_complex, operands)):
        refuse(f"scipy.special.{operation.name} has no derivative rule for complex values")
    return lazily(partial(apply_checked, operation), *operands)


RULES[sp.polygamma] = lambda n, x: _on_reals(polygamma, n, x)
RULES[sp.zeta] = lambda x, q=1.0: _on_reals(hurwitz_zeta, x, q)
for _name in ("expm1", "log1p", "exp2", "cbrt"):
    RULES[getattr(sp, _name)] = RULES[getattr(np, _name)]
RULES[sp.softplus] = lambda x: call(np.logaddexp, 0.0, x)


def _spherical(function: Any, n: Any, z: Any, derivative: bool = False) -> Any:
    operation = SPHERICAL[function]
    value = partial(_on_reals, operation)
    if not derivative:
        return value(n, z)
    n = asarray(n)
    below = -1 if function is sp.spherical_kn else 1
    above = 1 if function is sp.spherical_in else -1
    lower = value(np.maximum(n - 1, 0), z)
    return (below * n * lower + above * (n + 1) * value(n + 1, z)) / (2 * n + 1)


RULES.update({function: partial(_spherical, function) for function in SPHERICAL})


def _on_complex(function: Any, *operands: Any) -> Any:
    """A function of real settings and a last operand that is taken as complex."""
    *settings, z = operands
    if any(map(depends, settings)) or any(map(is_complex, settings)):
        refuse(f"{describe(function)} has a derivative rule for its last argument only")
    return on_complex(ON_PAIRS[function], *map(asarray, settings), as_complex(z))


_ANALYTIC = (sp.erf, sp.erfc, sp.erfi, sp.jv, sp.yv, sp.iv, sp.kv, sp.exp1, sp.expi, sp.wrightomega)
continue_analytically(*_ANALYTIC)
_ALWAYS_COMPLEX = {
    sp.wofz: holomorphic(sp.wofz, lambda w, z: TWO_BY_ROOT_PI * J - 2.0 * z * w),
    **{
        h: holomorphic(h, partial(lambda h, y, v, z: 0.5 * (h(v - 1, z) - h(v + 1, z)), h), None)
        for h in (sp.hankel1, sp.hankel2)
    },
}
ON_PAIRS.update(_ALWAYS_COMPLEX)
ON_PAIRS[sp.erfcx] = lambda z: ON_PAIRS[sp.wofz](z * J)
for _function in (*_ANALYTIC, *_ALWAYS_COMPLEX, *GAMMAS, sp.erfcx):
    COMPLEX_RULES[_function] = partial(_on_complex, _function)
for _function in _ALWAYS_COMPLEX:
    register(_function, COMPLEX_RULES[_function])

# w / (z (1 + w)) would be 0 / 0 at the origin.
_lambert = holomorphic(
    with_whole_order(lambda k, z: sp.lambertw(z, k)),
    lambda w, k, z: np.exp(-w) / (1.0 + w),
    None,
    name="lambertw",
)


@rule(sp.lambertw)
def _lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Any:
    require_constant("the branch of lambertw", k)
    return lazily(lambda whole: on_complex(_lambert, k, whole), z)


@composite(sp.voigt_profile)
def _voigt(x: Any, sigma: Any, gamma: Any) -> Any:
    is_sharp = asarray(sigma == 0)
    width = np.sqrt(2) * choose(is_sharp, 1.0, sigma)
    broadened = call(sp.wofz, (x + 1j * gamma) / width).real / (np.sqrt(np.pi) * width)
    return choose(
        is_sharp, gamma / (np.pi * choose(is_sharp, x * x + gamma * gamma, 1.0)), broadened
    )
