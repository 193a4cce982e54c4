"""The lifted system against the un-lifted program, by the decorator and by the command line."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest

import lifter
from oracles import assert_close, complex_steps, schur_complement

SOURCE = """
import numpy as np
from lifter import lift

def second_difference(x):
    u = np.pad(x, 1)
    return (u[:-2] - 2 * x + u[2:]) * (len(x) + 1) ** 2

@lift("s")
def heating(x, lam=2.0):
    s = np.sum(np.exp(-x))
    return second_difference(x) + lam * np.exp(-x) * ((len(x) + 1) / s) ** 2

@lift("spread", "mean")
def several(x):
    mean = np.mean(x)
    spread: float = np.mean((x - mean) ** 2)
    return second_difference(x) + np.exp(x - mean) / (1 + spread)

@lift("moments")
def array_valued(x):
    modes = np.sin(np.outer([1, 2, 3], np.linspace(0, 3, len(x))))
    moments = modes @ np.exp(x) / len(x)
    return second_difference(x) + np.tanh(moments) @ modes + 1

def bratu(x, lam=1.0):
    return second_difference(x) + lam * np.exp(x)
"""
N = 40
X = 0.3 * np.random.default_rng(0).random(N)


def load(path):
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    written, rewritten = folder / "written.py", folder / "rewritten.py"
    written.write_text(SOURCE)
    subprocess.run([sys.executable, "-m", "lifter", written, "-o", rewritten], check=True)
    return load(written), load(rewritten)


def dense_newton(f, x):
    for _ in range(8):
        x = x - np.linalg.solve(complex_steps(f, x), f(x))
    return x


def stacked(lifted, values):
    """G(z) from a rewritten function, whose unknowns are shaped like `values`."""
    ends = np.cumsum([N] + [np.size(value) for value in values])

    def g(z):
        x, *parts, _ = np.split(z, ends)
        unknowns = [part.reshape(np.shape(v)) for part, v in zip(parts, values, strict=True)]
        return np.hstack(lifted(x, *unknowns))

    return g


@pytest.mark.parametrize("route", ["decorator", "command line"])
@pytest.mark.parametrize("name", ["heating", "several", "array_valued"])
def test_the_lifted_system_is_the_same_problem(modules, name, route):
    written, rewritten = modules
    plain = getattr(rewritten, name)
    if route == "decorator":
        f = getattr(written, name)
        values, lifted = list(f.intermediates(X).values()), f.lifted
    else:
        values = list(getattr(rewritten, f"{name}_intermediates")(X).values())
        lifted = getattr(rewritten, f"{name}_lifted")
    g, z = stacked(lifted, values), np.hstack([X, *values])
    matrix = f.lifted_jacobian(X) if route == "decorator" else lifter.jacobian(g)(z)
    dense = complex_steps(plain, X)

    assert_close(g(z), np.r_[plain(X), np.zeros(z.size - N)], 1e-14)
    assert_close(matrix, complex_steps(g, z), 1e-14)
    assert_close(schur_complement(matrix, N, N), dense, 1e-14)
    assert_close(
        np.linalg.solve(matrix.toarray(), g(z))[:N], np.linalg.solve(dense, plain(X)), 1e-11
    )
    for method in ("newton", "lifted"):
        problem = (f, X) if route == "decorator" else (g, z)
        result = lifter.solve(*problem, method=method, auto=False)
        assert result.success
        assert_close(result.x[:N], dense_newton(plain, X), 1e-9)


def test_bratu_has_nothing_to_lift(modules):
    bratu = modules[0].bratu
    matrix = lifter.freeze(bratu, X, auto=True).jacobian(X)
    assert matrix.nnz == 3 * N - 2
    assert_close(matrix, complex_steps(bratu, X), 1e-14)
    assert_close(lifter.solve(bratu, X).x, dense_newton(bratu, X), 1e-9)


def test_heating_approaches_the_exact_solution_at_first_order(modules):
    heating, errors = modules[0].heating, []
    for n in (999, 9_999, 99_999):
        system = lifter.freeze(heating, np.zeros(n))
        assert (system.sparsity.nnz, system.num_colors) == (5 * n - 1, 4)
        t, alpha = np.arange(1, n + 1) / (n + 1), np.pi / 6
        exact = 2 * np.log(np.cos(alpha * (2 * t - 1)) / np.cos(alpha))
        errors.append(abs(lifter.solve(heating, np.zeros(n)).x - exact).max())
    assert_close(np.log10(errors) - np.log10(errors[0]), [0, -1, -2], 0.01)


@pytest.mark.parametrize("n", [3, 10, 1000])
def test_the_colouring_example_has_three_colours(n):
    def f(x):
        left, right = np.r_[0, x[:-1]], np.r_[x[1:], 0]
        return left - 2 * x + right + left * right + 0.1 * np.exp(x)

    x = np.random.default_rng(n).random(n)
    matrix = lifter.jacobian(f)(x)
    assert set(lifter.color_columns(matrix)) == {0, 1, 2}
    assert_close(matrix, complex_steps(f, x), 1e-14)
