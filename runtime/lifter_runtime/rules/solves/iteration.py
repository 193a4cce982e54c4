"""Running one of SciPy's iterative solvers inside a trace, and again when a `System` needs it.

A rule turns its call into an `Iteration`: the same arguments, with markers in place of the user's
functions and of whatever depends on x. That can be run on any plain function, at any time.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array
from lifter_runtime.graph.inner import OffPath
from lifter_runtime.rules.operands import concatenated
from lifter_runtime.rules.solves.callbacks import InnerFunction
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import call, depends, real, refuse
from lifter_runtime.tracing.values.implicit import failure, implicit, unsolved
from lifter_runtime.tracing.values.scalar import Scalar

Shape = tuple[int, ...]
PlainFunction = Callable[[Array], Array]
# A residual that has fallen to this share of its first values needs no closer look.
_FALLEN = 1e-6
_ROUNDED = 1e-9  # how near a root must be, in relative terms, to overrule a report of failure
# Without a bracket a solver may stop on its residual, which says little of the error in y.
OPEN_TOLERANCE = 1e-5, 1e-2


class Callback(NamedTuple):
    """Marks the place of the user's function with this number."""

    number: int


class _Traced(NamedTuple):
    number: int


class Found(NamedTuple):
    """What a library's result says."""

    answer: Any
    fault: str | None = None  # if it reports a failure
    state: Any = None  # anything else that its equation depends on, such as an active bound


@dataclass
class Iteration:
    """`run(**arguments)` calls the library, and `read` makes a `Found` of its result."""

    name: str
    run: Callable[..., Any]
    read: Callable[[Any, dict[str, Any]], Found]
    arguments: dict[str, Any]
    tolerance: tuple[float, float] = OPEN_TOLERANCE
    is_root: bool = True  # and not a minimum
    is_elementwise: bool = False
    is_fixed_point: bool = False
    # The shapes of what each of the user's functions returns, or a list for a tuple of arrays.
    layout: list[Shape | list[Shape]] = field(default_factory=list)
    traced: tuple[bool, bool, Any] | None = None  # how the traced iteration ended

    def __call__(self, function: PlainFunction, *operands: Array) -> Any:
        """The answer at other operands, as `implicit` asks for it."""
        with warnings.catch_warnings(action="ignore"):
            _, found, fault = self.perform(function, operands)
        if (fault is None, found.fault is None, found.state) != self.traced:
            raise OffPath(found.answer)
        return found.answer

    def perform(self, function: PlainFunction, operands: Sequence[Array]) -> tuple[Any, Found, Any]:
        """The library's result, what it says, and why that is no answer, if it isn't."""
        calls = _Calls(function, self)
        arguments = _filled(self.arguments, calls, operands)
        result = self.run(**arguments)
        found = self.read(result, arguments)
        y = np.asarray(found.answer, dtype=float)
        if not np.isfinite(y).all():
            return result, found, found.fault or "its answer is not finite"
        if not self.is_root or (found.fault is None and calls.has_fallen(y)):
            return result, found, found.fault
        absolute, relative = (0.0, _ROUNDED) if found.fault else self.tolerance
        size = np.abs(y) if self.is_elementwise else np.abs(y).max()
        reach = absolute + (relative + _ROUNDED) * np.where(size, size, 1.0)
        is_root = calls.rises_around(y, reach)
        return (
            result,
            found,
            None if is_root else found.fault or "it stopped where there is no root",
        )


class _Calls:
    """The library's calls of the user's functions, which are evaluated together."""

    def __init__(self, function: PlainFunction, iteration: Iteration) -> None:
        self._function, self._iteration = function, iteration
        self._last: tuple[bytes, Array] | None = None
        self._first: list[tuple[Array, Array]] = []

    def values(self, y: Any) -> Array:
        if type(y) is float and len(self._first) == 2 and self._iteration.layout == [()]:
            values = self._function(y)  # a loop of scalar roots makes most calls here
            self._last = np.float64(y).tobytes(), values
            return values
        if np.iscomplexobj(y):
            refuse(f"{self._iteration.name} was given complex numbers", _AS_PAIRS)
        point = np.array(y, dtype=float)
        key = point.tobytes() if len(self._iteration.layout) != 1 or point.size == 1 else None
        if key is not None and self._last is not None and self._last[0] == key:
            return self._last[1].copy()
        values = self._function(y if type(y) is float else point)
        if key is not None:
            self._last = key, values.copy()
        if len(self._first) < 2:
            self._first.append((point, values.copy()))
        return values

    def result(self, number: int, y: Any) -> Any:
        values, layout = self.values(y), self._iteration.layout
        if layout == [()]:
            return values[0]
        start = sum(prod(shape) for each in layout[:number] for shape in _listed(each))
        parts = []
        for shape in _listed(layout[number]):
            parts.append(values[start : (start := start + prod(shape))].reshape(shape)[()])
        return tuple(parts) if type(layout[number]) is list else parts[0]

    def _residual(self, y: Array, values: Array) -> Array:
        residual = values[: prod(_listed(self._iteration.layout[0])[0])]
        return np.abs(residual - y.ravel() if self._iteration.is_fixed_point else residual)

    def has_fallen(self, y: Array) -> bool:
        first = [self._residual(*pair) for pair in self._first]
        last = self._residual(y, self.values(y))
        if self._iteration.is_elementwise:
            return bool((last <= _FALLEN * np.minimum(first[0], first[-1])).all())
        return bool(last.max() <= _FALLEN * first[0].max())

    def rises_around(self, y: Array, reach: Array) -> bool:
        """Whether the residual is far larger on all sides, as it isn't at a jump or at a pole."""
        here, sides = self._residual(y, self.values(y)), []
        is_apart = self._iteration.is_elementwise or y.size == 1
        uneven = np.cos(np.arange(y.size) ** 2.0).reshape(y.shape)
        for direction in (1.0, -1.0) if is_apart else (1.0, -1.0, uneven, -uneven):
            try:
                point = y + direction * reach
                sides.append(self._residual(point, self.values(point)))
            except TraceError:
                raise
            except ArithmeticError, ValueError:  # that side is outside the function's domain
                sides.append(np.full(here.size, np.nan))
        around = (np.fmin if is_apart else np.fmax).reduce(sides)
        return not (around < 2 * here).any() and bool(np.isfinite(here).all())


_AS_PAIRS = "Solve for the real and imaginary parts, or use lifter.solve"


def _listed(shapes: Shape | list[Shape]) -> list[Shape]:
    return shapes if isinstance(shapes, list) else [shapes]


def _filled(template: Any, calls: _Calls, operands: Sequence[Array]) -> Any:
    kind = type(template)
    if kind is Callback:
        return partial(calls.result, template.number)
    if kind is _Traced:
        return operands[template.number][()]
    if kind is dict:
        return {key: _filled(item, calls, operands) for key, item in template.items()}
    if kind is tuple or kind is list:
        return kind([_filled(item, calls, operands) for item in template])
    return template.copy() if kind is np.ndarray else template


def _marked(value: Any, operands: list[Any]) -> Any:
    """The template of some arguments. What depends on x joins the operands."""
    kind = type(value)
    if kind is Callback or kind in (float, int, bool, str) or value is None:
        return value
    if kind is dict:
        return {key: _marked(item, operands) for key, item in value.items()}
    if kind is tuple or kind is list:
        return kind([_marked(item, operands) for item in value])
    if not depends(value):
        plain = real(value)
        return plain.copy() if type(plain) is np.ndarray else plain
    operands.append(asarray(value).copy())
    return _Traced(len(operands) - 1)


class _Together:
    """The user's functions as one, which returns all their results end to end."""

    def __init__(self, functions: Sequence[Callable[[Any], Any]], iteration: Iteration) -> None:
        self._functions, self._iteration = functions, iteration
        self.wants_float = False  # Python's floats raise where NumPy's don't
        self.first: Any = None  # what the first function last returned

    def __call__(self, y: Any) -> Any:
        y = call(float, y) if self.wants_float and type(y) is Scalar else y
        parts, layout = [], []
        for number, function in enumerate(self._functions):
            result = function(y.copy() if number and np.ndim(y) else y)
            is_several = type(result) is tuple and _returns_slopes(self._iteration)
            arrays = [
                r if type(r) is Scalar else asarray(r) for r in (result if is_several else [result])
            ]
            layout.append([a.shape for a in arrays] if is_several else arrays[0].shape)
            parts += arrays
        self._iteration.layout, self.first = layout, parts[0]
        return parts[0] if len(parts) == 1 else concatenated([asarray(p).ravel() for p in parts], 0)


def _returns_slopes(iteration: Iteration) -> bool:
    return any(iteration.arguments.get(name) is True for name in ("jac", "fprime", "fprime2"))


class Solved(NamedTuple):
    result: Any  # the library's, on plain values
    answer: Any  # traced
    value: Any  # traced: what the user's function gives there


def solved(
    iteration: Iteration,
    functions: Sequence[Callable[[Any], Any]],
    equation: Callable[[Any, Found], Any] | None = None,
    shape: Shape | None = None,
) -> Solved:
    """Run an iteration on traced functions of y alone, and record its answer as an inner solve.

    The equation is the first function, unless one is given. y has `shape`, or the library's.
    """
    operands: list[Any] = []
    iteration = replace(iteration, arguments=_marked(iteration.arguments, operands))
    together = _Together(functions, iteration)
    inner, shapes = InnerFunction(together), [] if shape is None else [shape]

    def on_values(y: Any) -> Array:
        if not shapes:
            shapes.append(np.shape(y))
            together.wants_float = type(y) is float
        return inner(np.asarray(y).reshape(shapes[0]))

    try:
        with warnings.catch_warnings(action="ignore"):  # the plain call gives them
            result, found, fault = iteration.perform(on_values, [a.__values__ for a in operands])
    except Exception as error:
        if not _is_librarys(error) or not inner.calls:
            raise
        raise failure(iteration.name, f"it raised {type(error).__name__}: {error}") from error
    if fault is not None:
        reads = [call.result for call in inner.calls] + operands
        y = unsolved(iteration.name, fault, found.answer, *reads)
        value = together.first
        return Solved(
            result,
            y,
            unsolved(iteration.name, fault, _last_value(iteration, on_values, found), value),
        )

    def condition(y: Any, _: Any) -> Any:
        first = together.first
        return equation(y, found) if equation else first - y if iteration.is_fixed_point else first

    iteration.traced = True, found.fault is None, found.state
    is_plain = equation is None and len(functions) == 1 and not iteration.is_fixed_point
    is_plain = is_plain and type(iteration.layout[0]) is not list
    values: list[Any] = []

    def last_call(y: Any) -> Any:
        returned = together(y)
        values.append(together.first)
        return returned

    y = implicit(
        iteration.name,
        np.reshape(found.answer, shapes[0]),
        last_call,
        iteration,
        *operands,
        earlier=inner.calls,
        tolerance=iteration.tolerance,
        condition=None if is_plain else condition,
    )
    return Solved(result, _like(y, found.answer), values[0])


def _last_value(iteration: Iteration, function: PlainFunction, found: Found) -> Any:
    shape = _listed(iteration.layout[0])[0]
    if not np.isfinite(found.answer).all():
        return np.full(shape, np.nan)[()]
    return function(found.answer)[: prod(shape)].reshape(shape)[()]


def _like(y: Any, plain: Any) -> Any:
    """With the type and the shape of the library's answer."""
    if type(plain) is float:
        return call(float, y if type(y) is Scalar else y.item())
    if type(y) is Scalar and not isinstance(plain, np.ndarray):
        return y
    shaped = asarray(y).reshape(np.shape(plain))
    return shaped if isinstance(plain, np.ndarray) else shaped[()]


def _is_librarys(error: Exception) -> bool:
    """Whether SciPy raised it, and not the user's function, which passes through our frames."""
    frames, traceback = [], error.__traceback__
    while traceback is not None:
        frames.append(traceback.tb_frame.f_code)
        traceback = traceback.tb_next
    is_ours = isinstance(error, TraceError) or InnerFunction.traced_at.__code__ in frames
    return not is_ours and not isinstance(error, TypeError | MemoryError)
