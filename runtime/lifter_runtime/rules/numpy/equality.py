"""Comparisons of whole arrays, which is also how a function looks in its cache.

After `if np.array_equal(x, self.last_x): return self.last_result`, a hit would return a constant
and drop the derivative. A derivative describes the points around x, where the test fails, so a
test that holds at this point alone is answered with False.
"""

from bisect import bisect_right
from operator import attrgetter
from typing import Any

import numpy as np

from lifter_runtime.graph import operations as ops
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import Input, Parameter, Scan, Stepwise
from lifter_runtime.graph.tape import FIRST_ARRAY_ADDRESS, NO_OPERAND
from lifter_runtime.rules.operands import inexact, spread
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import RULES, call, depends, refuse, rule

# These may be constant around a point, and may not.
_SWITCHES = (ops.where, ops.maximum, ops.minimum, ops.scale)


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
    if not _isclose(a, b, rtol, atol, equal_nan).all():
        return False
    varying, stored = _against_stored(asarray(a), asarray(b))
    if varying is None or varying.ndim == 0:
        return True
    if _is_input(varying):
        return False
    # A computed array that is close to a stored one is nearly always being checked. If they agree
    # to the last bit, on other numbers than the usual 0 and 1, it may well be a cache.
    is_suspect = np.array_equal(varying.values, stored) and not np.isin(stored, (0, 1)).all()
    if is_suspect and _reaches_input(varying, through_switches=True):
        _refuse_cache("allclose")
    return True


@rule(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = asarray(a1), asarray(a2)
    if a.shape != b.shape:
        return False
    varying, stored = _against_stored(a, b)
    if varying is not None and np.array_equal(varying.values, stored, equal_nan):
        if _reaches_input(varying, through_switches=False):
            return False
        if _reaches_input(varying, through_switches=True):
            _refuse_cache("array_equal")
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


def is_cache_hit(ufunc: np.ufunc, mask: TracedArray) -> bool:
    """Whether this is `all(x == stored)` that holds, or `any(x != stored)` that fails."""
    wanted = ufunc is np.logical_and
    if not mask.first_address or not (mask.values == wanted).all():
        return False
    steps = mask.tape.instructions

    def step_at(address: int) -> Any:
        return steps[bisect_right(steps, address, key=attrgetter("start")) - 1]

    test = step_at(mask.first_address)
    if test.kind is not ops.OPERATIONS[np.equal if wanted else np.not_equal]:
        return False
    kinds = {type(step_at(i.bounds[0]).kind) for i in test.operands if not i.is_uniform}
    return kinds == {Input, Parameter}


def _refuse_cache(name: str) -> None:
    refuse(
        f"np.{name} found a value that depends on x equal to a stored one. If that is a cache, "
        "its result has no derivative",
        "Compare x itself, or call the function without its cache. For any other test, write "
        "np.max(abs(a - b)) <= tolerance",
    )


def _against_stored(a: TracedArray, b: TracedArray) -> tuple[TracedArray | None, Array]:
    """The floats that depend on x and the constants, if the two are that and have one shape."""
    varying, stored = (a, b) if depends(a) else (b, a)
    fits = a.shape == b.shape and not depends(stored) and varying.dtype.kind in "fc"
    return varying if fits else None, stored.values


def _addresses(array: TracedArray) -> Array:
    listed = array.addresses.ravel()
    return np.concatenate([listed.real, listed.imag]).astype(np.intp)


def _is_input(array: TracedArray) -> bool:
    """Whether some of the array is x itself, moved or copied."""
    addresses = _addresses(array)
    return any(
        ((addresses >= step.start) & (addresses < step.start + step.size)).any()
        for step in array.tape.instructions
        if type(step.kind) is Input
    )


def _reaches_input(array: TracedArray, through_switches: bool) -> bool:
    """Whether the array is computed from x along a path with no step function on it."""
    tape = array.tape
    starts = [step.start for step in tape.instructions]

    def owners(addresses: Any) -> set[int]:
        addresses = np.unique(addresses)
        scalars = addresses[(addresses > NO_OPERAND) & (addresses < FIRST_ARRAY_ADDRESS)]
        found = np.searchsorted(starts, addresses[addresses >= FIRST_ARRAY_ADDRESS], "right") - 1
        return {*scalars.tolist(), *[starts[i] for i in np.unique(found)]}

    seen = owners(_addresses(array))
    pending = list(seen)
    while pending:
        address = pending.pop()
        if address < FIRST_ARRAY_ADDRESS:
            kind, *operands = tape.code[address - 3 : address]
        else:
            step = tape.instructions[bisect_right(starts, address) - 1]
            kind, operands = step.kind, [index.array for index in step.operands]
        if type(kind) is Input:
            return True
        if type(kind) is Scan:
            kind = ops.OPERATIONS[kind.function]
        if type(kind) is Stepwise or (kind in _SWITCHES and not through_switches):
            continue
        partials = getattr(kind, "partials", [True] * len(operands))
        for operand, partial in zip(operands, partials, strict=False):
            fresh = owners(operand) - seen if partial else set()
            seen |= fresh
            pending += fresh
    return False
