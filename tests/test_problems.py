"""Programs in their authors' own styles, through every interface, against differences."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize

import lifter
from oracles import (
    EPSILON,
    assert_canonical,
    assert_close,
    differences,
    schur_complement,
    term_sizes,
)

NAMES = sorted(path.stem for path in (Path(__file__).parent / "problems").glob("*.py"))
SPARE_COLORS = {
    "brusselator_periodic": 2,
    "fem_nonlinear_diffusion": 5,
    "pendulum_shooting": 1,
    "pipe_network": 2,
}


@pytest.fixture(params=NAMES)
def module(request):
    return importlib.import_module(f"problems.{request.param}")


def nearby(x):
    return x + 0.01 * np.where(x == 0, 1, x) * np.random.default_rng(0).standard_normal(x.shape)


def lifted(module):
    return lifter.lift(*module.LIFT)(module.residual) if module.LIFT else module.residual


def oracle(f, x):
    return differences(f, x, step=2e-6)


def test_jacobian(module):
    jacobian = lifter.jacobian(module.residual)
    x0, args = module.problem(40)
    for x in (x0, nearby(x0)):
        assert_canonical(jacobian(x, *args))
        assert_close(jacobian(x, *args), oracle(lambda v: module.residual(v, *args), x), 1e-6)


@pytest.mark.parametrize("auto", [False, True])
def test_system(module, auto):
    f = module.residual if auto else lifted(module)
    x0, args = module.problem(40)
    system, x = lifter.freeze(f, x0, args, auto=auto, compile=auto), nearby(x0)
    value, z = np.ravel(module.residual(x, *args)), system.expand(x)
    terms = term_sizes(system.jacobian(z), z)
    assert_close(system.residual(z), np.r_[value, np.zeros(z.size - x.size)], 1e-12, terms)
    want = oracle(lambda v: module.residual(v, *args), x)
    assert_close(schur_complement(system.jacobian(z), *want.shape), want, 1e-6)

    z[x.size :] = nearby(z[x.size :])
    assert_close(system.jacobian(z), oracle(system.residual, z), 1e-6)
    weights = np.random.default_rng(1).standard_normal(system.shape[0])
    assert_close(
        system.hessian(z, weights), oracle(lambda v: weights @ system.jacobian(v), z), 1e-4
    )

    x0, args = module.problem(2000)
    system = lifter.freeze(f, x0, args, auto=auto)
    assert system.sparsity.nnz < 40 * x0.size
    narrow = system.sparsity[np.delete(np.arange(system.shape[0]), system.coloring.wide_rows)]
    assert (narrow @ np.eye(system.num_colors)[system.coloring.colors]).max() == 1
    # No colouring has fewer colours than a row has entries.
    spare = SPARE_COLORS.get(module.__name__.removeprefix("problems."), 0)
    assert system.num_colors <= np.diff(narrow.indptr).max() + spare
    assert module.LIFT or system.shape[1] == x0.size


@pytest.mark.slow
def test_the_tiers_and_the_routes_agree_on_a_large_problem(module):
    x0, args = module.problem(1500 if module.LOOPS else 60_000)
    slow, fast = (lifter.freeze(module.residual, x0, args, True, compile=c) for c in (False, True))
    z = slow.expand(nearby(x0))
    matrix = slow.jacobian(z)
    # The tiers add a long sum in different orders. Where its terms cancel, the row of its lift is
    # no more exact than a second difference over a negligible step shows it to be.
    above, below = (slow.jacobian(z * (1 + step)) for step in (1e-10, -1e-10))
    rounding = abs(above - 2 * matrix + below).max(axis=1).toarray().ravel()
    rounding[: matrix.shape[0] - (z.size - x0.size)] = 0
    assert_close(fast.jacobian(z), matrix, 1e-13, 10 * rounding / 1e-13)
    for compiled in (False, True):
        colored = lifter.freeze(module.residual, x0, args, True, compile=compiled, method="colors")
        assert_close(colored.jacobian(z), matrix, 1e-12, 10 * rounding / 1e-12)
    assert_close(fast.residual(z), slow.residual(z), 1e-13, term_sizes(matrix, z))


def test_solve(module):
    x0, args = module.problem(200)
    solver = lifter.solve if module.SQUARE else lifter.least_squares
    result = solver(lifted(module), x0, args)
    assert result.success, result.message

    def f(x):
        return np.ravel(module.residual(x, *args))

    value, jacobian = f(result.x), lifter.jacobian(f)(result.x)
    if module.SQUARE:
        # An unknown whose root is zero ends in the rounding of the others, or of the start.
        sizes = abs(np.ravel(result.x)) + EPSILON * np.max(np.abs([x0, result.x]))
        terms = term_sizes(jacobian, sizes)
        if module.LIFT:  # a row is no more exact than the lifted values that it adds up
            system = lifter.freeze(lifted(module), result.x, args)
            z = system.expand(result.x)
            terms = np.maximum(terms, term_sizes(system.jacobian(z), z)[: value.size] / 100)
        assert_close(value, np.zeros(value.size), 1e-13, terms)
    else:
        best = scipy.optimize.least_squares(f, x0, x_scale="jac", ftol=1e-12, xtol=1e-12)
        assert best.success
        assert_close([result.cost, value @ value / 2], [best.cost] * 2, 1e-9)
