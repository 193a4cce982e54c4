"""`linear_solver` and `preconditioner`, against direct solves and manufactured roots."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, spsolve

import lifter
from lifter_runtime.linalg import automatic, memory
from lifter_runtime.linalg.direct import bordered
from lifter_runtime.linalg.iterative import preconditioners

pytest.importorskip("pyamg")
SIDE = 48
X, Y = np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2)
ZERO, POINT = np.zeros_like(X), 1.0 * ((X == -1) & (Y == -1))
CUBE = np.zeros((20, 20, 20))


@pytest.fixture(autouse=True)
def small_problems_count_as_large(monkeypatch):
    monkeypatch.setattr(automatic, "_FEWEST_ENTRIES", 5000)
    monkeypatch.setattr(bordered, "_SUPERNODAL_ENTRIES", 5000)


def laplacian(u, mode="constant"):
    padded, inner = np.pad(u, 1, mode), (slice(1, -1),) * u.ndim
    around = sum(np.roll(padded, by, axis)[inner] for axis in range(u.ndim) for by in (1, -1))
    return (around - 2 * u.ndim * u) * len(u) ** 2


def heating(u, power=3.0):
    return laplacian(u) + power * np.exp(-u) / np.mean(np.exp(-u)) ** 2


def fixed_edge(u):
    return np.where(np.abs(X) == 1, u, laplacian(u, "edge") + 1 - u**3)


def extinction(w):
    return np.stack([laplacian(w[0]) + 1 - w[0] ** 3 - w[1], laplacian(w[1]) - w[1] * (1 + w[0])])


def lit_cavity(u):
    """Its residual at zero spans a hundred powers of ten, though its root is nowhere small."""
    drift = 20 * np.diff(u, axis=0, prepend=0)
    return laplacian(u) + 930 * u + u**3 + drift + 300 * np.exp(-100 * ((X - 0.3) ** 2 + Y**2))


def methods(result):
    return {name for name, _ in result.linear_solves}


MODELS = {
    "a sum": (heating, ZERO, "multigrid"),
    "3-D": (heating, CUBE, "multigrid"),
    "a singular core": (lambda u: laplacian(u + u**3, "edge") + X - u.mean(), ZERO, "multigrid"),
    "sums along an axis": (lambda u: laplacian(u) - u * u.mean(axis=0) + 1, ZERO, "multigrid"),
    "a fixed edge": (fixed_edge, ZERO + 0.3, "multigrid"),
    "a field that dies out": (extinction, np.ones((2, SIDE, SIDE)), "multigrid"),
    "a long tail": (lambda u: u + u**3 - 1e-4 * laplacian(u) - POINT, ZERO, "Gauss-Seidel"),
    "indefinite": (lambda u: laplacian(u) + 2000 * u - u**3 + 99 * X, ZERO, "kept factors"),
    "a narrow source": (lit_cavity, ZERO, "kept factors"),
    "fourth order": (lambda u: laplacian(laplacian(u)) + u**3 - 1000, ZERO, "kept factors"),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_entry_is_as_by_direct_solves(name):
    f, x0, method = MODELS[name]
    result, direct = lifter.solve(f, x0), lifter.solve(f, x0, linear_solver="direct")
    assert result.success and not result.singular and result.nit <= direct.nit + 2
    assert method in methods(result) and methods(direct) == {"direct"}
    np.testing.assert_allclose(result.x, direct.x, 1e-10, 0 if "tail" in name else 1e-13)


def test_rounding_inside_a_large_model_ends_the_iteration():
    offsets = np.linspace(1e3, 2e3, 100_000)
    result = lifter.solve(lambda u: (u + offsets) - offsets + u**3 - 0.1, 0 * offsets, maxiter=8)
    assert result.success
    np.testing.assert_allclose(result.x, np.roots([1, 0, 1, -0.1])[-1].real, 1e-10)


def test_a_network_is_aggregated():
    random, n = np.random.default_rng(0), 4000
    i = np.repeat(np.arange(1, n), 3)
    j, root = (i * random.random(i.size) ** 3).astype(int), random.uniform(0, 0.3, n)

    def flows(u):
        pull = np.sin(u[j] - u[i])
        return np.bincount(i, pull, n) - np.bincount(j, pull, n) - 1e-3 * u

    load = flows(root)
    result = lifter.solve(lambda u: flows(u) - load, np.zeros(n))
    assert "aggregation" in methods(result) and "direct" not in methods(result)
    np.testing.assert_allclose(result.x, root, atol=1e-11)


def test_a_method_that_fails_is_not_tried_again_on_that_pattern(monkeypatch):
    calls, set_up = [], preconditioners.classical_multigrid
    counted = lambda *a, **k: calls.append(1) or set_up(*a, **k)  # noqa: E731
    monkeypatch.setattr(preconditioners, "classical_multigrid", counted)
    for load in 1.0, 2.0:
        result = lifter.solve(lambda u, a: laplacian(u) + 1500 * u + a * Y, ZERO, (load,))
        assert result.success and "multigrid" not in methods(result)
    assert len(calls) == 1


@pytest.mark.parametrize("choice", ["auto", "iterative"])
def test_a_singular_root_warns(choice):
    with pytest.warns(lifter.SingularWarning):
        result = lifter.solve(lambda u: laplacian(u, "edge") + X, ZERO + 1, linear_solver=choice)
    assert result.success and result.singular


def test_small_and_banded_problems_are_factored_unless_told_otherwise():
    for size in 3, 5000:
        direct = lifter.solve(heating, np.zeros(size))
        iterated = lifter.solve(heating, np.zeros(size), linear_solver="iterative")
        assert methods(direct) == {"direct"} and "direct" not in methods(iterated)
        np.testing.assert_allclose(iterated.x, direct.x, 1e-9)


@pytest.mark.parametrize(
    ("choice", "method"), [("auto", "kept factors"), ("iterative", "incomplete LU")]
)
def test_without_pyamg(monkeypatch, choice, method):
    monkeypatch.setattr(automatic, "pyamg", lambda: None)
    result = lifter.solve(heating, ZERO, linear_solver=choice)
    assert method in methods(result) and np.abs(result.fun).max() < 1e-11


def test_verbose_names_the_method(capsys):
    result = lifter.solve(heating, ZERO, verbose=True)
    assert f"(multigrid, {result.linear_solves[0][1]} iterations)" in capsys.readouterr().out
    assert pickle.loads(pickle.dumps(result)).linear_solves == result.linear_solves


@pytest.mark.parametrize("form", ["function", "operator", "matrix"])
def test_a_preconditioner_stands_for_the_inverse_on_x(form):
    inverse = np.linalg.inv(lifter.jacobian(heating)(np.zeros(200)).toarray())
    operator = LinearOperator(inverse.shape, inverse.dot)
    given = {"function": inverse.dot, "operator": operator, "matrix": inverse}[form]
    result = lifter.solve(heating, np.zeros(200), preconditioner=given)
    assert result.linear_solves[0] == ("preconditioner", 1) and "direct" not in methods(result)
    np.testing.assert_allclose(result.x, lifter.solve(heating, np.zeros(200)).x, 1e-12)


def test_complex_unknowns_have_a_complex_preconditioner():
    slopes = np.arange(1, 51) * 1j + 2
    result = lifter.solve(lambda z: slopes * z - 1, 0 * slopes, preconditioner=lambda v: v / slopes)
    assert result.linear_solves[0] == ("preconditioner", 1)
    np.testing.assert_allclose(result.x, 1 / slopes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preconditioner": np.eye(4)}, r"shape \(4, 4\), but x has 5"),
        ({"preconditioner": lambda v: v[1:]}, r"returned shape \(4,\)"),
        ({"preconditioner": lambda v: v * np.nan}, "returned NaN"),
        ({"preconditioner": lambda v: v + 0j}, "real part"),
        ({"preconditioner": lambda v: None}, "returned object"),
        ({"preconditioner": "ilu"}, "must be a LinearOperator"),
        ({"preconditioner": np.eye(5), "linear_solver": "direct"}, "no use for"),
        ({"linear_solver": "gmres"}, "'auto' or 'direct' or 'iterative' or 'petsc'"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lifter.solve(heating, np.zeros(5), **options)


def test_an_iteration_that_fails_is_no_step():
    options = {"preconditioner": lambda v: v * (np.arange(v.size) % 2)}
    result = lifter.solve(heating, np.zeros(300), linear_solver="iterative", **options)
    assert result.status == 6 and result.nit == 0 and "GMRES" in result.message
    result = lifter.solve(heating, np.zeros(300), **options)
    assert result.success and methods(result) == {"direct"}


def test_when_nothing_fits_the_refusal_gives_the_size(monkeypatch):
    pytest.importorskip("rslab")
    monkeypatch.setattr(memory, "_SURELY_FITS", 0)
    monkeypatch.setattr(memory, "machine_bytes", lambda: 2 * 10**6)
    assert lifter.solve(heating, CUBE).success
    with pytest.raises(
        MemoryError, match=r"8,000 unknowns need about [\d.]+ GB.*iteration is no help"
    ):
        lifter.solve(lambda u: laplacian(u) + 900 * u + np.arange(20), CUBE)


def test_linearize_and_inner_solves_iterate_to_rounding(monkeypatch):
    monkeypatch.setattr(automatic, "_COSTLY", 0)
    monkeypatch.setattr(bordered.BorderedSolver, "factor", None)
    random = np.random.default_rng(0)
    J = lifter.linearize(lambda u: heating(u) + 30 * np.roll(u, 1), CUBE)
    v = random.normal(size=(CUBE.size, 2))
    np.testing.assert_allclose(J.solve(J @ v), v, atol=1e-11)
    np.testing.assert_allclose(J.T.solve(J.T @ (1j * v[:, 0])), 1j * v[:, 0], atol=1e-11)

    K = -lifter.jacobian(laplacian)(CUBE)
    gradient = lifter.gradient(lambda c: spsolve(K + sp.diags_array(c), v[:, 0]) @ v[:, 1])
    u, adjoint = spsolve(K + sp.eye_array(CUBE.size), v).T
    np.testing.assert_allclose(gradient(np.ones(CUBE.size)), -u * adjoint, atol=1e-17)


def test_many_right_hand_sides_are_worth_factors(monkeypatch):
    monkeypatch.setattr(automatic, "_COSTLY", 0)
    calls, factor = [], bordered.BorderedSolver.factor
    monkeypatch.setattr(bordered.BorderedSolver, "factor", lambda *a: calls.append(1) or factor(*a))
    J, v = lifter.linearize(heating, CUBE), np.random.default_rng(0).normal(size=(CUBE.size, 30))
    np.testing.assert_allclose(J.solve(J @ v), v, atol=1e-11)
    assert len(calls) == 1


def test_a_small_solve_imports_neither_library():
    code = "import lifter, sys; lifter.solve(lambda x: x * x - 2, [1.0]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "lifter" in modules and not {"pyamg", "rslab"} & set(modules)
