"""Run a function once, on a copy of what it reaches, and record what it computes."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from types import CodeType
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from lifter_runtime.errors import SizeChanged, TraceError
from lifter_runtime.graph import sites
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import PARAMETERS, POINT
from lifter_runtime.graph.record import Structure, Trace, numbers_on
from lifter_runtime.graph.tape import FIRST_ARRAY_ADDRESS, Tape, flatten
from lifter_runtime.tracing.nesting import Form, Nesting, NotNumbers, take_result_apart
from lifter_runtime.tracing.values.array import TracedArray, asarray, locate
from lifter_runtime.tracing.values.dispatch import refuse, scope
from lifter_runtime.tracing.values.scalar import SCALARS
from lifter_runtime.tracing.values.storage import Storage
from lifter_runtime.tracing.world.copier import Memo
from lifter_runtime.tracing.world.marks import Lifting, lifting
from lifter_runtime.tracing.world.membrane import Membrane
from lifter_runtime.tracing.world.snapshot import snapshot

# The code of functions that write into a large array which they didn't make.
_writers: WeakSet[Any] = WeakSet()


type Where = int | str  # an argument's position among all of them, or its keyword


class Parameters(NamedTuple):
    """The arguments that are inputs beside x. They are traced too, but have no columns."""

    places: tuple[Where, ...]
    nesting: Nesting
    values: Array


@dataclass(slots=True)
class Returned:
    """What a function first returned. Its later results, on any branch, are ravelled alike."""

    allows_complex: bool = False
    is_known: bool = False
    nesting: Nesting | None = None


@dataclass(frozen=True)
class Call:
    """A function, with every argument but x. To its users, it maps a real array to a real array."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    place: Where | tuple[Where, ...]  # where x goes, or each of its items
    bounds: tuple[Array, Array] | None = None  # on the ravelled x, outside which it isn't called
    frozen: Memo | None = None  # in a snapshot, what takes the place of each of the user's objects
    nesting: Nesting | None = None  # that of x, unless the function takes one real array
    parameters: Parameters | None = None
    returned: Returned = field(default_factory=Returned)

    def run(self, x: Any, copy: Callable[[Any], Any] = lambda v: v, parameters: Any = None) -> Any:
        function, (args, kwargs) = copy(self.function), self.arguments(x, copy, parameters)
        return function(*args, **kwargs)

    def arguments(
        self, x: Any, copy: Callable[[Any], Any] = lambda v: v, parameters: Any = None
    ) -> tuple[list[Any], dict[str, Any]]:
        """All of them. A trace gives its own vector of the parameters."""
        args = list(map(copy, self.args))
        kwargs = {name: copy(value) for name, value in self.kwargs.items()}
        if self.nesting is not None:
            x = self.nesting.unravel(x, copy)
        if type(self.place) is int and self.parameters is None:  # the usual case, kept short
            args.insert(self.place, x)
            return args, kwargs
        given = dict(zip(self.places, x if isinstance(self.place, tuple) else (x,), strict=True))
        if self.parameters is not None:
            places, nesting, values = self.parameters
            items = nesting.unravel(values if parameters is None else parameters, copy)
            given.update(zip(places, items, strict=True))
        for position in sorted(place for place in given if not isinstance(place, str)):
            args.insert(position, given[position])
        return args, kwargs | {name: v for name, v in given.items() if isinstance(name, str)}

    @property
    def places(self) -> tuple[Where, ...]:
        return self.place if isinstance(self.place, tuple) else (self.place,)

    def at(self, values: Array | None) -> Call:
        """The same call for other values of its parameters."""
        if self.parameters is None or values is None:
            return self
        return replace(self, parameters=self.parameters._replace(values=values))

    def input_form(self, shape: tuple[int, ...]) -> Form:
        """How to show an x that has this shape here."""
        return self.nesting or shape

    def output_form(self, shape: tuple[int, ...]) -> Form:
        """The same for F, once the function has run."""
        nesting = self.returned.nesting
        return nesting if nesting is not None and shape == (nesting.size,) else shape

    def plain(self, x: Array) -> Array:
        """The ravelled result of the function as it is written. It may be the function's buffer."""
        return self.plain_at(x.copy("K") if x.ndim else x[()])

    def plain_at(self, x: Any) -> Array:
        """The same for an x that the function may keep or change."""
        token = scope.set(None)
        try:
            result = self.run(x)
            if type(result) is not np.ndarray or result.dtype != float or self.returned.nesting:
                result = as_output(result, self).__values__.astype(float)
        finally:
            scope.reset(token)
        return result.ravel()

    def snapshot(self) -> Call:
        """The same call on copies of all that it reaches."""
        roots, memo = snapshot(self.roots)
        if self.frozen is not None:
            memo = {key: (a, memo.get(id(b), (b, b))[1]) for key, (a, b) in self.frozen.items()}
        return self.on(roots, memo)

    @property
    def roots(self) -> tuple[Any, ...]:
        """All that it holds of the user's world."""
        trees = self.nesting and self.nesting.tree, self.parameters and self.parameters.nesting.tree
        return dict(self.kwargs), *trees, self.function, *self.args

    def on(self, roots: tuple[Any, ...], frozen: Memo | None = None) -> Call:
        """The same call on copies of its `roots`."""
        kwargs, tree, its_tree, function, *args = roots
        given = self.parameters
        return replace(
            self,
            function=function,
            args=tuple(args),
            kwargs=kwargs,
            frozen=frozen,
            nesting=self.nesting and self.nesting.on(tree),
            parameters=given and given._replace(nesting=given.nesting.on(its_tree)),
        )

    @property
    def code(self) -> Any:
        """That of the function that the user wrote, if there is one."""
        return next(_users_code((self.function, *self.args)), None)

    @property
    def place_in_source(self) -> tuple[str, int] | None:
        code = self.code
        return (code.co_filename, code.co_firstlineno) if code else None


def inside_bounds(bounds: tuple[Array, Array] | None, x: Array, target: Array) -> Array:
    """The target, but each entry that it puts outside moves the other way from x."""
    if bounds is None:
        return target
    lower, upper = bounds
    is_outside = (target < lower) | (target > upper)
    return np.clip(np.where(is_outside, 2 * x - target, target), lower, upper)


def _users_code(value: Any) -> Iterator[CodeType]:
    """Through wrappers, and through the adapters that solvers put round a function."""
    if isinstance(value, tuple):
        for item in value:
            yield from _users_code(item)
    elif isinstance(value, partial):
        yield from _users_code(value.func)
    elif callable(value):
        function = inspect.unwrap(value)
        code = getattr(function, "__code__", None) or getattr(function.__call__, "__code__", None)
        if code is not None and sites.is_users_file(code.co_filename):
            yield code


sites.entry_points.add(id(Call.run.__code__))


def trace(
    call: Call, x: Array, lifts: Lifting, *, locate: bool = False, careful: bool = False
) -> Trace:
    """Record `call` at x. With `locate`, note where in the source each operation is.

    `careful` gives up two short cuts: large arrays are copied before they are written, and every
    comparison of scalars is decided at once.
    """
    lends = not careful and not (_writers and call.code in _writers)
    membrane = Membrane(Tape(x.size, locate, decides_at_once=careful), lends, call.frozen)
    try:
        return _record(call, x, lifts, membrane)
    except TraceError, SizeChanged:
        raise
    except Exception:
        if not membrane.memory.has_lent:
            raise
    recorded = _record(call, x, lifts, Membrane(Tape(x.size, locate), False, call.frozen))
    if call.code is not None:
        _writers.add(call.code)
    return recorded


def _record(call: Call, x: Array, lifts: Lifting, membrane: Membrane) -> Trace:
    tape, values = membrane.tape, x.copy()
    tape.given[FIRST_ARRAY_ADDRESS] = x.ravel()
    tokens = scope.set(membrane), lifting.set(lifts)
    try:
        unknowns = TracedArray(values, Storage(values, tape, tape.record(POINT, (), x.size)))
        if not x.flags.c_contiguous:
            unknowns = unknowns.copy("F")  # as `ravel` and `reshape` can tell
        result = call.run(unknowns if x.ndim else unknowns[()], membrane.copy, _inputs(call, tape))
        if tape.failure is not None:
            raise tape.failure
        return _finish(membrane, x, as_output(result, call))
    except Exception as error:
        # NumPy reports a failed conversion in its own words, which hides the cause.
        if tape.failure is not None and error is not tape.failure:
            raise tape.failure from None
        if tape.unsolved is not None and not isinstance(error, TraceError):
            raise tape.unsolved from error
        raise
    finally:
        membrane.release()
        scope.reset(tokens[0])
        lifting.reset(tokens[1])


def _inputs(call: Call, tape: Tape) -> TracedArray | None:
    """The parameters, as traced values."""
    if call.parameters is None:
        return None
    tape.parameters[PARAMETERS] = call.parameters.values
    values = call.parameters.values.copy()
    return TracedArray(values, Storage(values, tape, tape.record(PARAMETERS, (), values.size)))


def as_output(result: Any, call: Call) -> TracedArray:
    """What the function returned, as one real array."""
    returned = call.returned
    if returned.nesting is None and _is_real_array(result):  # the usual case, kept short
        returned.is_known = True
        return result if type(result) is TracedArray else asarray(result)
    try:
        nesting, output = take_result_apart(result, returned.nesting)
        leaves = () if returned.allows_complex or nesting is None else nesting.leaves
        for leaf in leaves:
            if leaf.is_complex:
                raise NotNumbers(leaf.path, "complex values")
    except NotNumbers as error:
        refuse(
            f"the function returned {error.held}" + f" in F{error.path}" * bool(error.path),
            "Return real numbers; for a complex r, np.concatenate([r.real, r.imag])",
            call.place_in_source,
        )
    if not returned.is_known:
        returned.is_known, returned.nesting = True, nesting
    return asarray(output)


def _is_real_array(result: Any) -> bool:
    kind = type(result)
    if kind is list or kind is tuple:
        return SCALARS.issuperset(map(type, result))
    return result.dtype.kind == "f" if kind is TracedArray else kind in SCALARS


def _finish(membrane: Membrane, x: Array, output: TracedArray) -> Trace:
    tape = membrane.tape
    outputs = locate(output, output.shape) if output.size else Index.range(0)
    lifted = [flatten(lift.values) for lift in tape.lifts]
    return Trace(
        Structure.of(tape, (x.shape, output.shape), outputs),
        numbers_on(tape),
        np.concatenate([x.ravel(), *lifted]) if lifted else x.ravel(),
        output.__values__,
        tape.volatile or bool(tape.texts),
        tuple(dict.fromkeys(place for _, place in tape.texts)),
        tuple(membrane.codes.values()),
        membrane.sees_originals or bool(tape.texts),
        tape.site_table.sites if tape.site_table else [],
        tape.instruction_sites,
        tape.scalar_sites,
    )
