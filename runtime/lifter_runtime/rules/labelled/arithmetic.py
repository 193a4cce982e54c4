"""Elementwise arithmetic on labelled objects, and NumPy's functions of them."""

import operator
from collections.abc import Callable
from functools import partial, singledispatch
from typing import Any

import numpy as np

from lifter_runtime.rules.labelled.objects import Labelled, bare, invoke, method, moved
from lifter_runtime.tracing.values.dispatch import REPLACEMENTS, RULES, call, find_rule, store

BINARY: dict[str, np.ufunc] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}
COMPARISONS: dict[str, np.ufunc] = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.abs, "round": np.round}
_UNARY |= {"conj": np.conjugate, "conjugate": np.conjugate}
# NumPy hands these to the object's method of the same name, with its own defaults.
_DELEGATED = {
    getattr(np, name): name
    for name in "sum prod mean std var min max cumsum cumprod argmin argmax".split()  # noqa: SIM905
} | {np.amin: "min", np.amax: "max"}
_KEEP_LABELS = (np.round, np.around, np.real, np.imag)
# The libraries' own functions, which take labelled objects as they are.
OWN_FUNCTIONS: set[Any] = set()


@singledispatch
def aligned(target: Any, function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    """An elementwise function of operands, which the target's library aligns by their labels."""
    raise NotImplementedError


def elementwise(function: Any, *operands: Any) -> Any:
    targets = [operand.__target__ for operand in operands if isinstance(operand, Labelled)]
    compute = partial(call, function) if isinstance(function, np.ufunc) else function
    return aligned(targets[0], compute, operands)


def own_function(*functions: Any, traced: Callable[..., Any] | None = None) -> None:
    """Register functions of the library itself. By default they only move numbers."""
    OWN_FUNCTIONS.update(functions)
    RULES.update({function: traced or partial(moved, function) for function in functions})
    if traced is None:  # x may come in an iterator or a callback, where no search finds it
        REPLACEMENTS.update({function: RULES[function] for function in functions})


def _override(self: Labelled, function: Any, args: Any, kwargs: Any) -> Any:
    find_rule(function)  # which loads the rules of its library
    if function in OWN_FUNCTIONS:
        return RULES[function](*args, **kwargs)
    is_first = bool(args) and args[0] is self
    if function is np.matmul and not kwargs:
        return operator.matmul(*args) if is_first else invoke(self, "__rmatmul__", args[0])
    if isinstance(function, np.ufunc) and function.nout == 1 and set(kwargs) <= {"out"}:
        if any(isinstance(operand, Labelled) for operand in args):
            return store(kwargs.get("out"), elementwise(function, *args))
    elif is_first and function in _DELEGATED:
        options = {"axis": args[1] if args[1:] else None} | kwargs
        if function in (np.std, np.var):
            options.setdefault("ddof", 0)
        if hasattr(self.__target__, _DELEGATED[function]):
            return invoke(self, _DELEGATED[function], **options)
    elif is_first and function in _KEEP_LABELS:
        return elementwise(lambda a: call(function, a, *args[1:], **kwargs), self)
    elif is_first and function in (np.clip, np.transpose, np.squeeze) and not kwargs:
        return invoke(self, function.__name__, *args[1:])
    return call(function, *bare(args), **bare(kwargs))


def _operator(self: Labelled, name: str, other: Any) -> Any:
    name = name.strip("_")
    if name in BINARY or name in COMPARISONS:
        return elementwise((BINARY | COMPARISONS)[name], self, other)
    return elementwise(BINARY[name[1:]], other, self)


def _unary(self: Labelled, name: str, *args: Any, **kwargs: Any) -> Any:
    function = _UNARY[name.strip("_")]
    return elementwise(lambda a: call(function, a, *args, **kwargs), self)


def clipped(self: Labelled, lower: Any, upper: Any) -> Any:
    for function, bound in ((np.maximum, lower), (np.minimum, upper)):
        if bound is not None:
            self = elementwise(function, self, bound)
    return self


def register_arithmetic(*owners: type) -> None:
    method(owners, "__override__")(_override)
    names = [*BINARY, *[f"r{name}" for name in BINARY], *COMPARISONS]
    method(owners, " ".join(f"__{name}__" for name in names))(_operator)
    method(owners, " ".join(f"{name} __{name}__" for name in _UNARY))(_unary)
