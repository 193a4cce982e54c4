"""Ways of writing Python that are common in packages, each reduced to a few lines."""

import collections
import copy
import enum
import fractions
import functools
import importlib
import inspect
import math
import pickle
import sys
import weakref

import numpy as np
import pytest
from scipy import sparse

import lifter
from oracles import check_derivatives

X = np.array([1.3, 0.7, 2.1])
IDIOMS = {}


def idiom(f):
    IDIOMS[f.__name__] = f
    return f


class Number:
    def __init__(self, value):
        self.value = value

    def __float__(self):
        return float(self.value)

    def __bool__(self):
        return self.value > 1.29


class Vector:
    def __init__(self, *values):
        self.values = np.array(values)

    def __array__(self, dtype=None, copy=None):
        return self.values


class Watched:
    """A descriptor with no `__get__`."""

    def __set__(self, instance, value):
        vars(instance)["table"] = value


class Model:
    table = Watched()

    def __init__(self):
        self.table = np.ones(3)

    def rate(self, a):
        return math.exp(a)

    @functools.cached_property
    def work(self):
        return np.zeros(3)


class Law(enum.Enum):
    SLOW = 1
    FAST = 2

    def rate(self, a):
        return math.exp(self.value * a)


class Order(enum.IntEnum):
    SECOND = 2

    @property
    def weights(self):
        return np.zeros(self)


class Length(float):
    def __new__(cls, metres):
        return float.__new__(cls, metres)

    def decay(self, a):
        return math.exp(float.__mul__(self, a))


MODEL, LENGTH, RATES = Model(), Length(0.2), {Law.FAST: 3.0}
WEAK = weakref.WeakKeyDictionary({MODEL: 2.0})
OFFSET = np.arange(3.0)


@idiom
def objects_that_pass_for_numbers(x):
    a = Number(float(x[0]))
    return [float(a) * math.sin(a), x[1] if a else x[2]]


@idiom
def objects_that_pass_for_arrays(x):
    v, constant = Vector(*x), Vector(1.0, 2.0, 3.0)
    return np.sin(v) * np.dot(x, constant) + x * v + np.array([v, constant]).sum(0) + OFFSET[2] * v


@idiom
def such_a_class_defined_in_the_function(x):
    class Pair:
        def __array__(self, dtype=None, copy=None):
            return x[:2] ** 2

    return np.asarray(Pair())


@idiom
def sequences_that_are_not_lists(x):
    return np.array(collections.UserList(x)) * np.sum(collections.deque(x))


@idiom
def conversions_called_by_name(x):
    return x.__array__() * x[0].__float__() * x.__array_namespace__().sin(x)


@idiom
def a_descriptor_that_only_sets(x):
    return MODEL.table * x


@idiom
def a_search_of_the_members_of_a_class(x):
    caches = [m for m in vars(Model).values() if isinstance(m, functools.cached_property)]
    return len(caches) * len(caches[0].attrname) * vars(Model)["rate"](MODEL, x[0])


@idiom
def methods_of_enumerations(x):
    weights = Order(2).weights
    weights[:] = x[1:]
    return Law["FAST"].rate(x[0]) * RATES[Law(2)] * weights * (Law(1) is Law.SLOW)


@idiom
def methods_of_a_subclass_of_float(x):
    return LENGTH.decay(x[0]) * Length(0.5).decay(x[1]) * float.__rsub__(float(x[2]), 1.0)


@idiom
def fractions_as_operands(x):
    return x[0] * fractions.Fraction(1, 3) + x[1] ** fractions.Fraction(1, 2)


@idiom
def a_copy_by_pickling(x):
    own = pickle.loads(pickle.dumps(MODEL))
    own.table[0] = own.rate(x[0])
    return copy.deepcopy(own).table * x


@idiom
def modules_found_by_name(x):
    return sys.modules[__name__].MODEL.rate(x[0]) * importlib.import_module("math").sin(x[1])


@idiom
def an_object_as_a_weak_key(x):
    return WEAK[MODEL] * x


def _formula(text):
    frame = inspect.currentframe().f_back
    return eval(text, {}, collections.ChainMap(frame.f_locals, frame.f_globals))


@idiom
def names_from_the_frame_of_the_caller(x):
    return _formula("np.exp(x) * OFFSET")


@idiom
def telling_numbers_from_arrays(x):
    a = float(x[0])
    if hasattr(a, "shape") or hasattr(x[0], "__iter__") or getattr(a, "ndim", None) == 0:
        return x
    try:
        return float(x)
    except TypeError:
        return a * x


@idiom
def assigning_into_where_of_numbers(x):
    angle = np.where(x[0] > 1, -x[1], x[2])
    angle[angle < 0] += x[0]
    return angle**2


@idiom
def iterating_over_an_array_of_arrays(x):
    parts = np.empty(2, object)
    parts[0], parts[1] = x, x[1:] ** 2
    return [part.item().sum() for part in np.nditer(parts, flags=["refs_ok"])]


@idiom
def ufuncs_on_a_sparse_matrix(x):
    return (np.conj(sparse.csr_matrix(np.diag(x * np.exp(1j * x)))) @ x).imag


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom(name):
    check_derivatives(IDIOMS[name], X, elsewhere=X - 0.05, hessian=False)


def test_a_trace_leaves_a_weak_dictionary_alone():
    def f(x):
        WEAK[MODEL], before = x[0], WEAK[MODEL]
        seen.append(type(before))
        return WEAK[MODEL] * x

    seen = []
    lifter.jacobian(f)(X)
    assert set(seen) <= {float, np.float64}


def test_pickling_x_is_refused():
    with pytest.raises(lifter.TraceError, match="deepcopy"):
        lifter.jacobian(lambda x: pickle.loads(pickle.dumps(x)))(X)
