"""Column colourings, checked row by row and against known optima."""

from functools import reduce

import numpy as np
import pytest
import scipy.sparse as sp

from lifter_runtime.derivatives.coloring import color_columns


def count_valid_colors(pattern):
    colors = color_columns(pattern)
    entries = sp.coo_array(pattern)
    assert colors.shape == (entries.shape[1],)
    pairs = entries.row.astype(np.int64) * entries.shape[1] + colors[entries.col]
    assert np.unique(pairs).size == entries.nnz, "two columns of one colour share a row"
    np.testing.assert_array_equal(np.unique(colors), np.arange(colors.max() + 1))
    return colors.max() + 1


def line(n, periodic=False):
    offsets = [-1, 0, 1, 1 - n, n - 1] if periodic else [-1, 0, 1]
    return sum(sp.eye_array(n, k=k, format="csr") for k in offsets)


def star(*shape, periodic=False):
    return reduce(sp.kronsum, [line(n, periodic) for n in shape])


def box(*shape):
    return reduce(lambda a, b: sp.kron(a, b, format="csr"), map(line, shape))


@pytest.mark.parametrize("n", [3, 4, 5, 100, 100_001])
def test_tridiagonal_takes_three(n):
    assert count_valid_colors(line(n)) == 3


@pytest.mark.parametrize("shape", [(20, 20), (31, 17), (200, 201), (12, 13, 14), (30, 30, 30)])
def test_stencils_take_one_color_per_point(shape):
    assert count_valid_colors(star(*shape)) == 2 * len(shape) + 1
    assert count_valid_colors(box(*shape)) == 3 ** len(shape)


@pytest.mark.parametrize(("shape", "most"), [((1000,), 4), ((200, 200), 5), ((203, 203), 9)])
def test_periodic_grids_stay_near_the_optimum(shape, most):
    assert count_valid_colors(star(*shape, periodic=True)) <= most


def test_a_full_column_adds_one_color():
    assert count_valid_colors(sp.hstack([star(200, 200), np.ones((40_000, 1))])) == 6


def test_long_rows_take_as_many_colors_as_they_have_entries():
    n = 60_000
    assert count_valid_colors(sp.vstack([line(n), np.ones((1, n))])) == n
    alternate = np.arange(n) % 2 == np.arange(2)[:, None]
    assert count_valid_colors(sp.vstack([line(n), sp.csr_array(alternate)])) <= n // 2 + 3


@pytest.mark.parametrize("seed", range(20))
def test_random_patterns_are_valid_and_within_the_greedy_bound(seed):
    rng = np.random.default_rng(seed)
    pattern = rng.random(rng.integers(1, 400, 2)) < rng.choice([0.005, 0.03, 0.9])
    neighbours = (pattern.T.astype(float) @ pattern > 0).sum(axis=1)
    assert count_valid_colors(pattern) <= max(neighbours.max(), 1)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia", "bsr"])
def test_stored_zeros_count(layout):
    pattern = line(6).asformat(layout)
    pattern.data[:] = 0
    assert color_columns(pattern).max() >= 2


def test_lists_duplicates_and_empty_patterns():
    assert color_columns([[1, 0, 1], [0, 1, 0]]).tolist() == [0, 0, 1]
    repeated = sp.csr_matrix(([1, 1, -1], [1, 0, 1], [0, 3]), shape=(1, 2))
    assert color_columns(repeated).tolist() == [0, 1]
    assert repeated.indices.tolist() == [1, 0, 1]
    assert color_columns(np.zeros((0, 2))).tolist() == [0, 0]
    assert color_columns(np.zeros((2, 0))).size == 0
    with pytest.raises(ValueError, match="must be a matrix"):
        color_columns([1, 2])
