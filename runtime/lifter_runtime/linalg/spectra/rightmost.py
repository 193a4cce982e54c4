"""The eigenvalues with the largest real parts, of one Jacobian or of each along a branch."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array

from lifter_runtime.linalg.factoring import NotConverged
from lifter_runtime.linalg.spectra.balancing import balanced
from lifter_runtime.linalg.spectra.dense import blockwise_spectrum, whole_spectrum
from lifter_runtime.linalg.spectra.entries import Jacobian
from lifter_runtime.linalg.spectra.problem import Eigenproblem, EigenvaluesNotFound
from lifter_runtime.linalg.spectra.search import RightmostSearch, Spectrum, Wanted
from lifter_runtime.linalg.spectra.subspace import InvariantSubspace
from lifter_runtime.linalg.spectra.waves import wave_form

_SMALL = 150  # up to this order, LAPACK finds all eigenvalues as soon as ARPACK finds a few
_SMALL_OPERATOR = 1200  # the same where each solve is by GMRES
_FORMABLE = 4000  # and up to this one, within about a minute, if the search gives up
_LARGE_SHARE = 8  # LAPACK is also quicker for more than one eigenvalue in so many
# The rounds that a search may take: no longer than LAPACK would, where that can take over.
_FEWEST_ROUNDS, _MOST_ROUNDS, _UNKNOWNS_PER_ROUND = 40, 400, 10
_AGREE = 1e-4  # the share of the eigenvalues' size by which rounding may move them
_SAFE = 1e-2  # of the change in J that would move them so far
_SPARE = 3  # further κ of a wave, which show their scale if the first are zero
_PEAK = 10  # the least growth of an inverse as its shift closes in on an eigenvalue
_INVERSE_ITERATIONS = 2


class Eigenpairs:
    """Complex `values` by falling real part, each pair's upper one first."""

    def __init__(self, values: np.ndarray, find_vector: Callable[[complex], np.ndarray]) -> None:
        self.values, self._find_vector = values, find_vector

    @cached_property
    def vectors(self) -> np.ndarray:
        """A unit column for each value. Each costs a factorisation, on first use."""
        return np.column_stack([self._find_vector(value) for value in self.values])


def rightmost(matrix: Jacobian, k: int, mass: csr_array | None = None) -> Eigenpairs:
    """Fewer than k if a singular mass leaves fewer that are finite."""
    return SpectrumTracker(mass).rightmost(matrix, k)


class SpectrumTracker:
    """For Jacobians that change gradually: what is found for one starts the search of the next.

    `mass` is from `checked_mass`. Each method may raise `EigenvaluesNotFound`.
    """

    def __init__(self, mass: csr_array | None = None) -> None:
        self._mass, self._hints = mass, np.empty(0, complex)
        self._logs: np.ndarray | None = None

    def rightmost(self, matrix: Jacobian, k: int) -> Eigenpairs:
        return self._find(matrix, Wanted(k))

    def unstable(self, matrix: Jacobian, extra: int = 2) -> Eigenpairs:
        """All with a positive real part, and `extra` more, if there are so many.

        Those are the rightmost that the search met. It doesn't rule out others among them.
        """
        return self._find(matrix, Wanted(extra, unstable=True))

    def nearest(self, matrix: Jacobian, guess: complex) -> tuple[complex, np.ndarray]:
        """The eigenvalue nearest to `guess`, and its unit vector."""
        problem = self._balanced(matrix)
        if _is_small(problem):
            values = whole_spectrum(problem).values
        else:
            found = InvariantSubspace(problem)
            with suppress(NotConverged):
                found.extend(guess + problem.clearance, 1)
            values = found.values
        if not values.size:
            raise EigenvaluesNotFound(f"no eigenvalue was found near {guess:.6g}")
        value = complex(values[np.abs(values - guess).argmin()])
        return value, _eigenvector(Eigenproblem(matrix, self._mass), problem.clearance, value)

    def _find(self, matrix: Jacobian, wanted: Wanted) -> Eigenpairs:
        problem = self._balanced(matrix)
        self._hints = values = _confirmed(problem, wanted, self._hints).values
        given = Eigenproblem(matrix, self._mass)
        return Eigenpairs(values, partial(_eigenvector, given, problem.clearance))

    def _balanced(self, matrix: Jacobian) -> Eigenproblem:
        if not matrix.is_finite:
            raise EigenvaluesNotFound("the Jacobian has infinite or NaN entries")
        problem, self._logs = balanced(matrix, self._mass, self._logs)
        return problem


def _confirmed(problem: Eigenproblem, wanted: Wanted, hints: Iterable[complex]) -> Spectrum:
    """If rounding might have moved them far, those of the transpose must agree."""
    if first := _of_waves(problem, wanted):
        return first
    found = _spectrum(problem, wanted, hints)
    first = found.first(wanted)
    if problem.bounds.is_real or not first.values.size:
        return first
    # On a grid, the slowest rates are about so much less than the fastest.
    slow = problem.entries.rate / problem.size**2
    allowed = _AGREE * max(np.abs(first.values).max(), slow) + problem.clearance / _SAFE
    distinct = {complex(value.real, abs(value.imag)) for value in first.values}
    if not any(_is_doubtful(problem, value, allowed) for value in distinct):
        return first

    def agree(one: Spectrum, other: Spectrum) -> bool:
        a, b = one.values.real, other.first(wanted).values.real
        return a.size == b.size and np.abs(a - b).max(initial=0.0) <= allowed

    if agree(first, _spectrum(problem.T, wanted, first.values)):
        return first
    if problem.size <= _FORMABLE:  # LAPACK's errors are smaller than the search's
        first = whole_spectrum(problem).first(wanted)
        if agree(first, whole_spectrum(problem.T)):
            return first
    raise EigenvaluesNotFound(
        "they are so sensitive that rounding decides them, as when advection far outweighs "
        "diffusion. They then say little about stability, so integrate a disturbance"
    )


def _of_waves(problem: Eigenproblem, wanted: Wanted) -> Spectrum | None:
    """None unless J has a `WaveForm` that gives them accurately."""
    if problem.bounds.is_real or problem.mass is not None or problem.size <= _SMALL:
        return None
    form = wave_form(problem.entries)
    if form is None or (wanted.unstable and form.a + form.b > 0):  # all would be wanted
        return None
    squares, count = balanced(form.product, None)[0], wanted.count + _SPARE
    while squares.bounds.is_real:
        kappas = _spectrum(squares, Wanted(count), ()).first(Wanted(count))
        if squares.noise > _AGREE * np.abs(kappas.values).max():  # F G is too stiff
            break
        found = form.spectrum(kappas).first(wanted)
        if found.values.size <= count or count >= squares.size:
            return found
        count = 2 * found.values.size
    return None


def _spectrum(problem: Eigenproblem, wanted: Wanted, hints: Iterable[complex]) -> Spectrum:
    """At least those wanted."""
    size = problem.size
    if size > _SMALL and (found := blockwise_spectrum(problem, _SMALL)):
        return found
    if not _is_small(problem) and size > _LARGE_SHARE * wanted.count:
        rounds = min(max(size // _UNKNOWNS_PER_ROUND, _FEWEST_ROUNDS), _MOST_ROUNDS)
        try:
            return RightmostSearch(problem, wanted, rounds).run(hints)
        except np.linalg.LinAlgError as error:
            cause = "GMRES can't solve with J - σI" if isinstance(error, NotConverged) else error
            if size > _FORMABLE:
                raise EigenvaluesNotFound(
                    f"{cause}. With up to {_FORMABLE:,} unknowns, as on a coarser grid, all "
                    "eigenvalues are computed instead"
                ) from None
    return whole_spectrum(problem)


def _is_small(problem: Eigenproblem) -> bool:
    return problem.size <= (_SMALL if problem.is_stored else _SMALL_OPERATOR)


def _is_doubtful(problem: Eigenproblem, value: complex, distance: float) -> bool:
    """Whether the value may be this far from an eigenvalue, by the size of (J - σM)⁻¹ beside it.

    That must peak at the value, and be too small further off for rounding to move the peak there.
    """
    try:
        near, far = (
            np.linalg.norm(problem.inverse(value + step).sample)
            for step in (max(distance / _PEAK**3, problem.clearance), distance)
        )
    except NotConverged:
        return True
    return bool(near < _PEAK * far or far * problem.noise > _SAFE or far * distance > 1 / _AGREE)


def _eigenvector(problem: Eigenproblem, clearance: float, value: complex) -> np.ndarray:
    """By inverse iteration. A multiple eigenvalue gives another of its vectors each time."""
    inverse = problem.inverse(value + clearance, complete=True)
    v = inverse.sample
    for _ in range(_INVERSE_ITERATIONS):
        v = inverse(v / np.abs(v).max())
    v = v / v[np.abs(v).argmax()]
    return v / np.linalg.norm(v) + 0j
