"""Cheap bounds on where the eigenvalues can be.

An eigenvalue of J = H + K, with H symmetric and K skew, has Re λ + t |Im λ| at most the largest
eigenvalue of H + i t K, for any t (Johnson, 1978). Gershgorin's discs bound that in turn.
"""

from collections.abc import Callable

import numpy as np

from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.spectra.entries import StoredEntries

RISK = 1e-6  # about the chance that a random vector is so nearly orthogonal to a given one
_POWERS = 8  # which overestimate a norm by about six times, to be safe to that risk
_LOW_RANK = 8  # lifted unknowns, up to which their coupling is bounded exactly
_TILT = 4  # the ratio of each t to the one before
# With a singular mass, rounding turns an infinite eigenvalue into a huge one. So any beyond this
# many times the fastest rate in J counts as infinite.
_HORIZON = 1e6


class Enclosure:
    """No eigenvalue has a real part above `right`, and no finite one is larger than `horizon`."""

    def __init__(self, entries: StoredEntries, has_mass: bool) -> None:
        self._entries, self._has_mass = entries, has_mass
        upper, lower = entries.upper, entries.lower
        self._even, self._odd = np.abs(upper + lower) / 2, np.abs(upper - lower) / 2
        self._coupled_right, self._coupled_height, norm = _coupling_bounds(entries)
        # The size of each row's terms, which sets its rounding error.
        self.rates = np.abs(entries.diagonal) + entries.row_sums(np.abs(upper), np.abs(lower))
        self.rates += norm
        self.fastest = float(self.rates.max()) or 1.0
        self.horizon = _HORIZON * self.fastest
        self.right = self.tallest = self.horizon
        if not has_mass:
            self.right = self._reach(0.0)
            self.tallest = entries.row_sums(self._odd, self._odd).max() + self._coupled_height

    def height(self, line: float) -> float:
        """A bound on |Im λ| for the eigenvalues whose real part is above `line`."""
        width = self.right - line
        if self._has_mass or not 0 < width < self.tallest:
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
        return float(discs.max()) + self._coupled_right + tilt * self._coupled_height


def _coupling_bounds(entries: StoredEntries) -> tuple[float, float, float]:
    """On the real parts in E's numerical range and on the imaginary parts, and about E's norm."""
    if not entries.has_coupling:
        return 0.0, 0.0, 0.0
    matrix, size = entries.matrix, entries.size
    if isinstance(matrix, LiftedMatrix) and (rank := matrix.pattern.num_lifted) <= _LOW_RANK:
        factors = -matrix.through_lifts(np.eye(rank)), matrix.whole[size:, :size].toarray().T
        R = np.linalg.qr(np.hstack(factors), mode="r")
        E = R[:, :rank] @ R[:, rank:].T  # in a basis of its rows and columns
        right = max(np.linalg.eigvalsh(E + E.T)[-1] / 2, 0.0)
        return right, np.linalg.norm(E - E.T, 2) / 2, np.linalg.norm(E, 2)
    (even, likely_even), (odd, likely_odd) = (
        _norm(lambda v, s=sign: (entries.coupling(v) + s * entries.coupling(v, True)) / 2, size)  # type: ignore[misc]
        for sign in (1, -1)
    )
    return even, odd, likely_even + likely_odd


def _norm(product: Callable[[np.ndarray], np.ndarray], size: int) -> tuple[float, float]:
    """A bound on a normal matrix's norm from powers of it (Dixon, 1983), and an estimate."""
    v, bound = np.random.default_rng(0).standard_normal(size), RISK ** (-1 / _POWERS)
    for _ in range(_POWERS):
        v = product(v)
        if not (growth := float(np.linalg.norm(v))):
            return 0.0, 0.0
        v /= growth
        bound *= growth ** (1 / _POWERS)
    return bound, growth
