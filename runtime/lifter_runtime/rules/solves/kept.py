"""Routines that keep their factors, so that a `System` need not factor a matrix twice."""

import hashlib
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from lifter_runtime.graph.index import Array

type Routine = Callable[..., Array]

# Two factorisations that differ by more than this would pass for a fault in the trace.
_SAME_ANSWER = 1e-12


class KeptFactors:
    """A routine of a matrix and b, which factors again only if the matrix has changed.

    `factor(a)` gives a function of b and of any options.
    """

    def __init__(self, factor: Callable[[Array], Routine]) -> None:
        self._factor = factor
        self._last: tuple[Array, Routine] | None = None

    def of(self, a: Array) -> Routine:
        last = self._last  # another thread may replace it
        if last is None or not np.array_equal(last[0], a):
            a = a.copy()
            last = self._last = a, self._factor(a)
        return last[1]

    def __call__(self, a: Array, b: Array, **options: Any) -> Array:
        return self.of(a)(b, **options)

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return KeptFactors, (self._factor,)


class ConstantFactors:
    """A routine of b alone, which calls `factor()` on first use. Equal ones are one object."""

    def __init__(self, recipe: bytes) -> None:
        self._recipe = recipe
        self._solve: Routine | None = None

    @classmethod
    def made_by(cls, factor: Callable[..., Routine], *arguments: Any) -> ConstantFactors:
        """Pickling copies the arguments, which the user's code may write to later."""
        recipe = pickle.dumps(partial(factor, *arguments))
        return _KNOWN.setdefault(hashlib.sha256(recipe).digest(), cls(recipe))

    def __call__(self, b: Array) -> Array:
        if self._solve is None:
            self._solve = pickle.loads(self._recipe)()
        return self._solve(b)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return ConstantFactors, (self._recipe,)


_KNOWN: WeakValueDictionary[bytes, ConstantFactors] = WeakValueDictionary()


def lu_routine(a: Array) -> Routine:
    from scipy.linalg import lu_factor, lu_solve

    return partial(lu_solve, lu_factor(a))


def if_equivalent(factor: Callable[[], Routine], routine: Routine, order: int) -> Routine:
    """Factors in place of a routine of b, unless ill conditioning makes their answers differ."""
    b = np.random.default_rng(0).uniform(1, 2, order)
    try:
        solve, wanted = factor(), routine(b)
        return (
            solve if abs(solve(b) - wanted).max() <= _SAME_ANSWER * abs(wanted).max() else routine
        )
    except np.linalg.LinAlgError:
        return routine
