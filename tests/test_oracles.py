"""The comparisons catch what they are trusted to catch."""

import numpy as np
import pytest
from scipy import sparse

from oracles import assert_close, complex_steps, differences, term_sizes

X = np.array([0.3, 0.7, 1.1])
FORMATS = [np.array, sparse.csr_array]


def uneven(x):
    """A stencil, a row 1e17 times smaller, and a row whose terms cancel."""
    return np.array(
        [
            1e8 * (x[0] - 2 * x[1] + x[2]),
            1e-9 * x[0] * x[1],
            np.sin(x[2]) ** 2 + np.cos(x[2]) ** 2 - 1,
        ]
    )


def assert_caught(got, want, *options, match="differ"):
    with pytest.raises(AssertionError, match=match):
        assert_close(got, want, *options)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    "oracle", [differences, complex_steps, lambda f, x: sparse.csr_array(complex_steps(f, x))]
)
@pytest.mark.parametrize("column", [0, 2], ids=["wrong entry", "extra entry"])
def test_an_error_in_a_small_row_beside_a_large_one(kind, oracle, column):
    want, got = oracle(lambda x: uneven(x)[:2], X), complex_steps(uneven, X)[:2]
    assert_close(kind(got), want)
    got[1, column] += 1e-15
    assert_caught(kind(got), want, match=f"row 1, column {column}")


def test_the_noise_of_a_row_that_cancels_is_its_own():
    want, got = differences(uneven, X), complex_steps(uneven, X)
    assert_close(got, want)
    got[2, 2] = 1e-10
    assert_caught(got, want, match="row 2")


def test_noise_is_measured_where_values_are_far_smaller_than_their_terms():
    x = np.linspace(0.2, 2, 40)
    want = differences(lambda v: (1e3 + v) / 7 * 7 - 1e3 - v, x)
    assert want.any()
    assert_close(np.zeros((40, 40)), want)
    assert_caught(1e-6 * np.eye(40), want, match="40 of")


def test_a_constant_row_hides_only_what_its_last_place_does():
    want = differences(lambda x: [1 + 1e-20 * x[0], 1e-9, 0], X)
    assert_close(np.diag([1e-20, 0, 0]), want)
    for row, error in enumerate([1e-10, 1e-19, 1e-300]):
        assert_caught(error * np.diag(np.arange(3) == row), want, match=f"row {row}")


def test_a_kink_is_not_noise():
    assert_caught([[1e-9]], differences(np.abs, [0.0]))


def test_each_entry_of_a_vector_is_a_row():
    assert_caught([1e8, 1.001e-9], [1e8, 1e-9])
    terms = term_sizes(complex_steps(uneven, X), X)
    assert_close(uneven(X * (1 + 1e-15)), uneven(X), 1e-14, terms + np.array([0, 0, 1]))
    assert_caught(uneven(X) * [1, 1 + 1e-12, 1], uneven(X), 1e-14, terms, match="row 1")


@pytest.mark.parametrize("kind", FORMATS)
def test_what_is_not_finite_must_match_and_excuses_nothing(kind):
    want = kind(np.array([[np.inf, np.nan, 1]]))
    assert_close(want.copy(), want)
    for got in (
        [-np.inf, np.nan, 1],
        [np.inf, 0, 1],
        [np.inf, np.nan, 2],
        [np.inf, np.nan, np.nan],
    ):
        assert_caught(kind(np.array([got])), want)


def test_sparse_matrices_stay_sparse():
    entries = np.logspace(8, -9, 300_000)
    want = sparse.diags_array(entries, format="csr")
    assert_close(want * (1 + 1e-9), want)
    entries[-1] = 0
    assert_caught(sparse.diags_array(entries), want, match="row 299999")
