"""Evidence that no eigenvalue outside a subspace lies to the right of a line.

A random vector v is multiplied by rational functions r(J), each with |r| ≥ 1 wherever such an
eigenvalue could be. If there were one, with the unit left eigenvector w, then |wᴴ v| could only
grow. So once v is shorter than `RISK`, either there is none, or wᴴ v began that small by chance.
This holds for multiple eigenvalues, and however far from normal J is. Otherwise v turns towards
the eigenvector, and shows where to look.

The factors are Cayley transforms, as in the ADI iteration. Like its shifts (Benner, Kürschner and
Saak, 2014), each pole is the mirror image of a Ritz value of what remains of v.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from lifter_runtime.linalg.spectra.enclosure import RISK
from lifter_runtime.linalg.spectra.problem import ShiftedInverse
from lifter_runtime.linalg.spectra.subspace import InvariantSubspace, off_axis

# A pole is used this many times, to repay its factors, and then for as long as v shrinks so fast.
_FEWEST_STEPS, _MOST_STEPS, _WORTHWHILE = 6, 100, 0.75
_GROWN = 1e4  # past this, v shows an eigenvalue, and further steps add nothing
_INDEX = 3  # steps in which the infinite eigenvalues of constraints may grow, before they vanish
# The zeros on offer, by their distance from the line as a multiple of the pole's.
_ZEROS = 2.0 ** np.r_[-3:4:0.5, 4:12, 60]
_INDEPENDENT = 1e-11  # for the eigenvalues of a Gram matrix
_SLACK = 0.1  # of a region's width, since an eigenvalue may lie exactly on a bound
_FAINT = 0.03  # a Ritz vector with less than this share of v is ignored


class Region(NamedTuple):
    """Real parts from `line` to `right`, and imaginary parts up to `height` in size."""

    line: float
    right: float
    height: float

    def holds(self, seen: RitzValue) -> bool:
        """Whether it is surely past the line, and about within the bounds."""
        slack, value = seen.error + _SLACK * (self.right - self.line), seen.value
        is_across = self.line + seen.error < value.real < self.right + slack
        return is_across and abs(value.imag) < self.height + slack


class RitzValue(NamedTuple):
    """An estimate of an eigenvalue."""

    value: complex
    error: float


class RandomProbe:
    """Its evidence stays good while the region only shrinks and the subspace only grows."""

    def __init__(self, subspace: InvariantSubspace) -> None:
        self._subspace, self.length = subspace, np.inf
        self._v = np.empty(0)
        self._steps: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_FEWEST_STEPS)

    @property
    def has_vanished(self) -> bool:
        return self.length < RISK

    def shrink(self, inverse: ShiftedInverse, region: Region) -> None:
        """By factors whose pole is the inverse's shift, which must be to the right of the line."""
        outside, problem = self._subspace.outside, self._subspace.problem
        if not self.length <= problem.size:  # it has grown, so a new one is better
            self._v, self.length = problem.random.standard_normal(problem.size), 1.0
        self._keep(outside(self._v))
        self._steps.clear()
        step, first = _complex_step if inverse.shift.imag else _real_step, self.length
        for count in range(1, _MOST_STEPS):
            if self.has_vanished:
                return
            image = outside(inverse(self._v))
            self._steps.append((self._v, image))
            gain = self._keep(step(self._v, image, inverse.shift, region))
            has_grown = count > _INDEX and self.length > _GROWN * first
            if has_grown or (count >= _FEWEST_STEPS and gain > _WORTHWHILE):
                break
        self._keep(outside(self._v))

    def ritz_values(self, shift: complex) -> list[RitzValue]:
        """The Ritz values of the last steps, the one that has most of v first."""
        vectors, images = (np.array(each) for each in zip(*self._steps, strict=True))
        squares, axes = np.linalg.eigh(vectors @ vectors.T)
        kept = squares > _INDEPENDENT * squares[-1]
        to_basis = (axes[:, kept] / np.sqrt(squares[kept])).T
        basis, images = to_basis @ vectors, to_basis @ images
        projected = basis @ images.T
        values, ritz = np.linalg.eig(projected)
        rest = images - projected.T @ basis
        errors = np.sqrt(np.abs(np.sum(ritz.conj() * (rest.conj() @ rest.T @ ritz), axis=0)))
        shares = np.abs(np.linalg.lstsq(ritz, basis @ self._v)[0])
        values = np.where(values == 0, 1 / self._subspace.problem.bounds.horizon, values)
        # An error as large as the value leaves only the order of magnitude.
        errors = np.minimum(errors / np.abs(values), 1) / np.abs(values)
        order = np.argsort(-shares)[: np.count_nonzero(shares >= _FAINT * shares.max())]
        return [RitzValue(shift + 1 / complex(values[k]), errors[k]) for k in order]

    def _keep(self, v: np.ndarray) -> float:
        gain = float(np.linalg.norm(v))
        self._v, self.length = v / (gain or 1.0), self.length * gain
        return gain


def pole_against(seen: RitzValue, region: Region) -> complex:
    """The pole whose factors shrink the eigenvectors there most."""
    line, radius = region.line, max(region.right - region.line, region.height)
    if abs(seen.value - line) > 2 * radius:  # from so far off, the region is a point
        return line + radius
    distance = max(abs(seen.value.real - line), seen.error / 2)
    if off_axis(seen.value, distance).imag:
        return complex(line + distance, abs(seen.value.imag))
    return line + max(abs(seen.value - line), distance)


def _real_step(v: np.ndarray, image: np.ndarray, pole: complex, region: Region) -> np.ndarray:
    """By (z - ζ) / (z - σ) over its least size in the region, for the ζ that leaves least."""
    line, right, height = region
    gap = pole.real - line
    zeros = gap * _ZEROS
    # Its level lines are circles, so it is least at a corner or where the line meets the axis.
    corners = np.array([0, 1j * height, right - line + 1j * height])[:, None]
    least = 1 / np.abs((corners - gap) / (corners + zeros)).max(axis=0)
    weights = zeros + gap
    squares = 1 + 2 * weights * (v @ image) + weights**2 * (image @ image)
    best = np.argmin(np.abs(squares) / least**2)
    return v / least[best] + weights[best] / least[best] * image


def _complex_step(v: np.ndarray, image: np.ndarray, pole: complex, region: Region) -> np.ndarray:
    """By the Cayley transforms of the pole and of its conjugate, in partial fractions."""
    gap = pole.real - region.line
    return v + (4 * gap * (1 + gap / (1j * pole.imag)) * image).real
