"""`scipy.sparse`, its solvers and `scipy.linalg`."""

import numpy as np
import pytest
import scipy.linalg as la
import scipy.sparse as sp
import scipy.sparse.linalg as sla

import lifter
from oracles import assert_close, check_derivatives, term_sizes

X = np.array([0.7, 1.3, 0.4, 0.9])
DENSE = np.array([[4.0, 1, 0, 0], [-1, 5, 2, 0], [0, 0, 3, 1], [2, 0, 0, 6]])
SPD = DENSE @ DENSE.T
A, M = sp.csr_array(DENSE), sp.csr_matrix(DENSE)
ROWS, COLUMNS = np.array([0, 1, 1, 3, 2, 1]), np.array([0, 2, 2, 1, 3, 0])
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]
CLASSES = [getattr(sp, f"{name}_{kind}") for name in FORMATS for kind in ("array", "matrix")]


def flat(*values):
    dense = [np.asarray(v.toarray() if sp.issparse(v) else v).ravel() for v in values]
    return np.concatenate([part(v) for v in dense for part in (np.real, np.imag)])


@pytest.mark.parametrize("cls", CLASSES)
def test_constant_operator(cls):
    a, c = cls(DENSE[:3]), cls(DENSE[:3] * (1 + 2j) + 1j * np.eye(3, 4))

    def f(x):
        block, z = np.outer(x, x[:3]), x + 1j * x**2
        products = a @ x, x[:3] @ a, a.dot(block), block @ a, a.T @ x[:3], c @ z, z[:3] @ c, c @ x
        return flat(*products, a * x, a.multiply(x), x[0] * a, a / x[1], a @ list(x))

    check_derivatives(f, X)


@pytest.mark.parametrize("cls", CLASSES)
def test_matrix_of_traced_values(cls):
    constant = cls(DENSE)

    def f(x):
        k = cls(sp.coo_array((np.r_[x, x[:2] ** 2], (ROWS, COLUMNS)), shape=(4, 4)))
        sums = k + constant, constant - 2 * k, -k / x[0], k @ constant, k.T @ k, k * constant
        reduced = k.sum(0), k.sum(axis=1), k.mean(), k.diagonal(1), k.trace(), k.todense()
        return flat(k @ x, x @ k, k @ DENSE, k.multiply(k), k.copy(), k + DENSE, *sums, *reduced)

    check_derivatives(f, X)


def refilled(x):
    k = A.copy()
    k.data[:] = np.tile(x, 3)[: k.nnz]
    k.data *= x[0]
    k *= x[1]
    return k @ x, k.T @ x


def zeroed(x):
    k = A.copy()
    k.data[:] = 0
    entries = k.data
    k.setdiag(x)
    entries *= 2
    k += sp.diags_array(x[1:], offsets=1)
    return k @ x, sp.diags([x[:2], x[0], 3.0], [0, 2, -1], shape=(2, 4)) @ x


def assembled(cls):
    def f(x):
        k = cls((4, 4))
        for i in range(3):
            k[i, i] += x[i]
            k[i, i + 1] -= x[i] * x[i + 1]
            k[np.ix_([i, i + 1], [i, i + 1])] += x[i] * np.array([[1, -1], [-1, 1]])
        k[0, :] = 0
        k[0, 0] = 1.0
        k.setdiag(x[:2], -2)
        return k.tocsr() @ x, k[1, 1], k[1:3, :], k[[1, 2], [2, 2]]

    return f


BANDS = np.array([[0, 1.0, 2, 1], [4, 5, 3, 6], [-1, 0, 2, 0]])
LU, CHOLESKY, SUPERLU = la.lu_factor(DENSE), la.cho_factor(SPD), sla.splu(A.tocsc())
OPERATOR = sla.aslinearoperator(A)
CUSTOM = sla.LinearOperator((4, 4), matvec=lambda v: np.cumsum(v) - v[::-1])


def varying(x):
    return A + sp.diags_array(x**2)


PROGRAMS = {
    "diags": lambda x: (
        sp.diags(x) @ x,
        sp.diags([x[1:], -2.0, x[0]], [-1, 0, 2], shape=(4, 4), format="csc") * x,
        sp.spdiags([x, x**2], [0, 1], 4, 4) @ x,
        sp.dia_array((np.array([x, 2 * x]), [0, -1]), shape=(4, 4)) @ x,
        A.T @ sp.diags_array(np.exp(x)) @ A @ x,
    ),
    "constructors": lambda x: (
        sp.csr_matrix((x, (ROWS[:4], COLUMNS[:4]))) @ x[:3],
        sp.csc_array((x, [2, 0, 1, 1], [0, 2, 4])) @ x[:2],
        sp.coo_matrix(([x[0], 1.0], ([0, 1], [1, 0]))),
        sp.csr_array(np.diag(x)),
        sp.coo_array(x) @ x,
    ),
    "blocks": lambda x: (
        sp.bmat([[varying(x), None], [A, -varying(x)]]),
        sp.hstack([M, varying(x)], format="csr"),
        sp.vstack((varying(x), A)),
        sp.block_diag([varying(x), x.reshape(2, 2)]),
        sp.tril(varying(x), -1) + sp.triu(varying(x)),
        sp.kron(varying(x), sp.eye(2)),
        sp.kronsum(varying(x), A),
    ),
    "functions": lambda x: (
        abs(varying(x)),
        varying(x).tanh(),
        varying(x) ** 2,
        sp.csr_matrix(varying(x)) ** 2,
        (1j * varying(x) + A).conj().T @ x,
        (x[0] * 1j * A).imag,
        varying(x).reshape(2, 8),
        varying(x).astype(complex),
        sp.csr_matrix(varying(x)).sum(1).A1,
        sla.norm(varying(x)) + sla.norm(sp.csr_matrix(varying(x)), 1),
    ),
    "refilled": refilled,
    "zeroed": zeroed,
    "lil": assembled(sp.lil_matrix),
    "dok": assembled(sp.dok_array),
    "csr": assembled(sp.csr_array),
    "operators": lambda x: (
        OPERATOR @ x,
        OPERATOR.rmatvec(x),
        x @ OPERATOR,
        (2 * OPERATOR.T + OPERATOR @ OPERATOR.H + OPERATOR**2).matvec(x),
        CUSTOM @ x,
    ),
    "constant sparse solves": lambda x: (sla.spsolve(A, x**2), SUPERLU.solve(x, "T")),
    "sparse solves": lambda x: (
        sla.spsolve(varying(x), x),
        sla.splu(varying(x).tocsc()).solve(x),
        sla.factorized(varying(x).tocsc())(x),
        sla.spsolve_triangular(sp.tril(varying(x), format="csr"), x),
    ),
    "constant dense solves": lambda x: (
        la.solve(DENSE, x, check_finite=False),
        la.solve_banded((1, 1), BANDS, x),
        la.lu_solve(LU, x, trans=1),
        la.cho_solve(CHOLESKY, x),
        la.cho_solve_banded((BANDS[:2], False), x),
        la.solve_triangular(DENSE, x, lower=True),
    ),
    "dense solves": lambda x: (
        la.solve(DENSE * x, x, transposed=True),
        la.solve(SPD + np.diag(x) + np.tril(DENSE, -1), x, assume_a="pos"),
        la.solve_banded((1, 1), BANDS * x, x),
        la.solveh_banded(BANDS[:2] + x, x),
        la.lu_solve(la.lu_factor(DENSE * x), x),
        la.lu_solve((LU[0] * x, np.array([2, 1, 3, 3])), x),
        la.cho_solve(la.cho_factor(SPD + np.diag(x)), x),
        la.solve_triangular(DENSE * x, x, trans="T", unit_diagonal=True),
    ),
    "dense functions": lambda x: (
        la.inv(DENSE * x),
        la.det(DENSE * x) / 100 + la.norm(x),
        la.expm(-DENSE * x),
        la.lstsq(DENSE[:, :2] * x[:2], x)[0],
        la.toeplitz(x) + la.circulant(x),
        la.block_diag(DENSE, x),
    ),
}


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.slow
def test_program(name):
    check_derivatives(lambda x: flat(*PROGRAMS[name](x)), X, hessian=not name.startswith("dense"))


def test_assembly_at_size():
    n = 5000
    cells = np.c_[np.arange(n - 1), np.arange(1, n)]
    rows, columns = np.repeat(cells, 2, 1).ravel(), np.tile(cells, 2).ravel()

    def f(u):
        local = np.outer(1 + u[cells].mean(1) ** 2, [1, -1, -1, 1])
        return sp.coo_array((local.ravel(), (rows, columns))).tocsr() @ u + sp.diags(u) @ u

    u, v = np.random.default_rng(0).random((2, n))
    matrix = lifter.jacobian(f)(u)
    assert matrix.nnz == 3 * n - 2
    assert_close(matrix @ v, f(u + 1e-30j * v).imag / 1e-30, 1e-14, term_sizes(matrix, v))


def test_explicit_zeros_are_not_stored_and_changes_are_followed():
    a = A.copy()
    slopes = lifter.jacobian(lambda x: a @ x)
    assert slopes(X).nnz == a.nnz
    a.data[:2] = 0.0, 7.0
    assert slopes(X).nnz == a.nnz - 1
    assert_close(slopes(X), a.toarray())


def test_a_traced_entry_that_is_zero_is_stored():
    assert lifter.jacobian(lambda x: (sp.diags(x) + sp.diags(x[1:], 1)) @ x)(np.zeros(4)).nnz == 7


@pytest.mark.parametrize("cls", [sp.lil_array, sp.csr_array])
def test_a_reused_matrix_is_left_as_a_plain_call_leaves_it(cls):
    work = cls(DENSE)

    def f(x):
        work[0, 1] = x[0] ** 2
        return work @ x

    check_derivatives(f, X)
    lifter.jacobian(f)(2 * X)
    assert (type(work[0, 1]), work[0, 1]) == (np.float64, (2 * X[0]) ** 2)


def test_a_matrix_follows_the_buffer_that_it_shares():
    buffer = A.data.copy()
    k = sp.csr_array((buffer, A.indices, A.indptr))
    transposed = k.T

    def f(x):
        buffer[:4] = x**2
        return k @ x + transposed @ np.ones(4)

    check_derivatives(f, X)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: varying(x).tolil().data[0],
        lambda x: sla.splu(varying(x).tocsc()).L,
    ],
)
def test_refusal(f):
    with pytest.raises(lifter.TraceError):
        lifter.jacobian(f)(X)
