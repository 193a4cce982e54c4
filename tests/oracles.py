"""Independent ways to get a derivative, and the comparisons that the tests share."""

import math

import numpy as np
from scipy import sparse

import lifter

EPSILON = np.finfo(float).eps

# Uneven points on one side of x, so that a kink at x is not taken for noise, and the matrix that
# takes values there to what a quartic leaves of them.
_PROBES = 0.1 * np.sqrt(np.arange(1.0, 15))
_POWERS = np.linalg.qr(np.vander(_PROBES - _PROBES.mean(), 5))[0]
_ROUGH_PART = np.eye(_PROBES.size) - _POWERS @ _POWERS.T


class Estimate(np.ndarray):
    """A matrix with a bound on each entry's rounding error. What is computed from it has none."""

    noise = 0.0


def estimate(matrix, noise):
    matrix = np.asarray(matrix).view(Estimate)
    matrix.noise = noise
    return matrix


def differences(f, x, step=1e-4):
    """The Jacobian of the plain function, by fourth-order central differences.

    Its noise is the rounding of each row's values, divided by each column's step. The rounding is
    measured, as their scatter about a smooth curve, because it is far above the last place where
    a row's terms cancel.
    """
    x = np.asarray(x, dtype=float)
    steps = step * np.maximum(abs(x.ravel()), 0.1)

    def at(change):
        return np.array(f(x + change.reshape(x.shape)), dtype=float).ravel()

    columns = [
        (8 * (at(h * e) - at(-h * e)) - (at(2 * h * e) - at(-2 * h * e))) / (12 * h)
        for e, h in zip(np.eye(x.size), steps, strict=True)
    ]
    direction = steps * np.cos(np.arange(x.size))
    values = np.array([at(t * direction) for t in _PROBES])
    values[:, ~np.isfinite(values).all(axis=0)] = 0
    scatter = abs(_ROUGH_PART @ (values - values[0])).max(axis=0)
    rounding = EPSILON * abs(values).max(axis=0) + 4 * scatter
    return estimate(np.array(columns).T, 18 / 12 * np.outer(rounding, 1 / steps))


def complex_steps(f, x):
    """The Jacobian of an analytic function, exact to rounding."""
    x = np.asarray(x, dtype=float)
    steps = 1e-30j * np.eye(x.size).reshape(-1, *x.shape)
    return np.array([np.ravel(f(x + step)).imag / 1e-30 for step in steps]).T


def schur_complement(matrix, rows, columns):
    a = matrix.toarray()
    through_lifts = np.linalg.solve(a[rows:, columns:], a[rows:, :columns])
    return a[:rows, :columns] - a[:rows, columns:] @ through_lifts


def term_sizes(jacobian, x):
    """How large the terms of each equation are: rounding x alone moves it by ε times this."""
    sizes = abs(jacobian) @ abs(np.ravel(x))
    return np.where(np.isfinite(sizes), sizes, 0)


def assert_close(got, want, tolerance=1e-7, scale=0.0):
    """Each row is equal to `tolerance` of its own largest entry, plus the noise of an `Estimate`.

    Each entry of a vector is a row. Where a row is small only because its terms cancel, or a
    solver promises no more than a norm, `scale` gives the size to hold it to instead: one number,
    or one for each row. Two sparse matrices are compared without making them dense.
    """
    assert np.shape(got) == np.shape(want)
    noise = getattr(got, "noise", 0.0) + getattr(want, "noise", 0.0)
    shape = np.shape(want)
    shape = (math.prod(shape[:-1]), shape[-1]) if len(shape) > 1 else (math.prod(shape), 1)
    if sparse.issparse(got) and sparse.issparse(want):
        rows, columns, got, want = _stored_in_either(got, want)
    else:
        rows, columns = np.indices(shape).reshape(2, -1)
        got, want = (np.ravel(a.toarray() if sparse.issparse(a) else a) for a in (got, want))
    got, want = np.asarray(got), np.asarray(want, dtype=float)
    finite, sizes = np.isfinite(want), np.full(shape[0], scale, dtype=float)
    np.maximum.at(sizes, rows, np.where(finite, abs(want), 0))
    allowed = tolerance * sizes[rows] + np.ravel(noise)
    with np.errstate(invalid="ignore"):
        same = (got == want) | (np.isnan(got) & np.isnan(want))
        wrong = np.flatnonzero(~(same | (finite & (abs(got - want) <= allowed))))
    assert not wrong.size, f"{wrong.size} of {want.size} entries differ:" + "".join(
        f"\n  row {rows[k]}, column {columns[k]}: {got[k]} is not {want[k]} ± {allowed[k]:.1e}"
        for k in wrong[:5]
    )


def _stored_in_either(a, b):
    """The rows and columns where either matrix has an entry, and the values of both there."""
    a, b = sparse.csr_array(a), sparse.csr_array(b)
    if np.array_equal(a.indptr, b.indptr) and np.array_equal(a.indices, b.indices):
        return np.repeat(np.arange(a.shape[0]), np.diff(a.indptr)), a.indices, a.data, b.data
    rows, columns = ((a != 0) + (b != 0)).nonzero()
    return rows, columns, *(m[rows, columns] if rows.size else np.zeros(0) for m in (a, b))


def assert_canonical(matrix):
    assert (type(matrix).__name__, matrix.dtype) == ("csr_array", np.float64)
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    assert (np.diff(rows * matrix.shape[1] + matrix.indices) > 0).all()


def check_quickly(f, x, elsewhere=None, tolerance=1e-6, scale=0.0):
    """The part of `check_derivatives` that compiles nothing, for long programs."""
    elsewhere = 1.02 * np.asarray(x) if elsewhere is None else elsewhere
    system = lifter.freeze(f, x, compile=False)
    assert_close(system.jacobian(elsewhere), differences(f, elsewhere), tolerance, scale)
    weights = np.cos(np.arange(np.size(f(elsewhere))))
    curvature = differences(lambda v: weights @ system.jacobian(v), elsewhere)
    assert_close(system.hessian(elsewhere, weights), curvature, 10 * tolerance, scale)


def check_derivatives(f, x, elsewhere=None, tolerance=1e-7, hessian=True, terms=0.0):
    """Compare every way of differentiating `f` with differences of the plain function.

    The system is frozen at x and also evaluated `elsewhere`, by both routes in both tiers, so that
    a value mistaken for a constant, or a branch without its guard, shows. `terms` is the size of
    any terms that cancel in both f and its Jacobian, and so can't be read from either.
    """
    x = np.asarray(x, dtype=float)
    if elsewhere is None:
        elsewhere = x * (1 + 0.03 * np.random.default_rng(0).standard_normal(x.shape))
    matrix, least = lifter.jacobian(f)(x), 10 * EPSILON * terms / tolerance
    assert_canonical(matrix)
    assert_close(matrix, differences(f, x), tolerance, least)
    value, want = np.array(f(elsewhere.copy()), dtype=float).ravel(), differences(f, elsewhere)
    sizes = terms + term_sizes(want, elsewhere)
    for compiled, method in ((True, "colors"), (True, "blocks"), (False, "colors"), (False, None)):
        system = lifter.freeze(f, x, compile=compiled, method=method)
        assert np.array_equal(system.sparsity.indices, matrix.indices)
        assert_close(system.residual(elsewhere), value, 1e-12, sizes)
        assert_close(system.jacobian(elsewhere), want, tolerance, least)
    if hessian:
        weights = np.random.default_rng(1).standard_normal(value.size)
        want = differences(lambda v: weights @ system.jacobian(v), elsewhere)
        assert_close(system.hessian(elsewhere, weights), want, 100 * tolerance)
    return matrix


def check_at_two_points(f, x, elsewhere):
    """A quicker `check_derivatives`, for a function that is slow to trace or has many branches."""

    def plain(point):
        return np.asarray(f(point), dtype=float)

    system = lifter.freeze(f, x, compile=False)
    for point in (x, np.asarray(elsewhere)):
        want = differences(plain, point)
        assert_close(system.residual(point), plain(point).ravel(), 1e-12, term_sizes(want, point))
        assert_close(system.jacobian(point), want, 1e-7)
