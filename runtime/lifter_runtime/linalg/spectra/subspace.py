"""The eigenvalues found so far, and ARPACK's search for more of them near a shift.

Their vectors span an invariant subspace. Projecting it out leaves just the other eigenvalues, so
none is found twice, and further copies of a multiple one come to light (Saad, 2011, section 4.2).
"""

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

from lifter_runtime.linalg.spectra.problem import Eigenproblem, ShiftedInverse

_TOLERANCE, _ROUGH = 1e-11, 0.1  # ARPACK's, for an answer and for an estimate
_RESTARTS, _BASIS = 5, 20  # past these, a closer shift is quicker than more iterations
# Where few eigenvalues are distinct, the Arnoldi basis breaks down again and again, and SciPy 1.18
# then writes past its arrays. A random diagonal of this size, below the tolerance, prevents that.
_BLUR = 1e-13
_CLOSER = 0.03  # the share of its distance to an estimate that the next shift keeps
_APPROACHES = 16
# ARPACK's errors are a share of the largest 1 / |λ - σ|, so much further eigenvalues are unsure.
_RANGE, _NOISY_RANGE = 1e4, 10
_NEW = 1e-3  # a unit vector that has less than this outside the subspace adds mostly its errors
_REAL = 1e-8  # an imaginary part below this share of the distance to the shift is rounding


class _OutOfProducts(Exception):
    pass


class InvariantSubspace:
    """`values` has both members of each complex pair, and `noises` their rounding errors."""

    def __init__(self, problem: Eigenproblem) -> None:
        self.problem, self.basis = problem, np.empty((0, problem.size))
        self.values, self.noises = np.empty(0, complex), np.empty(0)
        self.discs: list[tuple[complex, float]] = []  # that have been searched

    def outside(self, v: np.ndarray) -> np.ndarray:
        """The part of v that is orthogonal to the subspace."""
        if not self.values.size:
            return v
        if np.iscomplexobj(v):
            return self.outside(v.real.copy()) + 1j * self.outside(v.imag.copy())
        return v - (self.basis @ v) @ self.basis

    def extend(self, shift: complex, count: int) -> ShiftedInverse | None:
        """By up to `count` eigenvalues near the shift. It gives the inverse that found some."""
        problem, tolerance = self.problem, _TOLERANCE
        for _ in range(_APPROACHES):
            inverse = problem.inverse(shift)
            values, vectors = self.nearest(inverse, count, tolerance)
            if values.size:
                distances = np.abs(values - inverse.shift)
                reach = distances[0] * (_RANGE if tolerance == _TOLERANCE else _NOISY_RANGE)
                for k in np.flatnonzero(distances <= reach):
                    self._add(values[k], vectors[:, k], distances[k])
                self.discs.append((inverse.shift, min(reach, distances[-1])))
                return inverse
            estimates, _ = self.nearest(inverse, 1, _ROUGH)
            if not estimates.size:
                break
            # A cluster that is too tight from here spreads out when seen from nearby.
            step = _CLOSER * (inverse.shift - estimates[0])
            step *= max(problem.clearance / abs(step), 1)
            shift = off_axis(estimates[0] + step, abs(step))
            tolerance = min(max(problem.noise / abs(step), _TOLERANCE), _ROUGH)
        return None

    def nearest(
        self, inverse: ShiftedInverse, count: int, tolerance: float = _TOLERANCE
    ) -> tuple[np.ndarray, np.ndarray]:
        """The finite eigenvalues outside the subspace that converge, nearest first, and vectors."""
        size, start = self.problem.size, self.outside(inverse.sample)
        scale = np.abs(start).max()  # since ARPACK's tolerance is absolute for tiny eigenvalues
        values, vectors = np.empty(0, complex), np.empty((size, 0))
        if not scale:
            return values, vectors
        length = min(max(2 * count + 2, _BASIS), size)
        left, blur = _RESTARTS * length, _BLUR * self.problem.random.uniform(-1, 1, size)

        def product(v: np.ndarray) -> np.ndarray:
            nonlocal left
            if (left := left - 1) < 0:
                raise _OutOfProducts
            return self.outside(inverse(v) / scale + blur * v)

        operator = LinearOperator((size, size), product, dtype=start.dtype)
        options = {"ncv": length, "maxiter": 2 * left, "tol": tolerance, "v0": start / scale}
        try:
            values, vectors = eigs(operator, count, rng=self.problem.random, **options)
        except _OutOfProducts, ArpackError:
            # The nearest may stand apart from a cluster.
            return self.nearest(inverse, 1, tolerance) if count > 1 else (values, vectors)
        order = np.argsort(-np.abs(values), kind="stable")
        order = order[np.abs(values[order]) * scale * self.problem.bounds.horizon > 1]
        return inverse.shift + 1 / (scale * values[order]), vectors[:, order]

    def _add(self, value: complex, vector: np.ndarray, distance: float) -> None:
        noise, vector = self.problem.noise_of(vector), self.outside(vector)
        if np.linalg.norm(vector) < _NEW:
            return
        # In this phase the real and imaginary parts are orthogonal, and the first is the longer.
        vector = vector * np.exp(-0.5j * np.angle(vector @ vector))
        is_real = abs(value.imag) <= _REAL * distance
        values = [value.real] if is_real else [value, value.conjugate()]
        for each, part in zip(values, (vector.real, vector.imag), strict=False):
            part = self.outside(part.copy())
            if length := np.linalg.norm(part):
                self.basis = np.vstack([self.basis, part / length])
                self.values = np.append(self.values, each)
                self.noises = np.append(self.noises, noise)


def off_axis(shift: complex, distance: float) -> complex:
    """A real shift, which is cheaper, if the imaginary part is less than this distance."""
    return complex(shift.real, abs(shift.imag)) if abs(shift.imag) > distance else shift.real
