"""The rightmost eigenvalues of generated Jacobians, against all of them from LAPACK."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.mass import checked_mass
from lifter_runtime.linalg.spectra.rightmost import SpectrumTracker, rightmost
from spectra_families import FAMILIES, copies, generated, grid, mismatch, waves


@pytest.mark.parametrize("family", FAMILIES)
@settings(derandomize=True, deadline=None, max_examples=3, phases=[Phase.generate])
@given(seed=st.integers(0, 10**6), k=st.integers(1, 8))
def test_against_all_eigenvalues(family, seed, k):
    matrix, mass, exact = generated(family, seed, 180)
    found = rightmost(matrix, k, checked_mass(mass, matrix.shape[0])).values
    assert mismatch(found, exact, k) <= 1


@pytest.mark.parametrize(
    ("family", "seed"),
    [(copies, 26410), (waves, 26907), (copies, 37710)],
    ids=[
        "few distinct eigenvalues",
        "algebraic rows that only a sum makes regular",
        "far from normal",
    ],
)
def test_hard_cases(family, seed):
    matrix, mass, exact = generated(family, seed, 220)
    found = rightmost(matrix, 10, checked_mass(mass, matrix.shape[0])).values
    assert mismatch(found, exact, 10) <= 1


def oscillating(growth, n=5000):
    """A stiff line beside an oscillator, too large for LAPACK to take over."""
    whole = sp.block_diag([grid(n, 1), [[growth, 3e4], [-3e4, growth]]], "csr")
    return LiftedMatrix.of(sp.csr_array(whole), whole.shape)


def test_a_tracker_sees_a_far_pair_cross():
    tracker = SpectrumTracker()
    for growth in (-500, -1e-3, 1e-3, 2, -2):
        values = tracker.unstable(oscillating(growth)).values
        assert_allclose(values[values.real > 0], [growth + 3e4j, growth - 3e4j] * (growth > 0))
        assert np.count_nonzero(values.real < 0) == 2


def test_all_of_many_unstable_eigenvalues_are_counted():
    n = 5000
    whole = sp.csr_array(grid(n, 1) + (30.5 * np.pi) ** 2 * sp.eye_array(n))
    values = SpectrumTracker().unstable(LiftedMatrix.of(whole, (n, n))).values
    assert np.count_nonzero(values.real > 0) == 30


def test_vectors_belong_to_the_matrix_as_given():
    matrix, mass, exact = generated(FAMILIES[3], 1, 200)
    mass = checked_mass(mass, 200)
    tracker = SpectrumTracker(mass)
    pairs = tracker.rightmost(matrix, 3)
    value, vector = tracker.nearest(matrix, exact[7] * (1 + 1e-7))
    assert_allclose(value, exact[7], rtol=1e-8)
    values, X = np.append(pairs.values, value), np.column_stack([pairs.vectors, vector])
    J, M = matrix.eliminated(), sp.eye_array(200) if mass is None else mass
    assert (
        np.abs(J @ X - M @ X * values).max(axis=0) <= 1e-9 * (abs(J) @ abs(X)).max(axis=0)
    ).all()
