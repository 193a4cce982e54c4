"""Independent ways to get a derivative, and the comparisons that the tests share."""

import numpy as np

import lifter


def differences(f, x, step=1e-4):
    """The Jacobian of the plain function, by fourth-order central differences."""
    x = np.asarray(x, dtype=float)

    def at(change):
        return np.array(f(x + change.reshape(x.shape)), dtype=float).ravel()

    columns = []
    for e, h in zip(np.eye(x.size), step * np.maximum(abs(x.ravel()), 0.1), strict=True):
        columns.append((8 * (at(h * e) - at(-h * e)) - at(2 * h * e) + at(-2 * h * e)) / (12 * h))
    return np.array(columns).T


def complex_steps(f, x):
    """The Jacobian of an analytic function, exact to rounding."""
    x = np.asarray(x, dtype=float)
    steps = 1e-30j * np.eye(x.size).reshape(-1, *x.shape)
    return np.array([np.ravel(f(x + step)).imag / 1e-30 for step in steps]).T


def schur_complement(matrix, rows, columns):
    a = matrix.toarray()
    through_lifts = np.linalg.solve(a[rows:, columns:], a[rows:, :columns])
    return a[:rows, :columns] - a[:rows, columns:] @ through_lifts


def assert_close(got, want, tolerance=1e-7):
    """Equal to `tolerance` of the largest entry."""
    got = got.toarray() if hasattr(got, "toarray") else np.asarray(got)
    want = np.asarray(want, dtype=float)
    assert got.shape == want.shape
    scale = np.max(abs(want), initial=1e-3, where=np.isfinite(want))
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)


def assert_canonical(matrix):
    assert (type(matrix).__name__, matrix.dtype) == ("csr_array", np.float64)
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    assert (np.diff(rows * matrix.shape[1] + matrix.indices) > 0).all()


def check_derivatives(f, x, elsewhere=None, tolerance=1e-7, hessian=True):
    """Compare every way of differentiating `f` with differences of the plain function.

    The system is frozen at x and also evaluated `elsewhere`, in both tiers, so that a value
    mistaken for a constant, or a branch without its guard, shows.
    """
    x = np.asarray(x, dtype=float)
    if elsewhere is None:
        elsewhere = x * (1 + 0.03 * np.random.default_rng(0).standard_normal(x.shape))
    matrix = lifter.jacobian(f)(x)
    assert_canonical(matrix)
    assert_close(matrix, differences(f, x), tolerance)
    value, want = np.array(f(elsewhere.copy()), dtype=float).ravel(), differences(f, elsewhere)
    for compiled in (True, False):
        system = lifter.freeze(f, x, compile=compiled)
        assert_close(system.residual(elsewhere), value, 1e-11)
        assert_close(system.jacobian(elsewhere), want, tolerance)
    if hessian:
        weights = np.random.default_rng(1).standard_normal(value.size)
        want = differences(lambda v: weights @ system.jacobian(v), elsewhere)
        assert_close(system.hessian(elsewhere, weights), want, 100 * tolerance)
    return matrix
