"""The replaceable linear solver of the Newton loop."""

from typing import Protocol

import numpy as np
from scipy.optimize import OptimizeResult

from lifter_runtime.linalg.damped import DampedLeastSquares
from lifter_runtime.linalg.factoring import Factorization
from lifter_runtime.solvers.points import LocalModel, Point


class NotConverged(np.linalg.LinAlgError):
    """An iterative method gave up, which says nothing about the matrix."""


class LinearSolver(Protocol):
    """One is made for each call of `solve`, in each process that takes part."""

    prints: bool  # whether this process is the one that writes progress
    solves_quickly: bool  # whether a solve costs much less than factoring a new Jacobian

    def begin(self, start: Point) -> None:
        """Called once, before any other method."""

    def factor(self, local: LocalModel) -> Factorization:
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

    def factor(self, local: LocalModel) -> Factorization:
        return local.jacobian.factor()

    def damped(self, local: LocalModel) -> DampedLeastSquares:
        return local.jacobian.pattern.damped

    def anywhere(self, happened: bool) -> bool:
        return happened

    def finish(self, result: OptimizeResult) -> OptimizeResult:
        return result
