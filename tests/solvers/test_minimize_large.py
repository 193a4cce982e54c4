"""The settings that `minimize` chooses for large problems."""

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.sparse.linalg import spsolve

import lifter
from lifter_runtime.linalg.lifted import direct_solver
from oracles import assert_close

pytest.importorskip("unopy")

SIDE = 24
SIZE = SIDE * SIDE
_STEP = sparse.eye_array(SIDE + 1, SIDE) - sparse.eye_array(SIDE + 1, SIDE, k=-1)
SLOPES = sparse.vstack(
    [sparse.kron(_STEP, sparse.eye_array(SIDE)), sparse.kron(sparse.eye_array(SIDE), _STEP)]
).tocsr()
LAPLACIAN = (SLOPES.T @ SLOPES).tocsr()
WAVE = np.sin(np.linspace(0, 20, SIZE))


@pytest.mark.parametrize(
    ("has_sum", "options", "expected"),
    [(False, {}, "MUMPS"), (True, {}, "SSIDS"), (False, {"linear_solver": "SSIDS"}, "SSIDS")],
)
def test_the_linear_solver_suits_the_rows_unless_one_is_named(has_sum, options, expected, capfd):
    result = lifter.minimize(
        lambda x: np.sum((x - WAVE) ** 2),
        np.ones(SIZE),
        constraints={"type": "eq", "fun": lambda x: np.sum(x)} if has_sum else (),
        options=options,
        verbose=True,
    )
    assert f"linear_solver = {expected}" in capfd.readouterr().out
    assert_close(result.x, WAVE - has_sum * WAVE.mean(), 1e-8, scale=1.0)


def test_many_bounds_give_the_minimum_of_a_bounded_least_squares_solver():
    matrix = sparse.vstack([SLOPES, sparse.eye_array(SIZE)]).tocsr()
    wanted = matrix @ WAVE
    result = lifter.minimize(
        lambda x: np.sum((matrix @ x - wanted) ** 2), np.zeros(SIZE), bounds=[(-0.5, 0.5)] * SIZE
    )
    expected = optimize.lsq_linear(matrix, wanted, (-0.5, 0.5), tol=1e-14, lsmr_tol=1e-14)
    assert result.success
    assert_close(result.x, expected.x, 1e-5, scale=1.0)


def test_a_field_is_fitted_through_an_inner_solve_in_a_few_steps():
    def state(m):
        return lifter.solve(lambda u: LAPLACIAN @ u + np.exp(m) * u + u**3 - 1, np.zeros(SIZE)).x

    data = state(WAVE)
    result = lifter.minimize(lambda m: np.sum((state(m) - data) ** 2), np.zeros(SIZE))
    assert result.success and result.nit <= 12
    assert_close(result.x, WAVE, 1e-6, scale=1.0)


@pytest.mark.parametrize("slack", [1e-11, 1.0])
def test_factors_of_a_nearby_matrix_solve_the_true_one_however_far_it_is(slack):
    line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(70, 70))
    rows = sparse.kronsum(line, line)
    same = sparse.eye_array(rows.shape[0])
    true, nearby = (
        sparse.block_array([[same, rows], [rows, -each * same]], format="csr")
        for each in (1e-24, slack)
    )
    b = np.cos(np.arange(true.shape[0]))
    x = direct_solver(true).factor(true.data, nearby.data).solve(b)
    assert_close(x, spsolve(true.tocsc(), b), 1e-8)


def test_a_wide_mesh_gets_the_solver_for_dense_blocks(capfd):
    wave = np.sin(np.arange(4096)).reshape(16, 16, 16)

    def roughness(x):
        return np.sum((x - wave) ** 2) + sum(np.sum(np.diff(x, 2, a) ** 2) for a in range(3))

    assert lifter.minimize(roughness, np.zeros(wave.shape), verbose=True).success
    assert "linear_solver = SSIDS" in capfd.readouterr().out
