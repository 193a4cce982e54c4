"""Complex intermediates: the way between complex stand-ins and pairs, and the `cmath` module."""

import cmath
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lifter_runtime.rules.numpy.pairs import ON_PAIRS, J, Pair
from lifter_runtime.rules.numpy.ufuncs import COMPLEX_RULES, is_complex
from lifter_runtime.tracing.values.array import ComplexScalar, asarray, assemble
from lifter_runtime.tracing.values.dispatch import (
    RULES,
    adopt,
    call,
    current_tape,
    depends,
    real,
    rule,
)
from lifter_runtime.tracing.values.scalar import Scalar, is_scalar, value_of
from lifter_runtime.tracing.values.selection import on_selections


def split(value: Any) -> Pair:
    """The parts of any array-like."""
    if is_scalar(value):
        return Pair(value)
    array = asarray(value)
    if array.dtype.kind != "c":
        return Pair(array if array.ndim else array[()])
    if array.ndim:
        return Pair(array.real, array.imag)
    if not depends(array) and array.__values__.item() in (1j, -1j):
        # The imaginary unit is notation, not a parameter: `u + 1j * v` keeps u and v apart.
        return J if array.__values__.item() == 1j else -J
    whole = type(array) is ComplexScalar
    return Pair(array.real, array.imag) if whole else Pair(array.real[()], array.imag[()])


def join(z: Pair, shape: tuple[int, ...] | None = None) -> Any:
    """The complex stand-in with these parts."""
    re, im = z.real, z.imag
    if not shape and is_scalar(re) and is_scalar(im):
        addresses = [part.__address__ if isinstance(part, Scalar) else 0 for part in (re, im)]
        value = np.complex128(value_of(re), value_of(im))
        return assemble(value, complex(*addresses), current_tape())
    if shape is None:
        shape = np.broadcast_shapes(np.shape(real(re)), np.shape(real(im)))
    joined = adopt(np.empty(shape, complex))
    joined.real[...], joined.imag[...] = re, im
    return joined if shape else joined[()]


def by_parts(linear: Callable[[Any], Any], value: Any) -> Any:
    """A real linear map of a value that may be complex."""
    if not is_complex(value):
        return linear(value)
    z = split(value)
    return join(Pair(linear(z.real), linear(z.imag)))


def on_complex(form: Callable[..., Any], *inputs: Any) -> Any:
    """Call the form on pairs of an elementwise function."""
    result = form(*map(split, inputs))
    if type(result) is not Pair:
        return result
    return join(result, np.broadcast_shapes(*[getattr(i, "shape", ()) for i in inputs]))


COMPLEX_RULES.update({ufunc: partial(on_complex, form) for ufunc, form in ON_PAIRS.items()})


def _part(name: str, val: Any) -> Any:
    selected = on_selections(partial(_part, name), (val,))
    if selected is not None:
        return selected
    return getattr(val if is_scalar(val) else asarray(val), name)


RULES.update({np.real: partial(_part, "real"), np.imag: partial(_part, "imag")})


@rule(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    angle = call(np.arctan2, _part("imag", z), _part("real", z))
    return call(np.degrees, angle) if deg else angle


RULES.update(
    {
        np.iscomplexobj: is_complex,
        np.isrealobj: lambda x: not is_complex(x),
        np.iscomplex: lambda x: _part("imag", x) != 0,
        np.isreal: lambda x: _part("imag", x) == 0,
    }
)


def as_complex(value: Any) -> Any:
    return value if is_complex(value) else join(split(value))


def _promoting(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda z: call(ufunc, as_complex(z))


for _name in ("exp", "log10", "sqrt", "isnan", "isinf", "isfinite"):
    RULES[getattr(cmath, _name)] = _promoting(getattr(np, _name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    RULES[getattr(cmath, _name)] = _promoting(getattr(np, _name))
    RULES[getattr(cmath, "a" + _name)] = _promoting(getattr(np, "arc" + _name))


@rule(cmath.log)
def _log(z: Any, base: Any = None) -> Any:
    logarithm = call(np.log, as_complex(z))
    return logarithm if base is None else logarithm / _log(base)


@rule(cmath.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    return abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)


RULES.update(
    {
        cmath.phase: _angle,
        cmath.polar: lambda z: (abs(z), _angle(z)),
        cmath.rect: lambda r, phi: join(Pair(r * np.cos(phi), r * np.sin(phi))),
    }
)


def _widening(ufunc: np.ufunc, is_outside: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function of `np.emath`, whose result is complex once any value leaves the real domain."""

    def traced(x: Any) -> Any:
        x = asarray(x)
        widen = not is_complex(x) and call(np.any, is_outside(x))
        return call(ufunc, as_complex(x) if widen else x)

    return traced


for _name in ("sqrt", "log", "log2", "log10"):
    RULES[getattr(np.emath, _name)] = _widening(getattr(np, _name), lambda x: x < 0)
for _name in ("arcsin", "arccos", "arctanh"):
    RULES[getattr(np.emath, _name)] = _widening(getattr(np, _name), lambda x: abs(x) > 1)
