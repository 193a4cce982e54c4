"""GMRES, against dense solutions."""

import numpy as np
import pytest

from lifter_runtime.linalg.factoring import NotConverged
from lifter_runtime.linalg.iterative.krylov import gmres

RANDOM = np.random.default_rng(0)
MATRIX, B = np.eye(300) + RANDOM.normal(0, 0.04, (300, 300)), RANDOM.normal(size=300)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_solves_in_any_units(scale):
    x, _ = gmres(MATRIX.dot, lambda v: v, scale * B, 1e-12, 200)
    np.testing.assert_allclose(x / scale, np.linalg.solve(MATRIX, B), atol=1e-9)


def test_restarts():
    diagonal = np.linspace(1, 100, 150_000)
    x, count = gmres(diagonal.__mul__, lambda v: v, diagonal, 1e-6, 200)
    assert count > 30 and np.abs(x - 1).max() < 1e-2


def test_an_inverse_takes_one_iteration_and_zero_takes_none():
    inverse = np.linalg.inv(MATRIX)
    assert gmres(MATRIX.dot, inverse.dot, B, 1e-10, 9)[1] == 1
    assert gmres(MATRIX.dot, inverse.dot, 0 * B, 1e-10, 9)[1] == 0


def test_gives_up_early_without_progress():
    with pytest.raises(NotConverged, match="left 1 of the residual after 25 iterations"):
        gmres(lambda v: np.roll(v, 1), lambda v: v, np.eye(300)[0], 1e-6, 100)


@pytest.mark.parametrize("factor", [0, np.nan])
def test_a_useless_preconditioner_gives_no_answer(factor):
    with pytest.raises(NotConverged):
        gmres(MATRIX.dot, lambda v: factor * v, B, 1e-6, 100)
