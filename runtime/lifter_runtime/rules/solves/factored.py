"""Factors of a matrix that depends on x. A solve with them needs only the matrix's equations."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.solves.kept import KeptFactors, Routine
from lifter_runtime.rules.solves.linear import solved
from lifter_runtime.rules.solves.matrices import Matrices
from lifter_runtime.rules.substitutes import Substitute
from lifter_runtime.tracing.values.array import TracedArray
from lifter_runtime.tracing.values.dispatch import Overriding, call
from lifter_runtime.tracing.values.operators import ArrayOperators


class Factored(Substitute):
    """`factor(a)` makes a routine for b. `build(a)` makes what a plain call returns."""

    remedy = "Only pass it on to be solved with"

    def __init__(
        self,
        name: str,
        matrix: Matrices,
        a: TracedArray,
        factor: Callable[[Array], Routine],
        build: Callable[[Array], Any],
    ) -> None:
        a = a.copy()  # the user's code may write to its matrix later
        super().__init__(lambda: build(a.__values__))
        self._name, self._matrix, self._a = name, matrix._replace(data=matrix.data.copy()), a
        self._factors = KeptFactors(factor)
        self._factors.of(a.__values__)  # to raise where the library does
        self.shape = matrix.pattern.shape

    def holding(self, build: Callable[[Array], Any]) -> Substitute:
        """A stand-in for another part of the factors, such as the pivots."""
        part = Substitute(lambda: build(self._a.__values__))
        part.remedy = self.remedy
        return part

    def solve(self, rhs: Any, trans: Any = "N") -> Any:
        routine = self._factors if trans in (0, "N") else partial(self._factors, trans=trans)
        return solved(self._name, self._matrix.transposed(trans), rhs, routine, self._a)


class LazyFactor(ArrayOperators, Overriding):
    """An array that holds a Cholesky factor, whose own equations are traced only if it is read.

    They have about n / 6 times as many terms as those of a solve with a matrix of order n.
    """

    def __init__(self, whole: Factored, lower: bool, trace: Callable[[], TracedArray]) -> None:
        self._whole, self._lower, self._trace = whole, lower, trace

    def as_whole(self, lower: bool) -> Factored | None:
        """What solves with the matrix itself, unless the array may have been written to."""
        return self._whole if lower == self._lower and "_array" not in vars(self) else None

    @cached_property
    def _array(self) -> TracedArray:
        return self._trace()

    def __depends__(self) -> bool:
        return True

    def __real__(self) -> Any:
        return self._array.__values__ if "_array" in vars(self) else self._whole.__real__()

    def __numbers__(self) -> TracedArray:
        return self._array

    def __override__(self, function: Any, args: Any, kwargs: Any) -> Any:
        def read(value: Any) -> Any:
            return self._array if value is self else value

        return call(function, *map(read, args), **{k: read(v) for k, v in kwargs.items()})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._array, name)

    def __getitem__(self, key: Any) -> Any:
        return self._array[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._array[key] = value

    def __len__(self) -> int:
        return len(self._array)
