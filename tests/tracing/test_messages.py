"""A refusal gives the user's line, the function's public name, and a remedy that works."""

import decimal
import struct

import numpy as np
import pytest
from scipy import integrate, linalg, optimize, sparse, spatial, special

import lifter
from oracles import assert_close, differences

X = np.array([0.7, 1.3, 0.4, 1.9])
TREE = spatial.KDTree(np.arange(8.0).reshape(4, 2))


def square(x):
    return x.reshape(2, 2) + np.eye(2)


def cube_root(a):
    return optimize.brentq(lambda t: t**3 - a, 0, 5, xtol=1e-15)


REFUSED = [
    ("numpy.linalg.qr", "opaque", lambda x: np.linalg.qr(square(x)).R),
    ("numpy.linalg.eigvals", "eigh", lambda x: np.linalg.eigvals(square(x)).real),
    ("scipy.linalg.logm", "opaque", lambda x: linalg.logm(square(x)).real),
    ("scipy.integrate.solve_bvp", "solve_ivp", lambda x: integrate.solve_bvp(np.add, np.add, x, x)),
    ("scipy.integrate.tanhsinh", "fixed_quad", lambda x: integrate.tanhsinh(np.sin, 0, x[0])),
    ("scipy.optimize.linprog", "unknown", lambda x: optimize.linprog(x, bounds=(0, 1)).x),
    ("scipy.sparse.linalg.eigsh", "unknown", lambda x: sparse.linalg.eigsh(np.diag(x), 1)[0]),
    ("scipy.spatial.KDTree.query", "opaque", lambda x: TREE.query(x.reshape(2, 2))[0]),
    ("scipy.special.mathieu_a", "elementwise", lambda x: special.mathieu_a(2, x)),
    ("scipy.special.jv", "elementwise", lambda x: special.jv(x, 2.0)),
    ("numpy.random.Generator.normal", "shift", lambda x: np.random.default_rng(0).normal(x)),
    ("traced value to Decimal", "opaque", lambda x: float(decimal.Decimal(x[0]))),
]


def refusal(f):
    with pytest.raises(lifter.TraceError) as caught:
        lifter.jacobian(f)(X)
    assert (caught.value.filename, caught.value.line) == (__file__, f.__code__.co_firstlineno)
    return caught.value.message


@pytest.mark.parametrize(("name", "remedy", "f"), REFUSED, ids=[name for name, *_ in REFUSED])
def test_the_line_the_name_and_the_remedy(name, remedy, f):
    cause, _, advice = refusal(f).partition(". ")
    assert name in cause
    assert remedy in advice
    assert ("elementwise" in advice) == (remedy == "elementwise")


def test_the_line_of_the_library():
    assert "_matfuncs.py:" in refusal(lambda x: linalg.sqrtm(square(x)).real)


def test_a_number_that_compiled_code_takes():
    assert "opaque" in refusal(lambda x: struct.unpack("d", struct.pack("d", x[0])))


def test_a_masked_array_keeps_its_mask():
    assert "asarray" not in refusal(lambda x: special.mathieu_a(2, np.ma.masked_greater(x, 1.5)))


qr = lifter.opaque(lambda a: np.linalg.qr(a).R, "differences")
root = lifter.opaque(cube_root, lambda a: 1 / (3 * cube_root(a) ** 2))
rf = lifter.elementwise(lambda a: special.elliprf(a, 1, 2), lambda a: -special.elliprd(1, 2, a) / 6)
FOLLOWED = {
    "opaque": lambda x: qr(square(x)),
    "opaque round a solver": lambda x: x * root(x[0]),
    "elementwise": lambda x: rf(x),
    "elementwise under a mask": lambda x: rf(np.ma.masked_greater(x, 1.5)).sum(),
    "fixed_quad": lambda x: integrate.fixed_quad(lambda t: np.exp(t * x[0]), 0, x[1])[0],
    "shift": lambda x: x + x**2 * np.random.default_rng(0).normal(size=4),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_following_a_remedy(name):
    f = FOLLOWED[name]
    system = lifter.freeze(f, X / 2)
    for point in (X / 2, X):
        assert_close(system.jacobian(point), differences(f, point), 1e-6)


def test_an_opaque_function_takes_no_mask():
    assert "compressed" in refusal(lambda x: qr(np.ma.masked_greater(square(x), 9)))
