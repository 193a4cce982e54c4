"""Ordinary Python round the arithmetic: loops, containers, classes, closures and builtins."""

import collections
import copy
import dataclasses
import enum
import functools
import itertools
import logging
import math
import operator
import types
from math import cos
from typing import NamedTuple

import numpy
import numpy as np
import pytest
import scipy.optimize
from numpy import exp, zeros

import lifter
from oracles import assert_close, check_derivatives, differences

WORK = np.zeros(5)
FIRST_THREE = WORK[:3]
SETTINGS = {"k": np.arange(5.0), "nested": [np.ones(5), (np.zeros(5),)]}
CASES = []


def case(f):
    CASES.append(f)
    return f


@case
def while_loop(x):
    r, i = zeros(len(x)), 0
    while i < len(x):
        r[i] = cos(x[i]) * x[i - 1] % 0.77 + pow(x[i], 2.5) // 5
        i += 1
    return r


@case
def builtins(x):
    a, b, *rest = x
    return (max(a, b) * min(rest), sum(v * v for v in x), abs(a - b), max(x), sum(x), min(a, 9))


@case
def math_module(x):
    a, b, c = x[:3]
    return [
        math.atan2(a, b) + math.hypot(a, b, c) + math.log(a, b + 2) + math.pow(a, b),
        math.fsum(v**2 for v in x) * math.prod(x) + math.dist((a, b), (c, 2)),
        math.floor(9 * a) * math.asin(b / 4)
        + math.copysign(a, -1)
        + round(3.3 * c)
        + math.radians(a),
    ]


@case
def containers(x):
    totals = collections.defaultdict(float)
    for key, value in zip(itertools.cycle("ab"), x):
        totals[key] += value**2
    ordered = sorted(x, key=abs)
    return [*totals.values(), functools.reduce(operator.mul, x), ordered[0] * ordered[-1]]


@case
def branches(x):
    assert x[0] > -10
    if not np.all(np.isfinite(x)) or any(x < -5):
        return np.full(3, 1e6)
    count = sum(1 for v in x if v > 0.6)
    return [x[int(x[0] * 3)] ** 2, count * x[1], (x[0] > 0.1) * x[2] + ((x[1] > 0) & (x[2] > 9))]


@case
def counts_and_positions(x):
    r, large = x * x, x > 0.6
    r[np.arange(5)[large]] *= int(x[0] > 0.3) + int(np.argmax(x)) + int(large.sum())
    either = np.zeros(5, bool)
    either[:] = np.sum([large, x > 0.3], axis=0)
    return r * either


@case
def library_classmethod(x):
    return np.polynomial.Legendre.basis(3)(x)


@case
def matches(x):
    match float(x[0]) > 0.3, math.isfinite(x[1]):
        case True, True:
            return 2 * x
        case _:
            return x**2


@case
def views_share_storage(x):
    r = x * x
    tail, alias = r[1:], r
    tail *= x[:-1]
    r[::2] += r[:3]
    alias[0] = 1.0
    r[1:] = r[:-1]
    return r


@case
def changes_its_argument(x):
    x[0] = x[1] * x[2]
    x **= 2
    return x


@case
def out_and_where(x):
    r = np.ones(5)
    np.multiply(x, x, out=r)
    np.divide(1, x, out=r, where=x > 0.6)
    np.sin(r[:2], r[3:])
    return r


@case
def masks(x):
    r = np.empty_like(x)
    hot = x > 0.6
    r[hot] = np.log(x[hot]) * SETTINGS["k"][hot]
    r[~hot] = 2 * x[~hot] ** 2
    r[x > 0.8] += x[x > 0.8] ** 3
    r[x < 0.3] = 0
    return np.concatenate([r, x[hot][:1]])


@case
def global_buffers(x):
    WORK[:] = x**2
    SETTINGS["nested"][1][0][1:] = FIRST_THREE[0] * x[1:]
    return SETTINGS["nested"][1][0] + FIRST_THREE[2]


@case
def imports_inside(x):
    import math as m

    from numpy import empty

    r = empty(2)
    r[0], r[1] = m.sin(x[0]), numpy.float64(x[1]) ** 2
    return r


@case
def asks_about_types(x):
    assert isinstance(x, np.ndarray) and type(x) is np.ndarray and x.dtype == float
    assert isinstance(x[0], (float, int)) and not isinstance(x[0], np.ndarray)
    assert type(1.5) is float and type(x[0]) is np.float64 and not hasattr(x[0], "__len__")
    return np.zeros(5, dtype=float) + np.ones(5, np.float64) * x**2


@case
def prints(x):
    logging.getLogger(__name__).debug("at %s", x)
    assert f"{x[0]:.3f}" == "%.3f" % x[0] and str(x).startswith("[")  # noqa: UP031
    return x**2


@case
def catches_a_domain_error(x):
    try:
        return [math.sqrt(x[0] - 0.21)]
    except ValueError:
        return [x[1] ** 2]


@case
def transposed_results(x):
    r = np.outer(x, x[:4] ** 2).T * 2
    r.T.ravel()[3] = x[0]
    return r


class Law(enum.Enum):
    LINEAR = 1
    SQUARE = 2


class Base:
    scale = np.linspace(1, 2, 5)

    def flux(self, x):
        r = zeros(5)
        r[:] = [math.exp(v) for v in x]
        return self.scale * r


class Model(Base):
    def __init__(self):
        self.law, self.work, self._state = Law.SQUARE, np.zeros(5), None

    @property
    def state(self):
        return self._state

    @state.setter
    def state(self, value):
        self._state = float(value[0]) * value

    @functools.cached_property
    def weights(self):
        return np.ones(5)

    @staticmethod
    def bend(v):
        return math.tanh(v)

    @classmethod
    def first(cls, x):
        return cls.bend(x[0])

    def flux(self, x):
        return super().flux(x) * Base.flux(self, x)

    def __call__(self, x):
        self.state = x
        self.work[:] = self.state**2 if self.law is Law.SQUARE else x
        self.weights[0] = self.first(x)
        return self.flux(self.work) * self.weights


@dataclasses.dataclass(frozen=True, slots=True)
class Vector:
    a: float
    b: float

    def __add__(self, other):
        assert isinstance(other, Vector)
        return type(self)(self.a + other.a, self.b + other.b)

    def __rmul__(self, factor):
        return Vector(factor * self.a, factor * self.b)

    def length(self):
        return math.sqrt(self.a**2 + self.b**2)


class Pair(NamedTuple):
    left: np.ndarray
    right: float

    def wave(self, x):
        return [math.sin(self.right * v) for v in x]


class Options(dict):
    __getattr__ = dict.get

    @property
    def root(self):
        return math.sqrt(self["level"])


PAIR, BAG = Pair(np.zeros(5), 2.0), types.SimpleNamespace(work=np.zeros(5))


@case
def value_objects(x):
    v = Vector(x[0], x[1]) + x[2] * Vector(1.0, x[3])
    w = dataclasses.replace(v, a=x[4])
    return [v.length(), w.length(), *dataclasses.astuple(copy.deepcopy(w))]


@case
def bags(x):
    PAIR.left[:] = x**2
    BAG.work[:] = PAIR.left * PAIR.right
    BAG.extra = Pair(x, x[0])
    return vars(BAG)["work"] * BAG.extra.right


@case
def containers_with_methods(x, options=Options(level=1.0)):  # noqa: B008
    options["level"] = x[0]
    return [*PAIR.wave(x), *Pair(x, x[1]).wave(x), options.root * options.level]


def logged(f):
    @functools.wraps(f)
    def wrapper(*args, **kwargs):
        return f(*args, **kwargs)

    return wrapper


@functools.lru_cache
def scratch(n):
    return np.zeros(n)


@case
@logged
def decorated(x):
    scratch(5)[:] = exp(x)
    return scratch(5) * x


@case
@np.errstate(divide="ignore")
def quiet(x):
    return [math.log(v) for v in x]


@functools.singledispatch
def soften(v):
    return math.erf(1.0) * math.sin(v)


@case
def single_dispatch(x):
    return list(map(soften, x))


def make_closure():
    buffer, calls = np.zeros(5), 0

    def closure(x, gain=np.ones(5)):  # noqa: B008
        nonlocal calls
        calls += 1
        buffer[:] = x
        gain[0] = x[1]
        return buffer * gain

    return closure


CASES += [
    make_closure(),
    Model(),
    Model().flux,
    functools.partial(lambda x, work: np.multiply(x, x, out=work), work=np.zeros(5)),
    np.sin,
    scipy.optimize.rosen,
    scipy.optimize.rosen_der,
]


@pytest.mark.parametrize("f", CASES, ids=lambda f: getattr(f, "__name__", type(f).__name__))
def test_derivatives(f):
    x = np.array([0.2, 0.9, 0.5, 0.7, 0.4])
    check_derivatives(f, x, elsewhere=np.array([0.45, 0.25, 0.85, 0.55, 0.95]))
    check_derivatives(f, x[::-1], elsewhere=x)


@pytest.mark.parametrize("f", CASES, ids=lambda f: getattr(f, "__name__", type(f).__name__))
def test_on_a_new_branch_of_a_frozen_system(f):
    x = np.array([0.2, 0.9, 0.5, 0.7, 0.4])
    shape = np.shape(f(x.copy()))
    system = lifter.freeze(lambda x: f(x) if x[0] < 1 else np.full(shape, x[0]), 9 * x)
    assert_close(system.jacobian(x), differences(f, x), 1e-6)
