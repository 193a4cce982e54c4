"""Complex arithmetic on pairs of real values, which may be stand-ins or graph nodes.

As a `Pair` takes NumPy's operators and ufuncs, the partial that the table gives for a real
function also serves as its complex derivative.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lifter_runtime.errors import TraceError
from lifter_runtime.graph.operations import LN2, LN10, OPERATIONS, Operation, scale
from lifter_runtime.tracing.values.primitives import apply

# The form of each function on pairs.
ON_PAIRS: dict[Any, Callable[..., Any]] = {}
MAX_MULTIPLIED_POWER = 64


def _operators(ufunc: np.ufunc) -> tuple[Any, Any]:
    return lambda a, b: on_pairs(ufunc, a, b), lambda a, b: on_pairs(ufunc, b, a)


@dataclass(frozen=True, eq=False)
class Pair:
    """A part is None where it is zero whatever the parameters are."""

    re: Any
    im: Any = None

    @property
    def real(self) -> Any:
        return 0.0 if self.re is None else self.re

    @property
    def imag(self) -> Any:
        return 0.0 if self.im is None else self.im

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Any:
        return on_pairs(ufunc, *operands)

    def __neg__(self) -> Pair:
        return Pair(_minus(None, self.re), _minus(None, self.im))

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)


J = Pair(None, 1.0)


def on_pairs(function: Any, *operands: Any) -> Any:
    if function not in ON_PAIRS:
        raise TraceError(f"the derivative needs {function.__name__} of complex values")
    return ON_PAIRS[function](*[o if type(o) is Pair else Pair(o) for o in operands])


def evaluate(operation: Operation, *operands: Any) -> Any:
    """An operation on graph nodes or on stand-ins."""
    on_nodes = any(hasattr(type(operand), "graph") for operand in operands)
    return operation(*operands) if on_nodes else apply(operation, *operands)


def _plus(a: Any, b: Any) -> Any:
    return a if b is None else b if a is None else a + b


def _minus(a: Any, b: Any) -> Any:
    return a if b is None else -b if a is None else a - b


def bilinear(multiply: Callable[[Any, Any], Any], a: Pair, b: Pair) -> Pair:
    """Any product of two complex operands, from that of real ones."""

    def term(left: Any, right: Any) -> Any:
        return None if left is None or right is None else multiply(left, right)

    return Pair(
        _minus(term(a.re, b.re), term(a.im, b.im)), _plus(term(a.re, b.im), term(a.im, b.re))
    )


def _multiply(a: Pair, b: Pair) -> Pair:
    if a is J or b is J:
        other = b if a is J else a
        return Pair(_minus(None, other.im), other.re)
    return bilinear(lambda left, right: left * right, a, b)


def _divide(a: Pair, b: Pair) -> Pair:
    if b is J:
        return -(a * J)
    if b.im is None:
        return Pair(*[None if part is None else part / b.real for part in (a.re, a.im)])
    size = np.hypot(b.real, b.im)  # its square could overflow
    return a * Pair(b.real / size, -(b.im / size)) / size


def _exp(z: Pair) -> Pair:
    turn = Pair(1.0) if z.im is None else Pair(np.cos(z.im), np.sin(z.im))
    return turn if z.re is None else turn * np.exp(z.re)


def _log(z: Pair) -> Pair:
    return Pair(np.log(np.hypot(z.real, z.imag)), np.arctan2(z.imag, z.real))


def _sign(z: Pair) -> Pair:
    size = np.hypot(z.real, z.imag)
    return z / (size + (size == 0))


def _integer_power(z: Pair, k: int) -> Pair:
    if k < 2:
        return z if k == 1 else 1.0 / _integer_power(z, -k) if k else Pair(1.0)
    even = _integer_power(z * z, k // 2)
    return even * z if k % 2 else even


def _power(z: Pair, exponent: Pair) -> Pair:
    if exponent.im is not None:
        return _exp(exponent * _log(z))
    k = exponent.re
    if (
        isinstance(k, (int, float, np.integer))
        and abs(float(k)) <= MAX_MULTIPLIED_POWER
        and k == int(k)
    ):
        return _integer_power(z, int(k))
    return _real_power(exponent, z)


def _either_part(test: np.ufunc, combine: np.ufunc) -> Callable[..., Any]:
    return lambda *zs: combine(test(*[z.real for z in zs]), test(*[z.imag for z in zs]))


def _ordering(strict: np.ufunc, test: np.ufunc) -> Callable[[Pair, Pair], Any]:
    """NumPy orders complex numbers by their real parts first."""
    return lambda a, b: strict(a.real, b.real) | (np.equal(a.real, b.real) & test(a.imag, b.imag))


def _extreme(first_wins: np.ufunc) -> Callable[[Pair, Pair], Pair]:
    def extreme(a: Pair, b: Pair) -> Pair:
        first = on_pairs(first_wins, a, b)
        return Pair(np.where(first, a.real, b.real)[()], np.where(first, a.imag, b.imag)[()])

    return extreme


def _logical(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda *zs: ufunc(*[np.logical_or(z.real, z.imag) for z in zs])


def holomorphic(
    function: Any, derivative: Callable[..., Any], *by_settings: Any, name: str = ""
) -> Callable[..., Pair]:
    """The form on pairs of `function(*settings, z)`, whose values the library computes.

    `derivative(result, *settings, z)` is written on pairs, and so are the partials `by_settings`,
    one for each real setting. The Cauchy-Riemann equations give the rest.
    """

    def values(part: Any) -> Callable[..., Any]:
        def compute(*operands: Any) -> Any:
            *settings, re, im = operands
            z = np.empty(np.broadcast(re, im).shape, complex)
            z.real, z.imag = re, im  # arithmetic would lose the sign of zero on a branch cut
            return np.array(part(function(*settings, z)))[()]

        return compute

    def result(*operands: Any) -> Pair:
        return Pair(*[evaluate(operation, *operands) for operation in operations])

    def slope(rule: Any, pick: Callable[[Pair], Any]) -> Any:
        def partial(y: Any, *operands: Any) -> Any:
            found = rule(result(*operands), *map(Pair, operands[:-2]), Pair(*operands[-2:]))
            return pick(found if type(found) is Pair else Pair(found))

        return rule and partial

    operations = [
        Operation(
            f"{part.__name__} {name or function.__name__}",
            values(part),
            (
                *[slope(rule, part) for rule in by_settings],
                slope(derivative, part),
                slope(derivative, lambda d, part=part: part(d * J)),  # type: ignore[misc]
            ),
            singular=tuple(range(len(by_settings) + 2)),
        )
        for part in (np.real, np.imag)
    ]
    return lambda *zs: result(*[setting.real for setting in zs[:-1]], zs[-1].real, zs[-1].imag)


def _scaled(factor: Pair, z: Pair) -> Pair:
    return bilinear(scale, factor, z)


_real_power: Callable[..., Pair] = holomorphic(
    lambda k, z: np.power(z, k),
    lambda y, k, z: _scaled(k, _real_power(k - 1, z)),
    lambda y, k, z: _scaled(y, _log(z)),
    name="power",
)

_FORMS: dict[Any, Callable[..., Any]] = {
    np.add: lambda a, b: Pair(_plus(a.re, b.re), _plus(a.im, b.im)),
    np.subtract: lambda a, b: Pair(_minus(a.re, b.re), _minus(a.im, b.im)),
    np.multiply: _multiply,
    np.divide: _divide,
    np.negative: lambda z: -z,
    np.positive: lambda z: z,
    np.conjugate: lambda z: Pair(z.re, _minus(None, z.im)),
    np.reciprocal: lambda z: 1.0 / z,
    np.square: lambda z: z * z,
    np.power: _power,
    np.float_power: _power,
    np.absolute: lambda z: np.hypot(z.real, z.imag),
    np.sign: _sign,
    np.rint: lambda z: Pair(np.rint(z.real), np.rint(z.imag)),
    np.exp: _exp,
    np.exp2: lambda z: _exp(z * LN2),
    np.log: _log,
    np.log2: lambda z: _log(z) / LN2,
    np.log10: lambda z: _log(z) / LN10,
    np.sinh: lambda z: Pair(np.sinh(z.real) * np.cos(z.imag), np.cosh(z.real) * np.sin(z.imag)),
    np.cosh: lambda z: Pair(np.cosh(z.real) * np.cos(z.imag), np.sinh(z.real) * np.sin(z.imag)),
    np.sin: lambda z: on_pairs(np.sinh, z * J) / J,
    np.cos: lambda z: on_pairs(np.cosh, z * J),
    np.tanh: holomorphic(np.tanh, lambda y, z: (1.0 - y) * (1.0 + y)),
    np.arcsinh: holomorphic(np.arcsinh, lambda y, z: 1.0 / np.cosh(y)),
    np.arcsin: holomorphic(np.arcsin, lambda y, z: 1.0 / np.cos(y)),
    np.arccos: holomorphic(np.arccos, lambda y, z: -1.0 / np.sin(y)),
    np.arccosh: holomorphic(np.arccosh, lambda y, z: 1.0 / np.sinh(y)),
    np.equal: _either_part(np.equal, np.logical_and),
    np.not_equal: _either_part(np.not_equal, np.logical_or),
    np.isfinite: _either_part(np.isfinite, np.logical_and),
    np.isinf: _either_part(np.isinf, np.logical_or),
    np.isnan: _either_part(np.isnan, np.logical_or),
    np.less: _ordering(np.less, np.less),
    np.less_equal: _ordering(np.less, np.less_equal),
    np.greater: _ordering(np.greater, np.greater),
    np.greater_equal: _ordering(np.greater, np.greater_equal),
    np.maximum: _extreme(np.greater_equal),
    np.fmax: _extreme(np.greater_equal),
    np.minimum: _extreme(np.less_equal),
    np.fmin: _extreme(np.less_equal),
}
ON_PAIRS.update(_FORMS)
for _ufunc in (np.logical_and, np.logical_or, np.logical_xor, np.logical_not):
    ON_PAIRS[_ufunc] = _logical(_ufunc)


def continue_analytically(*ufuncs: Any) -> None:
    """Extend ufuncs to a complex last operand, by the formula of their real derivative."""
    for ufunc in ufuncs:
        *by_settings, derivative = OPERATIONS[ufunc].partials
        assert derivative is not None
        ON_PAIRS[ufunc] = holomorphic(ufunc, derivative, *by_settings)


continue_analytically(np.sqrt, np.expm1, np.log1p, np.tan, np.arctan, np.arctanh)
