"""Cheap bounds on where the eigenvalues can be.

An eigenvalue of J = H + K, with H symmetric and K skew, has Re λ + t |Im λ| at most the largest
eigenvalue of H + i t K, for any t (Johnson, 1978). Gershgorin's discs bound that in turn.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.spectra.entries import StoredEntries

RISK = 1e-6  # about the chance that a random vector is so nearly orthogonal to a given one
_POWERS = 8  # which overestimate a norm by about six times, to be safe to that risk
_SHORTFALL = 1.1  # by about which their last growth underestimates it
_LOW_RANK = 8  # lifted unknowns, up to which their coupling is bounded exactly
_MOST_MASS_POWERS = 300  # enough for a condition number of about ten
_SYMMETRIC = 3e-14  # the share of a row by which rounding may part a matrix from its transpose
_TILT = 4  # the ratio of each t to the one before
# With a singular mass, rounding turns an infinite eigenvalue into a huge one. So any beyond this
# many times the fastest rate in J counts as infinite.
_HORIZON = 1e6


class Enclosure:
    """No eigenvalue has a real part above `right`, nor an imaginary part above `tallest`.

    Unless the mass is positive definite, nothing is known, and both are the `horizon`.
    """

    def __init__(self, entries: StoredEntries, mass: csr_array | None) -> None:
        self._entries, upper, lower = entries, entries.upper, entries.lower
        self._even, self._odd = np.abs(upper + lower) / 2, np.abs(upper - lower) / 2
        self._coupling = coupling = _coupling_bounds(entries)
        self._lightest, self._heaviest = (1.0, 1.0) if mass is None else _mass_bounds(mass)
        # The size of each row's terms, which sets its rounding error.
        self.rates = np.abs(entries.diagonal) + entries.row_sums(np.abs(upper), np.abs(lower))
        self.rates += coupling.likely_norm
        self.fastest = float(self.rates.max()) or 1.0
        self.slowest = float(self.rates.min(initial=self.fastest, where=self.rates > 0))
        self.right = self.tallest = self.horizon = _HORIZON * self.fastest
        self.is_known, self.likely_right = self._lightest > 0, 0.0
        skew = entries.row_sums(self._odd, self._odd) + coupling.height
        self.is_real = self.is_known and bool((skew <= _SYMMETRIC * self.rates).all())
        if self.is_known:
            self.right = self._reach(0.0)
            self.tallest = skew.max() / self._lightest
            if mass is None:
                self.likely_right = self.right - coupling.right + coupling.likely_right

    def height(self, line: float) -> float:
        """A bound on |Im λ| for the eigenvalues whose real part is above `line`."""
        width = self.right - line
        if not (self.is_known and 0 < width < self.tallest):
            return self.tallest
        tilt, least = width / self.tallest, np.inf
        while tilt < _TILT:
            tilt *= _TILT
            if (height := (self._reach(tilt) - line) / tilt) >= least:
                break
            least = height
        return min(least, self.tallest)

    def _reach(self, tilt: float) -> float:
        radii = np.hypot(self._even, tilt * self._odd) if tilt else self._even
        discs = self._entries.diagonal + self._entries.row_sums(radii, radii)
        reach = float(discs.max()) + self._coupling.right + tilt * self._coupling.height
        return reach / (self._lightest if reach > 0 else self._heaviest)


def _mass_bounds(mass: csr_array) -> tuple[float, float]:
    """On its eigenvalues. The lower is 0 unless powers of I - M / upper show it to be more."""
    heaviest = float(abs(mass).sum(axis=1).max())
    if mass.diagonal().min() > 0 and abs(mass - mass.T).max() <= _SYMMETRIC * heaviest:
        v = np.random.default_rng(0).standard_normal(mass.shape[0])
        for power in range(1, _MOST_MASS_POWERS):
            v -= mass @ v / heaviest
            if (share := float(np.linalg.norm(v)) / RISK) < RISK**0.5:
                return heaviest * (1 - share ** (1 / power)), heaviest
    return 0.0, heaviest


class _CouplingBounds(NamedTuple):
    """On the real and imaginary parts in E's numerical range, and two estimates."""

    right: float = 0.0
    height: float = 0.0
    likely_right: float = 0.0
    likely_norm: float = 0.0


def _coupling_bounds(entries: StoredEntries) -> _CouplingBounds:
    if not entries.has_coupling:
        return _CouplingBounds()
    matrix, size = entries.matrix, entries.size
    if isinstance(matrix, LiftedMatrix) and (rank := matrix.pattern.num_lifted) <= _LOW_RANK:
        factors = -matrix.through_lifts(np.eye(rank)), matrix.whole[size:, :size].toarray().T
        R = np.linalg.qr(np.hstack(factors), mode="r")
        E = R[:, :rank] @ R[:, rank:].T  # in a basis of its rows and columns
        right = max(np.linalg.eigvalsh(E + E.T)[-1] / 2, 0.0)
        return _CouplingBounds(right, np.linalg.norm(E - E.T, 2) / 2, right, np.linalg.norm(E, 2))
    right, even = _norm(lambda v: (entries.coupling(v) + entries.coupling(v, True)) / 2, size)
    height, odd = _norm(lambda v: (entries.coupling(v) - entries.coupling(v, True)) / 2, size)
    return _CouplingBounds(right, height, _SHORTFALL * max(even, 0.0), abs(even) + abs(odd))


def _norm(product: Callable[[np.ndarray], np.ndarray], size: int) -> tuple[float, float]:
    """A bound on a normal matrix's norm from its powers (Dixon, 1983), and a signed estimate."""
    v, bound = np.random.default_rng(0).standard_normal(size), RISK ** (-1 / _POWERS)
    for _ in range(_POWERS):
        before, v = v, product(v)
        if not (growth := float(np.linalg.norm(v))):
            return 0.0, 0.0
        v /= growth
        bound *= growth ** (1 / _POWERS)
    return bound, float(np.copysign(growth, v @ before))
