"""Eigenvalues of Hermitian matrices, and singular values, with their vectors."""

import numpy as np
import pytest
from numpy import linalg as la
from scipy import linalg

import lifter
from oracles import assert_close, check_derivatives, check_quickly

RANDOM = np.random.default_rng(3)
MAP, BASE = RANDOM.standard_normal((4, 4, 3)), RANDOM.standard_normal((4, 4))
X = np.array([0.3, -0.7, 0.5])


def matrix(x, rows=3, columns=3):
    return (BASE + MAP @ np.sin(x))[:rows, :columns]


def mass(x):
    return 3 * np.eye(3) + np.outer(x, x)


def hermitian(x):
    return matrix(x) + 1j * matrix(x**2).T


def flat(*results):
    parts = np.concatenate([np.ravel(result) for result in results])
    return np.concatenate([parts.real, parts.imag]) if np.iscomplexobj(parts) else parts


CASES = {
    "eigh": lambda x: flat(*la.eigh(matrix(x)), la.eigvalsh(matrix(x), "U")),
    "stack": lambda x: flat(*la.eigh(np.array([matrix(x), matrix(2 * x)]), "U")),
    "complex": lambda x: flat(
        la.eigh(hermitian(x))[1].sum(0), linalg.eigh(hermitian(x), lower=False)[1][0] ** 2
    ),
    "generalised": lambda x: flat(*linalg.eigh(matrix(x), mass(x))),
    "subset": lambda x: flat(
        *linalg.eigh(matrix(x), subset_by_index=[1, 2]),
        linalg.eigvalsh(matrix(x), subset_by_value=[0, np.inf]),
    ),
    "tridiagonal": lambda x: flat(
        *linalg.eigh_tridiagonal(x, x[:2]), linalg.eigvalsh_tridiagonal(x, x[1:], "i", (0, 1))
    ),
    "tall": lambda x: flat(*la.svd(matrix(x, 3, 2))),
    "wide": lambda x: flat(*linalg.svd(matrix(x, 2, 4), full_matrices=False)),
    "values": lambda x: flat(la.svdvals(hermitian(x)), linalg.svdvals(matrix(x, 4, 2))),
    "norms": lambda x: [la.norm(matrix(x), p) + la.cond(matrix(x), p) for p in (2, -2, "nuc", 1)],
    "lstsq": lambda x: la.lstsq(matrix(x, 4, 2), BASE[0])[3],
    "rank one": lambda x: [la.norm(np.outer(x, x + 1), 2), la.eigh(np.outer(x, x))[1][0, -1]],
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check_quickly(CASES[name], X, scale=1e-3)


def test_every_tier():
    check_derivatives(CASES["eigh"], X, tolerance=1e-6)


def strain(x):
    return np.eye(2) + np.array([[x[0], x[2]], [x[2], x[1]]])


def test_a_symmetric_function_of_repeated_eigenvalues_has_its_gradient():
    gradient = lifter.jacobian(lambda x: np.log(la.eigvalsh(strain(x))).sum())(np.zeros(3))
    assert_close(gradient, [[1.0, 1.0, 0.0]])


def test_what_a_tie_leaves_undefined_is_refused_at_any_point():
    system = lifter.freeze(lambda x: la.eigh(strain(x))[1][0], X)
    with pytest.raises(lifter.TraceError, match="vectors of repeated eigenvalues"):
        system.jacobian(np.zeros(3))
    with pytest.raises(lifter.TraceError, match="no second derivative"):
        lifter.hessian(lambda x: np.log(la.eigh(strain(x))[0]).sum())(np.zeros(3))


def test_ties_in_a_diagonal_matrix_do_no_harm():
    hessian = lifter.hessian(lambda x: np.sum(la.eigvalsh(np.diag(x)) ** 2))(np.ones(3))
    assert_close(hessian, 2 * np.eye(3))


def test_a_small_singular_value_keeps_its_digits():
    turn = la.qr(BASE[:2, :2])[0]
    slope = lifter.jacobian(lambda x: la.svdvals(turn * x @ turn.T)[1])([1.0, 1e-9])
    assert_close(slope, [[0.0, 1.0]], 1e-6)


def test_arbitrary_singular_vectors_are_refused():
    check_derivatives(lambda x: la.svd(matrix(x, 4, 2))[0][:, :2], X, hessian=False)
    with pytest.raises(lifter.TraceError, match="full_matrices=False"):
        lifter.jacobian(lambda x: la.svd(matrix(x, 4, 2))[0])(X)


def test_a_singular_matrix_in_a_test():
    def f(x):
        a = np.outer(x, x)
        return x * (la.cond(a) > 1e8) * la.matrix_rank(a)

    assert_close(lifter.jacobian(f)(X), np.eye(3))
