"""A function's other arguments as inputs, which are traced like x."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lifter_runtime.api.arguments import Unknown
from lifter_runtime.checking.parameters import steps_by_leaf
from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array
from lifter_runtime.tracing.nesting import Nesting, duplicate, take_apart
from lifter_runtime.tracing.trace import Call, Parameters, Where

# Two results are the same to within these shares of their size, and of their change over a step.
_OF_SIZE, _OF_CHANGE = 1e-9, 1e-4


@dataclass(frozen=True)
class _AtFixedPoint(Call):
    """x is among its constant arguments. Each run gets a copy, as the function may write in it."""

    held: frozenset[int] = frozenset()  # the ids of the arguments that make up x

    def run(self, x: Any, copy: Callable[[Any], Any] = lambda v: v, parameters: Any = None) -> Any:
        return super().run(x, lambda v: copy(duplicate(v) if id(v) in self.held else v))


def in_arguments(call: Call, x: Array, names: Sequence[str], option: str) -> tuple[Call, Array]:
    """The function at this x as one of the named arguments, and their present values."""
    args, kwargs = call.arguments(x.copy("K") if x.ndim else x[()])
    unknown = Unknown(call.function, names, option)
    other, given = unknown.taken_from(tuple(args), kwargs)
    for place, name in zip(other.places, names, strict=True):
        if place in call.places:
            raise ValueError(f"{option} names {name!r}, but that holds x")
    nesting, values = take_apart(given, list(map(str, unknown.slots)), is_exact=True)
    assert nesting is not None
    if not nesting.size:
        raise ValueError(f"there are no numbers in {', '.join(map(str, unknown.slots))}")
    held = frozenset(id(kwargs[p] if isinstance(p, str) else args[p]) for p in call.places)
    fields = other.function, other.args, other.kwargs, other.place
    fixed = _AtFixedPoint(*fields, returned=call.returned, held=held)
    with np.errstate(all="ignore"):
        nesting = _with_counts(fixed, nesting, values, given)
    is_count = np.repeat([leaf.is_count for leaf in nesting.leaves], np.diff(nesting.starts))
    bounds = np.where(is_count, values, -np.inf), np.where(is_count, values, np.inf)
    return replace(fixed, nesting=nesting, bounds=bounds), values


def with_parameters(call: Call, x: Array, names: Sequence[str]) -> Call:
    """The same call, in which these arguments are inputs too."""
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"parameters must be the names of arguments, not {names!r}")
    other, values = in_arguments(call, x, names, "parameters")
    assert other.nesting is not None
    args, kwargs = other.arguments(values)
    taken: tuple[Where, ...] = (*call.places, *other.places)
    return replace(
        call,
        args=tuple([value for place, value in enumerate(args) if place not in taken]),
        kwargs={name: value for name, value in kwargs.items() if name not in taken},
        parameters=Parameters(other.places, other.nesting, values),
    )


@contextmanager
def counting_as_x(names: Sequence[str]) -> Iterator[None]:
    """A refusal speaks of x, and may mean one of these."""
    try:
        yield
    except TraceError as error:
        error.add_note(f"What is said of x holds here for {', '.join(map(str, names))}.")
        raise


def _with_counts(call: Call, nesting: Nesting, values: Array, given: tuple[Any, ...]) -> Nesting:
    """Integers become floats, as in `lam=1`, unless the function fails then, as `range(n)` does."""
    parts = nesting.parts(given, "")
    if all(_is_floats(part) for part in parts):
        return nesting
    wanted = replace(call, nesting=None).plain_at(duplicate(given)).copy()
    whole = {k for k, part in enumerate(parts) if np.asarray(part).dtype.kind in "biu"}

    def keeping(counts: set[int]) -> Nesting:
        leaves = [leaf._replace(is_count=k in counts) for k, leaf in enumerate(nesting.leaves)]
        return Nesting(nesting.tree, leaves, nesting.names)

    def result(counts: set[int], at: Array = values) -> Array | None:
        try:
            return replace(call, nesting=keeping(counts)).plain(at).copy()
        except Exception:
            return None

    counts: set[int] = set()
    if (got := result(counts)) is None:
        counts = {k for k in whole if result(whole - {k}) is None}
        got = result(counts)
    if got is not None and got.size == wanted.size:
        if np.array_equal(got, wanted, equal_nan=True):
            return keeping(counts)
        moved = result(counts, values + steps_by_leaf(keeping(counts), values))
        change = np.abs(moved - got) if moved is not None and moved.size == got.size else 0.0
        allowed = _OF_SIZE * np.abs(wanted) + _OF_CHANGE * np.nanmax(change, initial=0.0)
        is_random = not np.array_equal(result(counts), got, equal_nan=True)
        if is_random or not (np.abs(got - wanted) > allowed).any():
            return keeping(counts)
    names = [leaf.path for leaf, p in zip(nesting.leaves, parts, strict=True) if not _is_floats(p)]
    raise TypeError(
        f"the function doesn't give the same result when {', '.join(names)} is made of plain "
        "floats, as an input must be. Pass floats or an array of them, and convert them inside"
    )


def _is_floats(value: Any) -> bool:
    is_plain = type(value) is np.ndarray or isinstance(value, (float, complex, np.generic))
    return is_plain and np.asarray(value).dtype.kind in "fc"


class Setter:
    """Reads and writes the named parameters in their vector."""

    def __init__(self, nesting: Nesting | None) -> None:
        self.nesting = nesting
        self._parts = dict(zip(nesting.names, nesting.items(), strict=True)) if nesting else {}
        self._numbers = {
            name: span.start
            for name, (part, span) in self._parts.items()
            if part.tree is None and part.size == 1 and not part.leaves[0].shape
        }

    def part(self, name: str) -> tuple[Nesting, slice]:
        if name not in self._parts:
            known = f"the parameters {', '.join(self._parts)}" if self._parts else "no parameters"
            raise ValueError(
                f"the system has {known}. To vary {name!r}, freeze the function with "
                f"parameters={(*self._parts, name)!r}"
            )
        return self._parts[name]

    def values_in(self, vector: Any) -> dict[str, Any]:
        return {name: part.unravel(vector[span]) for name, (part, span) in self._parts.items()}

    def updated(self, vector: Any, changes: Mapping[str, Any]) -> Array:
        vector = vector if vector is None else vector.copy()
        for name, value in changes.items():
            if isinstance(value, float) and name in self._numbers:  # the usual case, kept short
                vector[self._numbers[name]] = value
                continue
            part, span = self.part(name)
            try:
                vector[span] = part.ravel(value, name)
            except ValueError as error:
                raise ValueError(f"{error}. Freeze the function again with this value") from None
        return vector
