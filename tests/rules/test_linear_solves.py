"""Linear solves as unknowns with their own equations, against differences and closed forms."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.linalg as la
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from numpy.testing import assert_allclose

import lifter
from lifter_runtime.errors import InnerSolveFailed
from oracles import assert_close, check_derivatives, check_quickly, differences

N = 18  # too large for a solve's arithmetic to be traced, or its block to be inverted
RANDOM = np.random.default_rng(0)
X = np.array([0.7, 1.3, 0.9])
DENSE = RANDOM.uniform(-1, 1, (N, N)) + 6 * np.roll(np.eye(N), 2, 0)
SPD = DENSE @ DENSE.T / 30 + np.eye(N)
SPARSE = sp.csc_array(DENSE * (abs(DENSE) > 0.85))
BANDS = RANDOM.uniform(-1, 1, (4, N)) + np.c_[[0, 5, 0, 0]]
UPPER, LOWER = BANDS[[2, 0, 1]], BANDS[1:]
SHAPES, WEIGHTS = RANDOM.uniform(0.2, 0.5, (N, 3)), RANDOM.normal(size=(2, 16 * N * N))
LU, SUPERLU = la.lu_factor(DENSE), sla.splu(SPARSE)
COMPLEX_SUPERLU = sla.splu(SPARSE + 1j * sp.eye_array(N, format="csc"))
SKEW = 0.05j * (DENSE - DENSE.T)
TIGHT = {"rtol": 1e-13, "maxiter": 500}


def second_difference(n, diagonal=2.0):
    off = -np.ones(n - 1)
    return sp.diags_array([off, diagonal * np.ones(n), off], offsets=[-1, 0, 1]).tocsc()


def varying(v):
    return SPARSE + sp.diags_array(v).tocsc()


def definite(v):
    return second_difference(N, 2 + v)


def stepped(v, solve):
    for _ in range(4):
        v = solve(v + 0.1 * np.sin(v))
    return v


def changed_after_factoring(v):
    a = DENSE * v
    lu = la.lu_factor(a)
    a[0] = 0.0
    return la.lu_solve(lu, v)


def factor_written_to(v):
    c, lower = la.cho_factor(SPD + np.diag(v))
    c[0, 0] *= 2
    return la.cho_solve((c, lower), v)


def factor_read(v):
    c, _ = la.cho_factor(SPD + np.diag(v), True)
    return np.diag(c), c.diagonal(), c[3], 2 * c, c @ v, np.stack([c, c]), len(c) * c.T


def preconditioned(v):
    a = varying(v)
    ilu = sla.spilu(a, 0.3)
    return tuple(
        sla.gmres(a, v, M=sla.LinearOperator(a.shape, solve), **TIGHT)[0]
        for solve in (ilu.solve, lambda r: ilu.solve(r), SUPERLU.solve)
    )


SOLVES = {
    "spsolve": lambda v: (sla.spsolve(varying(v), v), sla.spsolve(SPARSE.tocsr(), v[:, None])),
    "spsolve, columns": lambda v: (
        sla.spsolve(varying(v), SHAPES),
        sla.spsolve(varying(v), varying(v)[:, :2]).toarray(),
    ),
    "spsolve, complex": lambda v: (sla.spsolve(varying(1j * v), v), sla.spsolve(SPARSE, 1j * v)),
    "spsolve_triangular": lambda v: (
        sla.spsolve_triangular(sp.tril(varying(v + 3), format="csr"), v),
        sla.spsolve_triangular(sp.triu(varying(v), format="csc"), v, False, unit_diagonal=True),
    ),
    "splu": lambda v: (sla.splu(varying(v)).solve(v, "T"), sla.factorized(varying(v))(SHAPES)),
    "splu, adjoint": lambda v: sla.splu(varying(1j * v), "NATURAL").solve(v + 0j, "H"),
    "constant splu": lambda v: (SUPERLU.solve(v), SUPERLU.solve(SHAPES * v[:3], "T")),
    "constant splu, adjoint": lambda v: COMPLEX_SUPERLU.solve(v + 1j, trans="H"),
    "time loop": lambda v: stepped(v, lambda u: sla.spsolve(SPARSE, u)),
    "time loop, factors": lambda v: stepped(v, sla.factorized(varying(v))),
    "banded": lambda v: (la.solve_banded((2, 1), BANDS * v, v), la.solve_banded((2, 1), BANDS, v)),
    "symmetric banded": lambda v: (
        la.solveh_banded(UPPER * v, v),
        la.solveh_banded(LOWER * (v + 0.1j * np.c_[[0, 1, 1]]), SHAPES, False, False, True),
    ),
    "cholesky_banded": lambda v: (
        la.cho_solve_banded((la.cholesky_banded(UPPER * v), False), v),
        la.cholesky_banded(LOWER * v, lower=True),
        la.cholesky_banded(UPPER[:, :7] * v[:7]),
        la.cho_solve_banded((LOWER * v, True), v),
    ),
    "toeplitz": lambda v: (
        la.solve_toeplitz((v * 0.5 ** np.arange(N), 0.3 ** np.arange(N)), v),
        la.solve_toeplitz(np.r_[3, 1j * v[0], np.zeros(N - 2)], v),
    ),
    "circulant": lambda v: (
        la.solve_circulant(np.r_[3 + v[0], -1, np.zeros(N - 3), -v[1]], v),
        la.solve_circulant(np.r_[9.0, SHAPES[1:, 0]], (SHAPES * v[:3]).T, baxis=1, outaxis=1),
    ),
    "triangular": lambda v: (
        la.solve_triangular(SPD * v, v, "T", True),
        la.solve_triangular(SPD, v, unit_diagonal=True, check_finite=False),
    ),
    "numpy": lambda v: (np.linalg.solve(DENSE * v, v), np.linalg.solve(DENSE, SHAPES * v[:3])),
    "stacks": lambda v: (
        np.linalg.solve(np.stack([SPD[:6, :6] * v[:6], SPD[6:12, 6:12]]), v[:6]),
        np.linalg.solve(SPD[:6, :6] * v[:6], SHAPES.reshape(3, 6, 3)),
        np.linalg.cholesky(np.stack([SPD[:6, :6] + v[0], SPD[:6, :6] * v[1]])),
    ),
    "inverse": lambda v: (
        np.linalg.inv(DENSE + np.diag(v)),
        la.inv((SPD + np.tri(N, k=-1))[:6, :6] + np.diag(v[:6]), assume_a="pos"),
    ),
    "scipy": lambda v: (
        la.solve(DENSE * v, v, transposed=True),
        la.solve(SPD + np.diag(v) + np.tril(DENSE, -1), v, assume_a="pos"),
        la.solve(SPD + SKEW * v, v, True, assume_a="her"),
        la.solve(SPD + SKEW * v, v, assume_a="sym"),
        la.solve(SPD * v, v, assume_a="tridiagonal"),
    ),
    "lu": lambda v: (la.lu_solve(la.lu_factor(DENSE * v), v, 1), changed_after_factoring(v)),
    "constant lu": lambda v: (la.lu_solve(LU, v), la.lu_solve(LU, v, 1)),
    "cholesky": lambda v: (
        la.cho_solve(la.cho_factor(SPD + np.diag(v) + np.tri(N, k=-1)), v),
        la.cho_solve(la.cho_factor(SPD, lower=True), v),
        factor_written_to(v),
    ),
    "cholesky factor": factor_read,
    "complex cholesky": lambda v: (
        np.linalg.cholesky((SPD + SKEW * v[0])[:6, :6]),
        la.cholesky((SPD + SKEW * v[0])[:6, :6]),
    ),
    "determinants": lambda v: (
        np.linalg.det(DENSE * v / 6),
        np.linalg.slogdet(np.stack([DENSE + v, -SPD * v])).logabsdet,
    ),
    "cg": lambda v: sla.cg(definite(v), v, v, M=sp.diags_array(1 / (2 + v)), **TIGHT)[0],
    "gmres": lambda v: sla.gmres(sla.aslinearoperator(SPARSE), v, **TIGHT)[0],
    "preconditioned": preconditioned,
    "sparse inverse": lambda v: sla.inv(definite(v)[:5, :5]) @ v[:5],
    "bicgstab": lambda v: sla.bicgstab(SPD + np.diag(v), v + 1j, **TIGHT)[0],
    "minres": lambda v: sla.minres(definite(v), v, shift=-0.5, **TIGHT)[0],
}


def summarised(name):
    def f(x):
        parts = SOLVES[name](SHAPES @ x**2)
        flat = np.concatenate([np.ravel(p) for p in (parts if type(parts) is tuple else [parts])])
        return WEIGHTS[:, : 2 * flat.size] @ np.concatenate([flat.real, flat.imag])

    return f


@pytest.mark.parametrize("name", SOLVES)
def test_solve(name):
    check_quickly(summarised(name), X)


@pytest.mark.parametrize("name", ["spsolve", "cholesky_banded"])
def test_both_routes_in_both_tiers(name):
    check_derivatives(summarised(name), X, tolerance=1e-6)


def test_a_system_can_be_pickled():
    def f(v):
        a = SPD + np.diag(v)
        y = sla.splu(varying(v)).solve(v) + sla.spsolve(SPARSE, v) + sla.splu(SPARSE).solve(v)
        y = la.lu_solve(la.lu_factor(a), y) + la.cho_solve(la.cho_factor(a), y)
        return np.linalg.cholesky(a) @ sla.cg(a, y, **TIGHT)[0]

    v = SHAPES @ X
    system = pickle.loads(pickle.dumps(lifter.freeze(f, v, compile=False)))
    assert_allclose(system.residual(1.1 * v), f(1.1 * v))


def test_linearize_and_factors():
    def f(v):
        return np.sin(sla.spsolve(varying(v), v)) + la.solve(SPD[:5, :5] * v[:5], v[:5]).sum()

    v = SHAPES @ X
    want, J = np.asarray(differences(f, v)), lifter.linearize(f, v)
    assert_close(lifter.factors(f, v).jacobian(), want)
    for got, wanted in (J @ v, want @ v), (J.T @ v, v @ want), (want @ J.solve(v), v):
        assert_allclose(got, wanted, atol=1e-7)


def test_a_system_factors_a_constant_matrix_once(monkeypatch):
    def f(v):
        return stepped(v, lambda u: sla.spsolve(SPARSE, u))

    v, calls = SHAPES @ X, []
    wanted, system = f(2 * v), lifter.freeze(f, v, compile=False)
    system.residual(1.1 * v)
    for name in ("splu", "spsolve"):
        monkeypatch.setattr(sla, name, lambda *args, **kwargs: calls.append(1))
    assert_allclose(system.residual(2 * v), wanted)
    assert not calls


@pytest.mark.parametrize("how", ["dense", "sparse", "factors"])
def test_an_ill_conditioned_solve_keeps_the_librarys_digits(how):
    t = np.linspace(0, 1, 40)
    K = np.exp(-((t[:, None] - t) ** 2) / 0.1) + 1e-12 * np.eye(40)
    between, lu = np.exp(-((t[:-1, None] + 0.01 - t) ** 2) / 0.1), sla.splu(sp.csc_array(K))
    solve = {
        "dense": lambda b: np.linalg.solve(K, b),
        "sparse": lambda b: sla.spsolve(sp.csc_array(K), b),
        "factors": lambda b: lu.solve(b),
    }[how]
    system = lifter.freeze(lambda b: between @ solve(b), np.sin(3 * t), compile=False)
    assert_allclose(system.residual(np.sin(2 * t)), between @ solve(np.sin(2 * t)), atol=1e-9)


def test_a_gradient_through_a_large_solve_takes_linear_memory():
    n = 20_000
    k, ones = np.linspace(1, 2, n), np.ones(n)
    tracemalloc.start()
    got = lifter.gradient(lambda k: sla.spsolve(second_difference(n, 2 + k), ones).sum())(k)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * n
    assert_allclose(got, -(sla.spsolve(second_difference(n, 2 + k), ones) ** 2))


def test_a_gaussian_process_of_order_300():
    t = np.linspace(0, 10, 300)
    y, shape = np.sin(t), np.exp(-((t[:, None] - t) ** 2))

    def likelihood(p):
        K = p[0] * shape + p[1] * np.eye(300)
        return y @ la.cho_solve(la.cho_factor(K), y) + np.linalg.slogdet(K).logabsdet

    inverse = np.linalg.inv(2 * shape + 0.1 * np.eye(300))
    in_K = inverse - np.outer(inverse @ y, inverse @ y)
    assert_allclose(lifter.gradient(likelihood)([2, 0.1]), [np.sum(in_K * shape), in_K.trace()])
    with pytest.raises(lifter.TraceError, match=r"order 300 has no second.*cholesky"):
        lifter.hessian(likelihood)([2, 0.1])


def test_the_determinant_of_a_singular_matrix_keeps_its_slopes():
    a = DENSE[:14, :14] * (np.arange(14) > 0)
    got = lifter.gradient(lambda t: np.linalg.det(a + t[0] * np.eye(14)))([0.0])
    assert_allclose(got, np.linalg.det(a[1:, 1:]))


def floating(v):
    steps = sp.csr_array(sp.eye_array(N - 1, N) - sp.eye_array(N - 1, N, k=1))
    return (steps.T @ sp.diags_array(v[1:]) @ steps).tocsc()


@pytest.mark.filterwarnings("ignore::scipy.sparse.linalg.MatrixRankWarning")
@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda v: sla.spsolve(floating(v), v), "spsolve.*singular.*leaves free"),
        (lambda v: sla.spsolve(floating(np.ones(N)), v), "spsolve.*singular.*leaves free"),
        (lambda v: sla.splu(floating(0 * v + 1)).solve(v), "splu.*singular"),
        (lambda v: sla.cg(definite(v), v, maxiter=2)[0], "cg.*2 iterations.*maxiter"),
    ],
)
def test_a_failed_solve_has_no_derivative(f, cause):
    with pytest.raises(InnerSolveFailed, match=rf"test_linear_solves.py:\d+: {cause}"):
        lifter.jacobian(f)(SHAPES @ X)
