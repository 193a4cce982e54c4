"""The replaceable linear solver of the Newton loop, and the cache of structural analyses."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from scipy.optimize import OptimizeResult

from lifter_runtime.linalg.damped import DampedLeastSquares
from lifter_runtime.linalg.direct.bordered import BorderedSolver
from lifter_runtime.solvers.points import LocalModel, Point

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


class NotConverged(np.linalg.LinAlgError):
    """An iterative method gave up, which says nothing about the matrix."""


class Factors(Protocol):
    def solve(self, b: np.ndarray) -> np.ndarray:
        """Solve with the lifted Jacobian, or raise `numpy.linalg.LinAlgError` with the cause."""


class LinearSolver(Protocol):
    """One is made for each call of `solve`, in each process that takes part."""

    prints: bool  # whether this process is the one that writes progress
    solves_quickly: bool  # whether a solve costs much less than factoring a new Jacobian

    def begin(self, start: Point) -> None:
        """Called once, before any other method."""

    def factor(self, local: LocalModel) -> Factors:
        """Prepare to solve with `local.matrix`, or raise `numpy.linalg.LinAlgError`."""

    def damped(self, local: LocalModel) -> DampedLeastSquares:
        """What solves for Levenberg-Marquardt steps with `local.matrix`."""

    def anywhere(self, happened: bool) -> bool:
        """Whether it happened in any process."""

    def finish(self, result: OptimizeResult) -> OptimizeResult:
        """The result that every process returns."""


class DirectSolver:
    prints = solves_quickly = True

    def begin(self, start: Point) -> None:
        pass

    def factor(self, local: LocalModel) -> Factors:
        solver = analysis_for(local.structure, "square", lambda: BorderedSolver(local.matrix))
        return solver.factor(local.matrix.data)

    def damped(self, local: LocalModel) -> DampedLeastSquares:
        sizes = local.rows, local.columns
        return analysis_for(
            local.structure, "damped", lambda: DampedLeastSquares(local.matrix, *sizes)
        )

    def anywhere(self, happened: bool) -> bool:
        return happened

    def finish(self, result: OptimizeResult) -> OptimizeResult:
        return result
