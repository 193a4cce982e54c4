"""Finds the rightmost eigenvalues of a large problem, and shows that none is missing.

ARPACK finds some, which puts a line just right of the last one wanted. Bounds, or else a random
probe, then show that no other is right of the line. If the probe sights one, ARPACK fetches it.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lifter_runtime.linalg.spectra.probe import RandomProbe, Region, pole_against
from lifter_runtime.linalg.spectra.problem import Eigenproblem, EigenvaluesNotFound, ShiftedInverse
from lifter_runtime.linalg.spectra.subspace import InvariantSubspace, off_axis

_TIE = 1e-9  # real parts that differ by less than this share of the eigenvalue count as equal
_BLUR = 1e-12  # and by less than this, are rounding even where all eigenvalues are computed
_SPARE = 2  # eigenvalues beyond those wanted, which leave a gap that makes the probe quick
_STRIDE = 8  # how much further each leap goes, while it keeps finding eigenvalues further right
_PATIENCE = 60  # poles, which are enough to cross any stiff spectrum
_CROWDED = (
    "too many lie about as far right as the first, as those of lightly damped waves do, to rule "
    "out one that is further right"
)
_MOST_UNWANTED = 200  # eigenvalues, each of which takes a vector of memory


@dataclass(frozen=True)
class Wanted:
    """The first `count` eigenvalues. With `unstable`, all right of zero and `count` more."""

    count: int
    unstable: bool = False

    def number(self, values: np.ndarray) -> int:
        return self.count + self.unstable * int(np.count_nonzero(values.real > 0))


@dataclass(frozen=True)
class Spectrum:
    """Some eigenvalues, each with about its rounding error if it is well conditioned."""

    values: np.ndarray
    noises: np.ndarray

    def first(self, wanted: Wanted) -> Spectrum:
        """By falling real part, and among equals the slower oscillation first."""
        order = np.argsort(-self.values.real, kind="stable")
        values, noises = self.values[order], self.noises[order]
        blurs = _BLUR * np.abs(values)
        values = np.where(np.abs(values.real) > blurs, values, 1j * values.imag + 0)
        is_lower = np.diff(values.real, prepend=np.inf) < -np.maximum(noises, blurs)
        ties = np.cumsum(is_lower)
        # Equal to within rounding is made equal, so that the order is also that of the numbers.
        values = values.real[is_lower][ties - 1] + 1j * values.imag
        order = np.lexsort((-values.imag, _copy_numbers(values), np.abs(values.imag), ties))
        order = order[: wanted.number(values)]
        return Spectrum(values[order], noises[order])


def _copy_numbers(values: np.ndarray) -> np.ndarray:
    """For each value, how many equal ones come before it."""
    order = np.argsort(values, kind="stable")
    numbers = np.empty(values.size, int)
    numbers[order] = np.arange(values.size) - values[order].searchsorted(values[order])
    return numbers


class RightmostSearch:
    """It raises `EigenvaluesNotFound` rather than use more than `rounds` poles and ARPACK runs."""

    def __init__(self, problem: Eigenproblem, wanted: Wanted, rounds: int) -> None:
        self._problem, self._wanted, self._rounds = problem, wanted, rounds
        self._found = InvariantSubspace(problem)
        self._inverse: ShiftedInverse | None = None  # the last, while it may serve again
        self._leap = 0.0
        self._lengths: deque[float] = deque(maxlen=_PATIENCE)

    def run(self, hints: Iterable[complex] = ()) -> Spectrum:
        """`hints` are where a similar problem had the eigenvalues wanted."""
        problem, found, bounds = self._problem, self._found, self._problem.bounds
        if self._wanted.count:
            # Factors don't mind a shift among the eigenvalues, but GMRES is far slower there.
            start = min(bounds.right, 0.0) if problem.is_stored else bounds.likely_right
            self._fetch(start + problem.clearance)
        for hint in hints:
            if hint.imag >= 0 and all(abs(hint - at) > 2 * radius for at, radius in found.discs):
                self._fetch(hint + problem.clearance)
        probe = RandomProbe(found)
        while not probe.has_vanished and (region := self._region()):
            self._advance(probe, region)
        return Spectrum(found.values, found.noises)

    def _region(self) -> Region | None:
        """Where an eigenvalue that is wanted may still hide, if anywhere."""
        found, wanted, bounds = self._found, self._wanted, self._problem.bounds
        while found.values.size < wanted.number(found.values):
            # Those found lie about the last shift, so the next are further off.
            at, radius = found.discs[-1] if found.discs else (0.0, 0.0)
            if not self._fetch(at + 2 * radius):
                if bounds.is_known:
                    raise EigenvaluesNotFound("ARPACK doesn't converge")
                break  # the others are infinite, if the probe agrees
        if wanted.unstable:
            line = self._problem.least_noise
        elif found.values.size < wanted.count:
            line = -bounds.horizon
        else:
            last = np.argsort(-found.values.real)[wanted.count - 1]
            line = found.values[last].real + _TIE * abs(found.values[last]) + found.noises[last]
        return Region(line, bounds.right, bounds.height(line)) if line < bounds.right else None

    def _advance(self, probe: RandomProbe, region: Region) -> None:
        """Until the probe vanishes, or sights an eigenvalue in the region."""
        problem, inverse = self._problem, self._inverse
        if inverse is None or inverse.shift.real <= region.line or not problem.bounds.is_known:
            # With a singular mass, this far pole first rids the probe of the infinite eigenvalues.
            inverse = problem.inverse(region.line + max(region.right - region.line, region.height))
        while True:
            self._inverse = None
            self._spend()
            probe.shrink(inverse, region)
            if probe.has_vanished:
                return
            self._require_progress(probe.length)
            seen = probe.ritz_values(inverse.shift)
            del inverse  # so that two sets of factors are never held
            finite = (each for each in seen if abs(each.value) < problem.bounds.horizon / 2)
            inside = [each for each in finite if region.holds(each)]
            if inside:
                return self._follow(*max(inside, key=lambda each: each.value.real), region)
            pole = pole_against(seen[0], region)
            if not problem.is_stored and pole.real < region.line + problem.clearance:
                self._fetch(pole + problem.clearance)  # since GMRES can't go so near
                return None
            inverse = problem.inverse(pole + max(region.line + problem.noise - pole.real, 0))

    def _follow(self, value: complex, error: float, region: Region) -> None:
        """Many eigenvalues may lie beyond the one sighted, so each leap is longer than the last."""
        before = self._found.values.size
        margin = max(error, self._problem.clearance, _TIE**0.5 * (value.real - region.line))
        real = min(value.real + self._leap, region.right) + margin
        self._fetch(off_axis(complex(real, value.imag), real - value.real))
        beyond = np.count_nonzero(self._found.values[before:].real > region.line)
        stride = _STRIDE * max(self._leap, value.real - region.line)
        self._leap = stride if beyond > _SPARE and not self._wanted.unstable else 0.0

    def _fetch(self, shift: complex) -> bool:
        found, wanted, self._inverse = self._found, self._wanted, None
        number, before = wanted.number(found.values), found.values.size
        self._spend()
        if number > wanted.count + _MOST_UNWANTED:
            raise EigenvaluesNotFound(f"more than {_MOST_UNWANTED} eigenvalues are unstable")
        if before > 2 * number + _MOST_UNWANTED or 2 * number > self._problem.size - before:
            raise EigenvaluesNotFound(_CROWDED)
        self._inverse = found.extend(shift, number + _SPARE)
        return found.values.size > before

    def _spend(self) -> None:
        self._rounds -= 1
        if self._rounds < 0:
            raise EigenvaluesNotFound(_CROWDED)

    def _require_progress(self, length: float) -> None:
        """The probe's squared length is about the number of eigenvalues still to be ruled out."""
        self._lengths.append(length)
        removed = max(self._lengths) ** 2 - length**2
        if len(self._lengths) == _PATIENCE and removed * self._rounds < length**2 * _PATIENCE:
            raise EigenvaluesNotFound(_CROWDED)
