"""aM + bJ against dense arithmetic, and the masses that are refused."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from lifter_runtime.linalg.lifted import LiftedMatrix
from lifter_runtime.linalg.mass import checked_mass
from lifter_runtime.linalg.operator_matrix import MatrixAction, OperatorMatrix

N = 90


def jacobians():
    rng = np.random.default_rng(0)
    whole = np.eye(N + 1, k=1) - 2 * np.eye(N + 1, k=-1) + np.diag(rng.integers(2, size=N + 1))
    whole[N], whole[:, N] = rng.normal(size=(2, N + 1))
    J = whole[:N, :N] - np.outer(whole[:N, N], whole[N, :N]) / whole[N, N]
    lifted = LiftedMatrix.of(sp.csr_array(whole), (N, N))
    action = MatrixAction(lambda v, transposed: (J.T if transposed else J) @ v)
    return J, lifted, OperatorMatrix(action, (N, N), 0, lambda: lifted)


@pytest.mark.parametrize("a", [3.0, 1 - 2j])
@pytest.mark.parametrize("kind", [1, 2], ids=["lifted", "operator"])
def test_shifted_solves_with_each_mass_in_turn(a, kind):
    J, matrix, b = jacobians()[0], jacobians()[kind], np.cos(np.arange(2 * N)).reshape(N, 2)
    for M in (None, np.eye(N) + np.eye(N, k=3), np.diag(np.arange(N) % 3), None):
        shifted = matrix.shifted(a, -0.5, checked_mass(M, N))
        dense = a * (np.eye(N) if M is None else M) - 0.5 * J
        assert_allclose(dense @ shifted.solve(b), b, atol=1e-8)
        assert_allclose(dense.T @ shifted.solve(b, True), b, atol=1e-8)


def test_shifts_share_one_analysis():
    lifted, mass = jacobians()[1], checked_mass(np.eye(N, k=2), N)
    assert lifted.shifted(1, 2, mass).pattern is lifted.shifted(1j, 3, 2 * mass).pattern


@pytest.mark.parametrize(
    ("mass", "words"),
    [
        (lambda t: np.eye(2), "constant"),
        (np.ones(2), "diags_array"),
        (sp.eye_array(3), r"must be \(2, 2\)"),
        (1j * np.eye(2), "real numbers"),
        ([[1, 0], [1]], "differ in length"),
        ([[1, 0], [0, np.nan]], "row 1"),
    ],
)
def test_a_bad_mass(mass, words):
    with pytest.raises((TypeError, ValueError), match=words):
        checked_mass(mass, 2)
