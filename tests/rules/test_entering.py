"""NumPy's and SciPy's Python code that has no rule, and the compiled functions under it."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Legendre, Polynomial
from scipy import interpolate, linalg, sparse
from scipy.linalg import blas

import lifter
from oracles import assert_close, differences

T, X = np.array([1.0, 2.0, 4.0]), np.array([0.7, -0.4, 1.3])


def square(x):
    return np.outer(x, T) + 3 * np.eye(3)


def banded(x):
    return sparse.diags_array([x, x[:2]], offsets=[0, 1]).tocsr()


CASES = {
    "fit": lambda x: Polynomial.fit(T, x, 1)(T),
    "Akima": lambda x: interpolate.Akima1DInterpolator(np.arange(6.0), np.r_[x, x**2])(x + 1),
    "polar": lambda x: linalg.polar(square(x))[0],
    "dot": lambda x: blas.ddot(x, T) * blas.dnrm2(x) * blas.dgemv(2.0, square(x), x, trans=1),
    "gemm": lambda x: blas.dgemm(x[0], square(x), square(T), trans_b=1),
    "trsm": lambda x: blas.dtrsm(2.0, square(x), square(T), side=1, lower=1),
    "sparse parts": lambda x: np.imag(np.conj(banded(x * (1 + 2j)))) @ T + np.real(banded(x)) @ T,
    "sparse sums": lambda x: np.sum(np.transpose(banded(x)), axis=0) * np.shape(banded(x))[0],
    "sparse operators": lambda x: np.add(np.multiply(banded(x), 2), np.square(banded(x))) @ T,
}
# NumPy drops a highest coefficient that is zero.
AT_ZERO = {
    "series": lambda x: (Legendre(x) * Legendre([1, 2]) + 1)(T),
    "conversion": lambda x: Chebyshev(x).integ().convert(kind=Polynomial)(T),
    "poly1d": lambda x: (1 - np.poly1d([1, 2]) * np.poly1d(x)).deriv()(T),
    "polymul": lambda x: np.polyval(np.polymul(x, [0, 1, 2]), T),
}


@pytest.mark.parametrize(
    ("f", "x"),
    [(f, X) for f in CASES.values()] + [(f, 0 * X) for f in AT_ZERO.values()],
    ids=[*CASES, *AT_ZERO],
)
def test_case(f, x):
    assert_close(lifter.jacobian(f)(x), differences(f, x), 1e-6)
