"""What depends on Python's own bytecode, annotations and newer syntax."""

import functools
import importlib
import inspect
import math
import math.integer
import pickle
import sys
from typing import TypeVar

import numpy as np
import pytest

import lifter
from oracles import assert_close, differences

X = np.array([0.3, 0.7, 1.1])


def test_annotations_that_only_a_type_checker_can_read():
    class Model:
        rate: Unimported = 2.0  # noqa: F821

        @lifter.lift("s")
        def f(self, x: Unimported) -> np.Missing:  # noqa: F821
            s = np.sum(x)
            return self.rate * x + s - 1

    def g(x: Unimported):  # noqa: F821
        return np.sum((x - 1) ** 2)

    def callback(x: Unimported):  # noqa: F821
        pass

    assert_close(lifter.jacobian(Model().f)(np.ones(3)), 2 * np.eye(3) + 1)
    assert list(inspect.signature(lifter.jacobian(Model().f)).parameters) == ["x"]
    assert lifter.solve(Model().f, np.ones(3), callback=callback).success
    assert lifter.minimize(g, np.zeros(2), callback=callback, method="trust-constr").success


def on_the_right(x):
    return x * x if (x[0].item() > 0) is True else 3 * x


def on_the_left(x):
    positive = x[0].item() > 0
    return x * x if True is positive else 3 * x


def in_a_pattern(x):
    match x[0].item() > 0:
        case False:
            return 3 * x
    return x * x


@pytest.mark.parametrize("f", [on_the_right, on_the_left, in_a_pattern])
@pytest.mark.parametrize("start", [-1.0, 1.0])
def test_a_comparison_is_true(f, start):
    system = lifter.freeze(f, [start])
    assert [system.jacobian([x]).sum() for x in (2.0, -2.0)] == [4, 3]


def test_a_decorator_above_lift():
    def doubled(f):
        @functools.wraps(f)
        def wrapper(x):
            return 2 * f(x)

        return wrapper

    @doubled
    @lifter.lift("s")
    def shares(x):
        s = np.sum(x**2)
        return x / s

    x = np.array([0.3, 0.7, 1.1])
    assert_close(lifter.jacobian(shares)(x), differences(shares, x))
    system = lifter.freeze(shares, x)
    assert_close(system.residual(system.expand(2 * x))[:3], shares(2 * x))


CONSTANTS = """
import numpy as np
RATES = np.array([1.0, 2.0, 3.0])
def cubed(v):
    return np.array([*v]) ** 3
"""
LAZY = {
    "numpy": "lazy import numpy as np\ndef f(x):\n    return np.array([x[0] * x[1], np.sin(x[2])])",
    "a function": "lazy from math import sin\ndef f(x):\n    return x * sin(x[0])",
    "a submodule": "lazy import scipy.special\ndef f(x):\n    return scipy.special.erf(x)",
    "a module": "lazy import lazy_constants as c\ndef f(x):\n    return c.RATES * c.cubed(x)",
    "its names": "lazy from lazy_constants import RATES, cubed\nf = lambda x: RATES * cubed(x)",
    "through another": "import lazy_between as b\nf = lambda x: b.RATES * b.cubed(x)",
    "from another": "def f(x):\n    from lazy_between import cubed\n    return cubed(x)",
    "listed": "__lazy_modules__ = ['math']\nimport math\nf = lambda x: x * math.sin(x[0])",
    "on a branch": "lazy import math\nf = lambda x: x if x[0] > 0 else x * math.sin(x[0])",
    "parts of a package": (
        "lazy import lazy_package.a\nlazy import lazy_package.b\n"
        "f = lambda x: lazy_package.a.cubed(x) if x[0] > 0 else lazy_package.b.cubed(2 * x)"
    ),
    "parts of SciPy": (
        "lazy import scipy.linalg\nlazy import scipy.special\n"
        "f = lambda x: scipy.special.erf(x) if x[0] > 0 else x * scipy.linalg.norm(x)"
    ),
    "missing": "lazy import not_installed\nf = lambda x: x * x if x[0] < 9 else not_installed.f(x)",
    "missing, and unused": "lazy import not_installed\nf = lambda x: x * globals()['K']\nK = 2",
    "missing, and caught": (
        "lazy from not_installed import g\n"
        "def f(x):\n    try:\n        return x if x[0] > 0 else g(x)\n"
        "    except ImportError:\n        return x * x"
    ),
}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Import text as a new module, whose lazy imports nothing has resolved yet."""
    monkeypatch.syspath_prepend(tmp_path)

    def load(text):
        between = "lazy from lazy_constants import RATES, cubed"
        files = {"lazy_constants": CONSTANTS, "lazy_between": between, "lazy_model": text}
        files |= {
            "lazy_package/__init__": "",
            "lazy_package/a": CONSTANTS,
            "lazy_package/b": CONSTANTS,
        }
        (tmp_path / "lazy_package").mkdir()
        for name, source in files.items():
            (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        return importlib.import_module("lazy_model")

    yield load
    for name in [name for name in sys.modules if name.startswith("lazy_")]:
        del sys.modules[name]


@pytest.mark.parametrize("name", LAZY)
def test_a_lazy_import_in_a_derivative(name, imported):
    f = imported(LAZY[name]).f
    assert_close(lifter.jacobian(f)(X), differences(f, X))


@pytest.mark.parametrize("name", LAZY)
def test_a_lazy_import_in_a_system(name, imported):
    f = imported(LAZY[name]).f
    system = lifter.freeze(f, X)
    for each in (pickle.loads(pickle.dumps(system)), system):
        assert_close(each.jacobian(-X), differences(f, -X))


def test_freeze_fixes_what_is_imported_lazily(imported):
    text = "lazy from lazy_constants import RATES\nf = lambda x: x if x[0] > 0 else RATES * x"
    system = lifter.freeze(imported(text).f, X)
    importlib.import_module("lazy_constants").RATES[:] = 0
    assert_close(system.jacobian(-X), np.diag([1.0, 2.0, 3.0]))


MISSING = sentinel("MISSING")
TABLE = frozendict(rates=np.array([1.0, 2.0, 3.0]), work=np.zeros(3), law=lambda v: np.array([*v]))
TEMPLATE = t"{np.array([1.0, 2.0, 3.0])} {(lambda v: math.sin(v))}"


class Settings(frozendict):
    def scaled(self, v):
        return np.array([*v]) * self["rates"]


SETTINGS = Settings(TABLE)


class Box[T: float = float]:
    def __init__(self, item: T):
        self.item = item

    def squared[U](self, other: U) -> T:
        return self.item**2 * other


type Vector[T] = list[T]


def in_a_frozendict(x):
    TABLE["work"][:] = x * x
    return TABLE["law"](TABLE["work"]) * TABLE["rates"]


def with_a_sentinel(x, scale=MISSING):
    return x * x if scale is MISSING and isinstance(scale, sentinel) else scale * x


def generic[T, *Ts, **P](x: Vector[T]) -> T:
    return Box[float](x).squared(x[0]) * isinstance(T, TypeVar) * len(Box.__type_params__)


def caught(x):
    try:
        return x * math.log(x[0])
    except KeyError, ValueError:
        return x * x


def caught_in_the_other_order(x):
    try:
        return x * math.log(x[0])
    except ValueError, KeyError:
        return x * x


FEATURES = {
    "a global frozendict": in_a_frozendict,
    "a frozendict as x": lambda x: lifter.gradient(lambda s: s["a"] @ s["a"])(frozendict(a=x))["a"],
    "a new frozendict": lambda x: (frozendict(a=x * x) | {"b": x})["a"],
    "options in a frozendict": lambda x: np.clip(x * x, **frozendict(min=x[0], max=1.0)),
    "a frozendict's subclass": lambda x: SETTINGS.scaled(x * x),
    "a sentinel": with_a_sentinel,
    "a new template": lambda x: math.prod(t"{x} and {x[0]:.2f}".values),
    "a global template": lambda x: x * TEMPLATE.values[0] * TEMPLATE.interpolations[1].value(x[0]),
    "unpacking": lambda x: np.array([*part for part in (x * x, x[:1])]),
    "unpacking in a generator": lambda x: x * sum(*part for part in (x * x, x[:1])),
    "unpacking dicts": lambda x: {**d for d in ({"a": x}, {"a": x * x})}["a"],
    "type parameters": generic,
    "except": caught,
    "except, in the other order": caught_in_the_other_order,
    "from_number": lambda x: x * float.from_number(x[0]) + abs(complex.from_number(x[1])),
    "fma": lambda x: x * math.fma(x[0], x[1], x[2]),
    "sumprod": lambda x: x * math.sumprod(x, (v * v for v in x)) + math.sumprod([1, 2], [3, 4]),
    "fmax": lambda x: x * math.fmax(x[0], x[1]) + math.fmin(math.nan, x[2]),
    "signbit": lambda x: x * x if math.signbit(x[0]) else x,
    "isnormal": lambda x: x * math.isnormal(max(x[0], 0.0)) + x * math.issubnormal(x[1] * 1e-310),
    "ulp": lambda x: x * math.ulp(x[0]) * 2.0**52,
    "nextafter": lambda x: x * math.nextafter(x[0], math.inf, steps=3),
    "integers": lambda x: x * math.integer.comb(5, np.sum(x > 0)) * math.gcd(6, math.ceil(x[2])),
}


@pytest.mark.parametrize("name", FEATURES)
def test_newer_python(name):
    def f(x):  # its branch makes a system trace its snapshot too
        return FEATURES[name](x) * (2 if x[1] > 0 else 3)

    system = lifter.freeze(f, X)
    for each in (pickle.loads(pickle.dumps(system)), system):
        for point in (X, -X):
            assert_close(each.residual(point), f(point), 1e-13)
            assert_close(each.jacobian(point), differences(f, point))


def test_freeze_fixes_the_arrays_in_a_frozendict():
    table = frozendict(rates=np.ones(3))
    system = lifter.freeze(lambda x: x if x[0] > 0 else table["rates"] * x, X)
    table["rates"][:] = 0
    assert_close(system.jacobian(-X), np.eye(3))
