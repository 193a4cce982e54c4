"""A trace's copy of the user's world behaves as the original does."""

import abc
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import gc
import itertools
import math
import operator
import sys
import types
import typing
import weakref

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

import lifter
from oracles import assert_close, check_derivatives, differences

X = np.array([0.3, 0.7, 1.1])
CASES = []


def case(f):
    CASES.append(f)
    return f


class Node:
    level = 0.0


class Registered(type):
    classes: typing.ClassVar[list] = []

    def __init__(cls, *args):
        super().__init__(*args)
        Registered.classes.append(cls)

    def scale(cls, v):
        return math.exp(v)


class Law(abc.ABC):
    subclasses: typing.ClassVar[list] = []

    def __init_subclass__(cls):
        Law.subclasses.append(cls)

    @abc.abstractmethod
    def __call__(self, v): ...


class Linear(Law):
    def __call__(self, v):
        return 2 * v


class Scaled(metaclass=Registered):
    pass


@case
def hooks_of_classes(x, law=Linear()):  # noqa: B008
    assert len(Law.subclasses) == len(Registered.classes) == 1
    assert isinstance(law, Law | int) and issubclass(type(law), Law) and type(law) is Linear
    return law(x) * Scaled.scale(x[0])


class Left(Node):
    def flux(self, v):
        return math.sin(v) + super().flux(v)


class Right(Node):
    def flux(self, v):
        return math.cos(v) * self.level


class Both(Left, Right):
    level = 2.0


class Positive:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner):
        return self if instance is None else math.exp(getattr(instance, self.name))

    def __set__(self, instance, value):
        setattr(instance, self.name, value)


class Described:
    k = Positive()

    @functools.singledispatchmethod
    def bend(self, v):
        return math.tanh(v)

    scaled = functools.partialmethod(lambda self, a, v: a * math.sin(v), 2.0)

    @functools.cache  # noqa: B019
    def table(self):
        return np.arange(3.0)


@case
def descriptors_and_diamonds(x, both=Both(), described=Described()):  # noqa: B008
    described.k = x[0]
    return described.table() * (
        both.flux(x[1]) * described.k + described.bend(x[2]) + described.scaled(x[0])
    )


NODES = [Node() for _ in range(12)]
BY_ID, AS_SET = {id(node): k for k, node in enumerate(NODES)}, set(NODES)
WEAK = weakref.WeakKeyDictionary(dict.fromkeys(NODES, 2.0))
COUNTS, PROXY = collections.Counter(NODES), types.MappingProxyType({"first": NODES[0]})
KEYS = WEAK.keys


@case
def identity(x):
    for node in NODES:
        node.level = x[BY_ID[id(node)] % 3] ** BY_ID[id(node)]
    weighted = sum(WEAK[node] * COUNTS[node] * node.level for node in KEYS())
    return [weighted + PROXY["first"].level, *[node.level for node in AS_SET]]


@dataclasses.dataclass(frozen=True)
class Key:
    name: str
    parts: tuple = ()


TABLE = {Key("a", (Key("b"),)): np.ones(3)}


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


SETTINGS = Attributes(k=1.0)


class Phase(enum.Enum):
    GAS = 1.4

    def squeeze(self, v):
        return v**self.value


@case
def keys_and_patterns(x):
    SETTINGS.k = x[0]
    match Key("a", (Key("b"),)), x:
        case Key(name="a") as key, _:
            return TABLE[key] * SETTINGS["k"] * Phase.GAS.squeeze(x)
    return x


CHAIN = functools.reduce(lambda rest, k: types.SimpleNamespace(k=k, rest=rest), range(3000), None)


@case
def a_long_chain(x):
    link = CHAIN
    while link.rest:
        link = link.rest
    return x * (link.k + 1) if x[0] > 0.31 else x**2


class Calling:
    def __init__(self):
        self.k, self.A = 0.0, LinearOperator((3, 3), matvec=self.times, dtype=float)

    def times(self, v):
        return self.k * v

    def __call__(self, x):
        self.k = x[0]
        return x + self.A @ x


MATRIX = sparse.csr_array(np.tri(3))
ENTRIES = MATRIX.data


@case
def shares_with_a_matrix(x):
    ENTRIES[:3] = x
    return MATRIX @ x


@contextlib.contextmanager
def raised(node, by):
    node.level += by
    yield
    node.level = 0.0


@case
def made_inside(x, node=Node()):  # noqa: B008
    @dataclasses.dataclass
    class Local(Left, Right):
        level: float

    with raised(node, x[0]):
        local = copy.deepcopy(Local(node.level))
    return [local.flux(x[1]), eval("math.sin(x[2])"), operator.attrgetter("level")(local)]


CASES += [Calling(), lambda x, numbers=itertools.cycle([1, 2]): x * (next(numbers) + next(numbers))]  # noqa: B008


@pytest.mark.parametrize("f", CASES, ids=lambda f: getattr(f, "__name__", type(f).__name__))
def test_derivatives(f):
    check_derivatives(f, X, elsewhere=1.2 * X)


@pytest.mark.parametrize("f", CASES, ids=lambda f: getattr(f, "__name__", type(f).__name__))
def test_a_new_branch_of_a_frozen_system(f):
    shape = np.shape(f(X))
    system = lifter.freeze(lambda x: f(x) if x[0] < 1 else np.full(shape, x[0]), 9 * X)
    assert_close(system.jacobian(X), differences(f, X), 1e-6)


def test_a_copy_never_runs_a_finaliser():
    freed = []

    class Handle:
        k = 2.0

        def __del__(self, note=freed.append):
            note(1)

    handle = Handle()
    lifter.freeze(lambda x: handle.k * (x if x[0] > 0 else -x), X).jacobian(-X)
    gc.collect()
    assert not freed


def test_a_trace_lets_go_of_its_arrays_at_once():
    model = types.SimpleNamespace(table=np.ones(10_000))
    jacobian, table = lifter.jacobian(lambda x: x * model.table[:3]), weakref.ref(model.table)
    gc.disable()
    try:
        jacobian(X)
        model.table = None
        assert table() is None
    finally:
        gc.enable()


def test_a_frozen_system_keeps_what_only_another_branch_reads(monkeypatch):
    settings = types.ModuleType("settings_of_a_model")
    settings.k, settings.Model = np.ones(3), type("Model", (), {"gain": 3.0})
    monkeypatch.setitem(sys.modules, settings.__name__, settings)

    def f(x):
        if x[0] > 0:
            return x
        import settings_of_a_model

        return x * settings_of_a_model.k * settings.Model.gain

    system = lifter.freeze(f, X)
    settings.k[:], settings.Model.gain = 7, 7
    assert_close(system.jacobian(-X), 3 * np.eye(3))
