"""The replaceable linear solver of the Newton loop, and the cache of structural analyses."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from lifter_runtime.linalg.bordered import BorderedSolver
from lifter_runtime.solvers.points import Linearization

Analysis = TypeVar("Analysis")

_analyses: WeakKeyDictionary[Any, dict[Hashable, Any]] = WeakKeyDictionary()
_lock = Lock()


def analysis_for(structure: Any, key: Hashable, analyse: Callable[[], Analysis]) -> Analysis:
    """What `analyse` gave for this structure and key. It must not refer to the structure."""
    with _lock:
        known = _analyses.setdefault(structure, {})
    if key not in known:
        known[key] = analyse()
    return known[key]


class Factors(Protocol):
    def solve(self, b: np.ndarray) -> np.ndarray:
        """Solve with the lifted Jacobian, or raise `numpy.linalg.LinAlgError` with the cause."""


class LinearSolver(Protocol):
    """One is made for each call of `solve`."""

    prints: bool  # whether this process is the one that writes progress

    def factor(self, local: Linearization) -> Factors:
        """Prepare to solve with `local.matrix`, or raise `numpy.linalg.LinAlgError`."""


class DirectSolver:
    prints = True

    def factor(self, local: Linearization) -> Factors:
        solver = analysis_for(local.structure, "square", lambda: BorderedSolver(local.matrix))
        return solver.factor(local.matrix.data)


LINEAR_SOLVERS: dict[str, Callable[[], LinearSolver]] = {"direct": DirectSolver}
