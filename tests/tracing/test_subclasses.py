"""Subclasses of ndarray, and classes with NumPy's protocols, as data and as holders of x."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.integrate import trapezoid
from scipy.stats import gmean

import lifter
from oracles import check_at_two_points, check_derivatives

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

X = np.array([0.7, 1.3, 2.1])


class Scaled(np.ndarray):
    def __new__(cls, values, scale=1.0):
        array = np.asarray(values).view(cls)
        array.scale = scale
        return array

    def __array_finalize__(self, parent):
        self.scale = getattr(parent, "scale", -1.0)

    def sum(self, *args, **kwargs):
        return self.scale * np.asarray(self).sum(*args, **kwargs)

    @property
    def full(self):
        return self.scale * self.view(np.ndarray)


class Allocated(np.ndarray):
    def __new__(cls, size):
        return super().__new__(cls, (size,), float)

    def __setitem__(self, key, value):
        super().__setitem__(key, 2 * value)


class Doubling(np.ndarray):
    def __array_wrap__(self, array, context=None, return_scalar=False):
        factor = 2 if context and context[0] is np.sin else 1
        return super().__array_wrap__(factor * array, context, return_scalar)


class Degrees(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        inputs = [i.view(np.ndarray) if isinstance(i, Degrees) else i for i in inputs]
        if ufunc is np.sin:
            return np.sin(np.radians(inputs[0]))
        return np.asarray(super().__array_ufunc__(ufunc, method, *inputs, **kwargs)).view(Degrees)

    def __array_function__(self, function, types, args, kwargs):
        result = super().__array_function__(function, types, args, kwargs)
        return result.view(Degrees) if function is np.concatenate else result


class Duck(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, values):
        self.values = values

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        inputs = [3 * i.values if isinstance(i, Duck) else i for i in inputs]
        return Duck(getattr(ufunc, method)(*inputs, **kwargs))

    def __array_function__(self, function, types, args, kwargs):
        return {np.mean: lambda duck: 5 * duck.values[0]}[function](*args)


class Holder:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.array(self.values, dtype)


WEIGHTS, ANGLES = Scaled([1.0, 2.0, 4.0], 3.0), np.array([10.0, 20, 30]).view(Degrees)
DATA = np.ma.masked_greater([1.0, 400.0, 2.0], 100)
TABLE = np.ma.masked_invalid([[1.0, np.nan, 3.0], [4.0, 5.0, np.nan], [2.0, 1.0, 7.0]])
MATRIX = np.array([[2.0, 1, 0], [0, 3, 1], [1, 0, 4]]).view(np.matrix)
BUFFER = np.zeros((3, 3))
ROWS = np.array(
    [(0, 1.5, 2.0), (2, 2.5, 1.0), (1, 0.5, 3.0)], [("i", "i4"), ("a", "f8"), ("b", "f8")]
)
RECORDS = np.rec.fromarrays([[1.0, 2, 3], [4.0, 5, 7], list("uvw")], names="a,b,name")


def allocated(x):
    array = Allocated(3)
    array[:] = x**2
    array[0] = x[1]
    array += x
    return array


def made_in_the_call(x):
    class Local(Scaled):
        def twice(self):
            return 2 * self.full

    array = Local(x, x[0]) ** 2
    assert isinstance(array, Scaled) and isinstance(array, np.ndarray) and type(array) is Local
    return array.twice()


def by_pattern(x):
    match x, Scaled(x), x[0]:
        case np.ndarray(), np.ndarray(scale=scale), float():
            return scale * x**2
    return x


def assigned_under_a_mask(x):
    array = DATA.copy()
    array[0] = x[0] ** 2
    array[2] = np.ma.masked
    array[1] = x[1] * x[2]
    array *= x
    return array.filled(0.0) + array.mean()


def through_a_buffer(x):
    view = np.asmatrix(BUFFER)
    BUFFER[:] = np.outer(x, x)
    view[0, 1] = x[2]
    return (view * MATRIX).A1 + BUFFER.ravel()


def into_a_field(x):
    rows = ROWS.copy()
    rows["a"] *= 2
    result = rows["a"] * rows["b"]
    result[1:] -= x[rows["i"]][1:] ** 2
    return result


def old_sparse(x):
    matrix = sparse.csr_matrix(np.outer(x, x))
    sums = matrix.sum(axis=1)
    return (matrix.todense() * sums + matrix * sums + np.multiply(sums, sums) / sums.max()).A1


CASES = {
    "attribute": lambda x: (Scaled(x, x[0]) ** 2)[1:].full,
    "constant": lambda x: (x * WEIGHTS).full + (x[0] * WEIGHTS).full + np.exp(WEIGHTS - x).full,
    "own method": lambda x: np.sum(WEIGHTS * x**2) + (WEIGHTS * x).mean().full,
    "kept": lambda x: np.roll(np.diff(Scaled(x, x[1]).copy().reshape(1, 3).T, axis=0), 1).full,
    "dropped": lambda x: (
        np.concatenate([Scaled(x, 5), x]).sum() * np.where(x > 1, WEIGHTS, x).sum()
    ),
    "subok": lambda x: np.asanyarray(WEIGHTS * x).sum() * np.array(WEIGHTS * x, subok=True).full,
    "like": lambda x: (np.ones_like(WEIGHTS) * x).full * copy.deepcopy(WEIGHTS * x).full,
    "linalg": lambda x: np.linalg.solve(np.diag(x), WEIGHTS) * np.linalg.norm(WEIGHTS * x),
    "allocated": allocated,
    "local": made_in_the_call,
    "pattern": by_pattern,
    "wrap": lambda x: np.sin(x.view(Doubling)) * np.cos(x.view(Doubling)),
    "ufunc": lambda x: (
        np.sin(x * ANGLES) + np.sin(np.float64(2) * ANGLES) * np.sin((x * ANGLES).sum())
    ),
    "function": lambda x: np.sin(np.concatenate([ANGLES * x, x])),
    "duck": lambda x: (x * np.exp(Duck(x))).values + np.mean(np.float64(2) * Duck(x**2)),
    "holder": lambda x: np.exp(Holder(x)) * np.asarray(Holder(x)) + x * Holder([1.0, 2, 3]),
    "masked sums": lambda x: [((DATA - x[0]) ** 2).sum(), np.mean(DATA * x), np.std(x * DATA)],
    "masked F": lambda x: np.concatenate(
        [(DATA - x).data, (x[0] - DATA).data, np.asarray(x / DATA)]
    ),
    "masked constants": lambda x: (
        x * (DATA.min() + TABLE.max() + DATA.std() + np.ma.median(TABLE) + (DATA > 1).any())
    ),
    "quadrature": lambda x: trapezoid(np.ma.append(DATA * x, x**2)) + (TABLE * x).trace(),
    "masked result": lambda x: x**2 - DATA,
    "filled": lambda x: np.ma.filled(np.exp(x * DATA / 400), x[0]),
    "compressed": lambda x: (TABLE * x).compressed() ** 2,
    "axes": lambda x: (TABLE * x).mean(0) * (TABLE * x).max(1) + (TABLE / x).var(axis=1).T,
    "domain": lambda x: np.ma.log(x - 1).sum() + np.ma.sqrt(x - 1).filled(0.0),
    "mask of x": lambda x: np.ma.masked_where(x > 2, x**2).mean() * np.ma.masked_less(x, 1).count(),
    "functions": lambda x: np.ma.dot(TABLE, x**2) + np.ma.average(TABLE * x, 0, weights=x),
    "joined": lambda x: (
        np.ma.concatenate([DATA * x, np.ma.where(x > 1, DATA, x)]).cumsum().filled(0)
    ),
    "median": lambda x: (
        np.ma.median(TABLE * x) + np.ma.sort(DATA * x)[0] + np.clip(DATA * x, 1, 9).sum()
    ),
    "elements": lambda x: [v * x[0] for v in DATA * x if v is not np.ma.masked],
    "assigned": assigned_under_a_mask,
    "matrix": lambda x: MATRIX**2 * np.matrix(x).T + np.multiply(MATRIX[:, 0], (x * MATRIX).T),
    "inverse": lambda x: (MATRIX + np.diag(x)).I.sum(axis=0) * np.matrix([[x[0]], [1], [x[1]]]),
    "buffer": through_a_buffer,
    "sparse": old_sparse,
    "structured": lambda x: (
        ROWS["a"] * x[ROWS["i"]] + sum(row["b"] * x[row["i"]] ** 2 for row in ROWS)
    ),
    "field": into_a_field,
    "records": lambda x: RECORDS.a * x**2 + RECORDS[RECORDS.name == "v"].b * x + RECORDS[0].b,
}


@pytest.mark.parametrize("name", CASES)
def test_against_differences(name):
    check_at_two_points(CASES[name], X, [2.2, 1.4, 0.6])


@pytest.mark.parametrize("name", ["attribute", "filled"])
def test_every_route(name):
    check_derivatives(CASES[name], X)


def test_x_cannot_be_stored_in_records():
    def f(x):
        rows = ROWS.copy()
        rows["a"][:] = x
        return rows["a"]

    with pytest.raises(lifter.TraceError, match="structured array"):
        lifter.jacobian(f)(X)


def test_a_mask_that_appears_later_is_not_ignored():
    def f(x):
        return x * gmean(np.ma.array(x, mask=x > 3))

    check_at_two_points(f, X, [0.5, 4.0, 1.0])


def test_a_trace_leaves_the_masks_and_attributes_alone():
    data, weights = DATA.copy(), Scaled([1.0, 2, 3], 2.0)

    def f(x):
        data[0], weights.scale = np.ma.masked, x[0]
        return {x[0]: x}

    with pytest.raises(lifter.TraceError):
        lifter.jacobian(f)(X)
    assert_array_equal(data.mask, DATA.mask)
    assert weights.scale == 2.0
