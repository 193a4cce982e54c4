"""Levenberg-Marquardt steps on the lifted system, for `least_squares` and as `solve`'s fallback.

Each step minimises |F + J p|² + μ |scales * p|². The damping μ follows how well that model
predicted the last step, and the scales are J's column norms, as in Moré (1978), "The
Levenberg-Marquardt algorithm: implementation and theory".
"""

from typing import NamedTuple

import numpy as np

from lifter_runtime.linalg.factoring import SingularMatrix
from lifter_runtime.solvers.linear import LinearSolver
from lifter_runtime.solvers.points import EPSILON, LocalModel, Point, Problem, largest, norm

# The damping μ is relative to JᵀJ with its diagonal scaled to one.
_FIRST, _LEAST, _MOST = 1e-6, 1e-32, 1e300
_RELEASE = 1e-8
_SUFFICIENT = 1e-4


class _Proposal(NamedTuple):
    step: np.ndarray
    gain: float  # the share of |F|² that the linear model removes
    curvature: float  # |J p|² / |p|², scaled: the damping that would halve this step


class Marquardt:
    """Keeps the damping from one step to the next."""

    def __init__(self, problem: Problem, tol: float, linear: LinearSolver) -> None:
        self._problem, self._tol, self._linear = problem, max(tol, EPSILON), linear
        self._mu, self._last_length = _FIRST, np.inf
        self.scales = np.ones(problem.start.x.size)
        self.last_step: np.ndarray | None = None  # the one that was too small to be worth taking

    def step(self, local: LocalModel) -> Point | None:
        """A point with a smaller residual, or None if there is none to see."""
        # By its column's norm alone, an unknown that F hardly feels would be sent arbitrarily far.
        least = local.point.norm / np.maximum(np.abs(local.point.x), 1.0)
        self.scales = np.maximum(local.jacobian.column_norms(), least)
        first_mu = self._mu
        return self._raise_damping(local) or self._release_damping(local, first_mu)

    def _raise_damping(self, local: LocalModel) -> Point | None:
        shrink, self.last_step = 2.0, None
        while self._mu < _MOST:
            proposal = self._propose(local)
            if proposal is None:
                self._mu *= 1e4
                continue
            if self._is_negligible(local, proposal):
                self.last_step = proposal.step
                return None
            if point := self._try(local, proposal):
                return point
            self._mu += (shrink - 1) * (self._mu + proposal.curvature)
            shrink *= 2
        return None

    def _release_damping(self, local: LocalModel, mu: float) -> Point | None:
        """The step may be small only because damping hides J's small singular values."""
        while mu > _LEAST:
            self._mu = mu = max(mu * _RELEASE, _LEAST)
            proposal = self._propose(local)
            if proposal is None:
                break
            if not self._is_negligible(local, proposal):
                if point := self._try(local, proposal):
                    return point
                break
        self._mu = _FIRST
        return None

    def _propose(self, local: LocalModel) -> _Proposal | None:
        matrix, rows, columns, size = local.matrix, local.rows, local.columns, local.point.norm
        solver = self._linear.damped(local)
        try:
            step = solver.step(matrix, local.point.F / size, self.scales, self._mu)
        except SingularMatrix:
            return None
        change, length = norm((matrix @ step)[:rows]), norm(self.scales * step[:columns])
        gain = change * change + 2 * self._mu * length * length
        if not gain < 4:  # it is at most one, unless the solve was ruined by rounding
            return None
        return _Proposal(size * step[:columns], gain, (change / length) ** 2 if length else 0.0)

    def _is_negligible(self, local: LocalModel, proposal: _Proposal) -> bool:
        if proposal.gain <= max(self._tol**2, 4 * EPSILON):
            return True
        x = np.abs(local.point.x)
        zero = EPSILON * max(largest(x), largest(self._problem.start.x))
        return bool((np.abs(proposal.step) <= self._tol * x + min(zero, EPSILON)).all())

    def _try(self, local: LocalModel, proposal: _Proposal) -> Point | None:
        """Accept the step if F agrees with the model, and adapt the damping to how well it does."""
        here = local.point
        trial = self._problem.at(here.x + proposal.step, here)
        if trial is None:
            return None
        share, length = trial.norm / here.norm, largest(proposal.step)
        agreement = (1 - share * share) / proposal.gain
        if length < self._last_length / 2 and local.excess(trial) == 0:
            agreement = 1.0  # F is all rounding, and only the shrinking steps show progress
        if not agreement > _SUFFICIENT:
            return None
        if agreement < 0.25:
            self._mu += self._mu + proposal.curvature
        elif agreement > 0.75:
            self._mu = max(self._mu * np.clip(abs(1 - agreement), 1e-3, 1 / 3), _LEAST)
        self._last_length = length
        return trial
