"""Where a function's result isn't that of the same formula in real numbers."""

import statistics

import numpy as np
import pytest
from scipy import ndimage, sparse

import lifter
from oracles import assert_close, check_at_two_points, check_derivatives, differences

X = np.array([0.7, 1.3, -0.4, 2.6, 1.9, -1.2])
ELSEWHERE = np.array([2.2, -0.6, 1.4, 0.3, 3.7, 1.1])
NAN = np.nan


def counts(x, dtype=int):
    return np.floor(30 * abs(x) + 0.37).astype(dtype)


def stored_in_bytes(x):
    small = np.zeros(6, np.uint8)
    small[:] = 5 * counts(x)
    return x * small


def added_at(x):
    small = np.full(2, 200, np.uint8)
    np.add.at(small, [0, 1, 0, 1, 0, 0], counts(x, np.uint8))
    return x[:2] * small


TYPED = {
    "sum in integers": lambda x: x * np.sum(x, dtype=int),
    "cumsum in integers": lambda x: x * np.cumsum(x, dtype=int),
    "prod in integers": lambda x: x * np.prod(x + 3, dtype=int),
    "mean in integers": lambda x: x * np.mean(3 * x + 0.05, dtype=int),
    "sum of truths": lambda x: x * np.sum(x > 1, dtype=bool),
    "add in integers": lambda x: x * np.add(x, x, dtype=int, casting="unsafe"),
    "masks added as floats": lambda x: x * np.add(x > 0, x > 1, dtype=float),
    "masks subtracted as integers": lambda x: x * np.subtract(x > 0, x > 1, dtype=int),
    "masks added": lambda x: x * ((x > 0) + (x > 1)),
    "two truths added": lambda x: x * ((x[0] > 0) + (x[1] > 0)),
    "signature": lambda x: x * np.add(x > 0, x > 1, signature="dd->d"),
    "root as complex": lambda x: np.sqrt(x, dtype=complex).imag,
    "einsum of masks": lambda x: x * np.einsum("i,i", x > 0, x > 1, dtype=float),
    "matmul of masks": lambda x: x * np.matmul(x > 0, x > 1, dtype=float),
    "dot of masks": lambda x: x * ((x > 0) @ (x > 1)),
    "trace in integers": lambda x: x * np.trace(x.reshape(2, 3), dtype=int),
    "reduceat": lambda x: x[:2] * np.add.reduceat(x, [0, 3], dtype=int),
    "concatenate": lambda x: x * np.concatenate([x[:3], x[3:]], dtype=int, casting="unsafe"),
    "mask as bytes": lambda x: x * (x > 1).view(np.int8),
    "bytes below zero": lambda x: x * ((x > 1).astype(np.uint8) - 1),
    "diff of bytes": lambda x: x[1:] * np.diff((x > 1).astype(np.uint8)),
    "product of bytes": lambda x: x * (counts(x, np.int8) * counts(x, np.int8)),
    "one byte": lambda x: x * (counts(x, np.uint8)[0] * np.uint8(17)),
    "narrowed": lambda x: x * (9 * counts(x)).astype(np.uint8),
    "sum of bytes": lambda x: x * np.sum(2 * counts(x), dtype=np.uint8),
    "cumsum of bytes": lambda x: x * np.cumsum(counts(x, np.int8), dtype=np.int8),
    "cumprod of bytes": lambda x: x * np.cumprod(counts(x, np.uint8), dtype=np.uint8),
    "dot of bytes": lambda x: x * (counts(x, np.uint8) @ counts(x, np.uint8)),
    "stored in bytes": stored_in_bytes,
    "added at": added_at,
    "divided by zero": lambda x: x * (7 // (x > 1).astype(int) + 7 % (x > 1).astype(int)),
    "reciprocal": lambda x: x * np.reciprocal(1 + (x > 1)),
    "a count as a float": lambda x: np.ma.average(np.ma.masked_less(x, 1)),
    "gcd": lambda x: x * np.gcd(counts(x), 6),
    "packed": lambda x: x * np.packbits(x > 1),
    "a count as an array": lambda x: x * np.array(np.sum(x > 1)),
}

FILTERED = {
    "of counts": lambda x: x * ndimage.uniform_filter1d(counts(x), 3),
    "of counts, on two axes": lambda x: (
        x * ndimage.gaussian_filter(counts(x).reshape(2, 3), 1).ravel()
    ),
    "of a mask": lambda x: x * ndimage.convolve(x > 1, np.ones(3)),
    "of a mask, to floats": lambda x: x * ndimage.gaussian_filter(x > 1, 1, output=float),
    "of bytes": lambda x: x * ndimage.laplace(counts(x, np.uint8)),
    "dilation": lambda x: x * ndimage.binary_dilation(x > 2),
    "label": lambda x: x * ndimage.label(x > 1)[0],
    "distance": lambda x: x * ndimage.distance_transform_edt(x > 1),
}

STANDARD = statistics.NormalDist()
STATISTICS = {
    "mean": lambda x: x * statistics.mean(v for v in x),
    "weighted": lambda x: x * statistics.fmean(x, weights=x**2),
    "geometric": lambda x: x * statistics.geometric_mean(x**2),
    "harmonic": lambda x: x * statistics.harmonic_mean(x**2),
    "median": lambda x: x * statistics.median(x),
    "variance": lambda x: x * statistics.variance(x) + statistics.pvariance(x, 0.5),
    "deviation": lambda x: x * statistics.stdev(x.tolist()) + statistics.pstdev(x),
    "correlation": lambda x: x * statistics.correlation(x, x**2) + statistics.covariance(x, x**3),
    "line": lambda x: x * statistics.linear_regression(range(6), x).intercept,
    "normal": lambda x: x * statistics.NormalDist(x[0], 2.0).cdf(x[1]),
    "standard normal": lambda x: x * STANDARD.cdf(x[0]) + STANDARD.pdf(x[1]),
    "quantile": lambda x: x * STANDARD.inv_cdf(x[0] / 3),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", TYPED)
def test_types_and_wrapping_round(name):
    check_at_two_points(TYPED[name], X, ELSEWHERE)


@pytest.mark.parametrize("name", FILTERED)
def test_a_filter_keeps_the_type_of_its_input(name):
    check_at_two_points(FILTERED[name], X, ELSEWHERE)


@pytest.mark.parametrize("name", STATISTICS)
def test_the_statistics_module(name):
    check_at_two_points(STATISTICS[name], X, ELSEWHERE)


def test_wrapping_round_in_every_tier():
    check_derivatives(TYPED["bytes below zero"], X, ELSEWHERE)


def test_a_filter_that_rounds_floats_is_refused():
    with pytest.raises(lifter.TraceError, match="output=float"):
        lifter.jacobian(lambda x: x * ndimage.uniform_filter1d(x, 3, output=int))(X)


def positive_part(x, kind=sparse.csr_array):
    return kind(np.maximum(x, 0).reshape(2, 3))


def tidied(x):
    matrix = sparse.csr_array((np.maximum(x, 0), np.arange(6), [0, 6]))
    matrix.eliminate_zeros()
    return matrix


def assigned(x):
    matrix = sparse.lil_array((2, 3))
    for k, value in enumerate(x):
        matrix[k // 3, k % 3] = max(value, 0.0)
    return matrix


def rewritten(x):
    matrix = positive_part(x)
    matrix.data = np.exp(matrix.data)
    return matrix


MATRICES = {
    "from dense": positive_part,
    "as a matrix": lambda x: positive_part(x, sparse.coo_matrix),
    "converted": lambda x: (2 * positive_part(x)).T.tocsr(),
    "a sum": lambda x: positive_part(abs(x)) - positive_part(x),
    "a product": lambda x: positive_part(x) @ sparse.eye_array(3, format="csr"),
    "elementwise": lambda x: positive_part(x).multiply(positive_part(x - 1)),
    "stacked": lambda x: sparse.vstack([positive_part(x), positive_part(x - 1)]),
    "diagonal": lambda x: sparse.diags_array(np.maximum(x, 0)).tocsr(),
    "sliced": lambda x: positive_part(x)[:, 1:],
    "explicit zeros": lambda x: sparse.csr_array((np.maximum(x, 0), np.arange(6), [0, 6])),
    "eliminated": tidied,
    "assigned": lambda x: assigned(x).tocsr(),
    "rewritten": rewritten,
}


@pytest.mark.parametrize("name", MATRICES)
def test_a_sparse_matrix_stores_what_scipy_does(name):
    def f(x):
        matrix = MATRICES[name](x)
        return x * matrix.nnz + np.cos(matrix.data).sum() + matrix.nonzero()[1].sum()

    check_at_two_points(f, X, ELSEWHERE)


def test_an_entry_that_is_zero_only_here_has_its_slope():
    def f(x):
        return sparse.csr_array(x.reshape(2, 3)) @ np.arange(1.0, 4)

    check_at_two_points(f, np.zeros(6), X)


def test_reading_the_storage_keeps_the_slope_of_a_zero():
    def f(x):
        matrix = sparse.csr_array(x.reshape(2, 3))
        assert matrix.nnz <= 6
        return matrix @ np.arange(1.0, 4) + matrix.data.sum()

    check_at_two_points(f, X * (X > 0), X)
    check_at_two_points(f, X, X * (X > 0))


def undefined_below_zero(x):
    return np.where(x > 0, x, NAN)


EXTREMES = {
    "two": lambda extreme, v: extreme(v[0], v[1]),
    "a constant first": lambda extreme, v: extreme(1.0, v[1]),
    "an array": lambda extreme, v: extreme(v),
    "a generator": lambda extreme, v: extreme(item for item in v),
    "a selection": lambda extreme, v: extreme(v[v != 5]),
}


@pytest.mark.parametrize("extreme", [max, min])
@pytest.mark.parametrize("name", EXTREMES)
@pytest.mark.parametrize("compiled", [False, True])
def test_max_and_min_skip_every_nan_but_a_first(name, extreme, compiled):
    def f(x):
        return EXTREMES[name](extreme, undefined_below_zero(x))

    system = lifter.freeze(f, abs(X), compile=compiled)
    for point in (X, ELSEWHERE, -X, X[::-1]):
        assert_close(system.residual(point), [f(point)], 1e-14)
        if not np.isnan(f(point)):
            assert_close(system.jacobian(point), differences(f, point))


OPTIONS = {
    "descending": lambda x: np.sort(x, descending=True) * np.sort(counts(x), descending=True),
    "descending, with NaN": lambda x: np.sort(undefined_below_zero(x), descending=True)[:3],
    "positions, descending": lambda x: x[np.argsort(x, descending=True)],
    "casting": lambda x: np.clip(x, 0, 2, casting="unsafe") + np.matmul(x, x, subok=False),
    "device": lambda x: np.linspace(x[0], x[1], 3, device="cpu"),
    "axes of a sparse sum": lambda x: x * positive_part(x).sum(axis=(0, 1)),
}


if np.lib.NumpyVersion(np.__version__) >= "2.6.0":
    OPTIONS["partition, descending"] = lambda x: np.partition(x, 2, descending=True)


@pytest.mark.parametrize("name", OPTIONS)
def test_options(name):
    check_at_two_points(OPTIONS[name], X, ELSEWHERE)
