"""The decorator on the kinds of function that Python has."""

import copy
import inspect
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lifter
from lifter import lift
from lifter_runtime.lifts import Lifted
from lifting.checks import LiftedSystem, X, check, executed, recording

Load = Callable[[str], ModuleType]


@lift("s")
def heating(x, lam=2.0):
    h = 1 / (len(x) + 1)
    s = np.sum(np.exp(-x))  # every row reads s, and s reads every x
    u = np.pad(x, 1)
    return (u[:-2] - 2 * x + u[2:]) / h**2 + lam * np.exp(-x) / (h * s) ** 2


def plain(x: np.ndarray) -> np.ndarray:
    """Has a docstring."""
    s = x.sum()
    assert np.isfinite(s), "pytest rewrites this line, which must not look like a changed file"
    return x * s


def test_source_reads_as_if_written_by_hand() -> None:
    assert heating.source == (
        "def heating_lifted(x, s, lam=2.0):\n"
        "    h = 1 / (len(x) + 1)\n"
        "    s_equation = s - np.sum(np.exp(-x))  # every row reads s, and s reads every x\n"
        "    u = np.pad(x, 1)\n"
        "    return (u[:-2] - 2 * x + u[2:]) / h**2 + lam * np.exp(-x) / (h * s) ** 2, s_equation\n"
    )
    rewritten = executed("import numpy as np\n" + heating.source)["heating_lifted"]
    LiftedSystem(rewritten, heating.intermediates, X, (3.0,)).assert_lifts(heating)


def test_function_is_as_before() -> None:
    f = lift("s")(plain)
    assert isinstance(f, Lifted) and isinstance(f.marked, FunctionType)
    assert (f.__name__, f.__doc__, f.__module__) == ("plain", "Has a docstring.", __name__)
    assert inspect.signature(f) == inspect.signature(plain)
    assert (f.names, f.repeated, f.wrt) == (("s",), frozenset(), None)
    assert_array_equal(f(x=X), plain(X))


def test_import_does_not_load_libcst() -> None:
    program = "import sys, lifter; sys.exit('libcst' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("parameters", "wrt", "lifted", "call"),
    [
        ("x, /, k=2", None, "(x, s, /, k=2)", "f(x, s)"),
        ("x=None, k=2", None, "(x=None, s=None, k=2)", "f(s=s, x=x)"),
        ("k, x, *rest, **options", 1, "(k, x, s, *rest, **options)", "f(2, x, s, 0, z=1)"),
        ("k=2, x=None", "x", "(k=2, x=None, s=None)", "f(x=x, s=s)"),
        ("*, x, k=2", None, "(*, x, s, k=2)", "f(x=x, s=s)"),
        ("\n    x,  # the unknown\n    k=2,\n", None, "(x, s, k=2)", "f(x, s)"),
    ],
)
def test_unknowns_follow_x(parameters: str, wrt: Any, lifted: str, call: str, load: Load) -> None:
    f = load(f"@lift('s', wrt={wrt!r})\ndef f({parameters}):\n s = k * x.sum()\n return x * s").f
    for function in (f.lifted, executed(f.source)["f_lifted"]):
        assert str(inspect.signature(function)) == lifted
        value, equation = eval(call, {"f": function, "x": X, "s": 5.0})
        assert_allclose([*value, equation], [*(5 * X), 5 - 2 * X.sum()])


def test_closure_shares_cells_and_globals(load: Load) -> None:
    module = load("""
        calls, gain = 0, 1.0

        def make():
            from lifter import lift as hoist
            scale, default = 1.0, 3.0

            @hoist("s")
            def f(x, k: float = default):
                global calls
                nonlocal scale
                calls += 1
                s = gain * scale * k * x.sum()
                return x * s

            def rescale(value):
                nonlocal scale
                scale = value

            return f, rescale
    """)
    (f, rescale), (other, _) = module.make(), module.make()
    before = set(vars(module))
    check(f)
    rescale(2.0)
    module.gain, module.calls = 5.0, 0
    assert f.intermediates(X)["s"] == pytest.approx(30 * X.sum())
    assert other.intermediates(X)["s"] == pytest.approx(15 * X.sum())
    assert module.calls == 2
    assert set(vars(module)) == before and f.marked.__globals__ is vars(module)


METHODS = """
class Base:
    def weight(self):
        return 2.0

class Model(Base):
    gain = 3.0

    def __init__(self):
        self.__secret = 0.5

    @lift("s")
    def residual(self, x):
        s = super().weight() * self.__secret * x.sum() * Model.gain
        return x * s

    @lift("s", wrt=1)
    def rhs(self, t, y):
        s = y.sum()
        return t * y * s

    @staticmethod
    @lift("s")
    def static_above(x, k=2):
        s = x.sum()
        return x * s * k

    @lift("s")
    @staticmethod
    def static_below(x, k=2):
        s = x.sum()
        return x * s * k

    @lift("s")
    @classmethod
    def class_below(cls, x):
        s = x.sum() * cls.gain
        return x * s

    def undecorated(this, x):
        s = x.sum() * this.gain
        return x * s

class Child(Model):
    gain = 4.0
"""


def test_methods(load: Load) -> None:
    module = load(METHODS)
    model = module.Model()
    assert check(model.residual).values == {"s": pytest.approx(3 * X.sum())}
    assert isinstance(model.residual, Lifted) and isinstance(model.residual.marked, MethodType)
    assert str(inspect.signature(model.residual)) == "(x)"
    assert model.residual == model.residual != module.Model().residual
    assert module.Model.residual.lifted(model, X, 1.0)[1] == model.residual.lifted(X, 1.0)[1]
    assert (model.rhs.wrt, str(inspect.signature(model.rhs.lifted))) == ("y", "(t, y, s)")
    check(lift("s")(model.undecorated))
    for owner in (module.Child, module.Child()):
        check(owner.static_above)
        check(owner.static_below)
        assert check(owner.class_below).values == {"s": pytest.approx(4 * X.sum())}


def test_pickling(load: Load) -> None:
    module = load(METHODS + "\ndef g(x):\n    s = x @ x\n    return x * s\n")
    assert pickle.loads(pickle.dumps(heating)) is heating is copy.deepcopy(heating)
    assert pickle.loads(pickle.dumps(heating.lifted)) is heating.lifted
    model = module.Model()
    for f in (lift("s")(module.g), model.residual, model.static_above, module.Child.class_below):
        restored = pickle.loads(pickle.dumps(f))
        assert check(restored).values == f.intermediates(X)


WRAPPED = """
import functools

made = []

def scaled(f):
    made.append(f)
    @functools.wraps(f)
    def wrapper(*args, **kwargs):
        s = 2
        return s * f(*args, **kwargs)
    return wrapper

def bare(f):
    return lambda *args: 3 * f(*args)

class Negated:
    def __init__(self, f):
        self.f = f
    def __call__(self, *args):
        return -self.f(*args)

def twice(f):
    return functools.wraps(f)(lambda x: f(f(x)))

{}
def f(x):
    s = x.sum()
    return x * s
"""


@pytest.mark.parametrize(
    ("below", "factor"),
    [
        ("@scaled", 2),
        ("@bare", 3),
        ("@Negated", -1),
        ("@np.errstate(all='ignore')", 1),
        ("@scaled\n@bare\n@scaled", 12),
    ],
)
def test_decorators_below_are_part_of_f(below: str, factor: int, load: Load) -> None:
    module = load(WRAPPED.format(f"@lift('s')\n{below}"))
    count = len(module.made)
    check(module.f)
    assert_allclose(module.f.lifted(X, 1.0)[0], factor * X)
    assert len(module.made) == count, "a decorator was run again"
    assert str(inspect.signature(module.f)) == "(x)"
    exec(module.f.source, vars(module))
    assert_allclose(module.f_lifted(X, 1.0)[0], factor * X)


def test_cache_below_is_bypassed(load: Load) -> None:
    f = load(WRAPPED.format("@lift('s')\n@functools.lru_cache(maxsize=2)")).f
    LiftedSystem(f.lifted, f.intermediates, X).assert_lifts(inspect.unwrap(f))
    assert "@" not in f.source


def test_decorator_below_that_calls_twice_is_not_mistranslated(load: Load) -> None:
    with pytest.raises(RuntimeError, match="move @lift below"):
        load(WRAPPED.format("@lift('s')\n@twice")).f.lifted(X, 1.0)


def test_decorator_above_gets_the_attributes_of_what_it_wraps(load: Load) -> None:
    f = load(WRAPPED.format("@scaled\n@lift('s')")).f
    assert_allclose(f(X), 2 * X * X.sum())
    LiftedSystem(f.lifted, f.intermediates, X).assert_lifts(f.__wrapped__)
    assert f.source.startswith("def f_lifted(x, s):")


def test_lifted_function_inside_another() -> None:
    @lifter.lift("t")
    def outer(x: np.ndarray) -> np.ndarray:
        @lift("s")
        def inner(y: np.ndarray) -> np.ndarray:
            s = y.sum()
            return y * s

        t = x @ x
        return inner(x * t) + 0.01 * heating(x)

    assert list(check(outer).values) == ["t"]


def test_tracebacks_show_the_authors_lines(load: Load) -> None:
    module = load("""
        class Model:
            @lift("s")
            def f(self, x):
                s = 0.0; r = []
                for v in x: s += v; r.append(s)
                return (r,
                        x[99])
    """)
    f = module.Model().f
    with recording({"s": list(X)}):
        for call in (lambda: f.lifted(X, X), lambda: f.marked(X)):
            with pytest.raises(IndexError) as caught:
                call()
            frame = traceback.extract_tb(caught.tb)[-1]
            assert (frame.filename, frame.lineno, frame.line) == (module.__file__, 9, "x[99])")


def test_marked_reports_the_line_of_the_lift() -> None:
    lines = []
    with recording({"s": [1.0]}) as recorder:
        recorder.unknown = lambda _, value: lines.append(sys._getframe(2).f_lineno) or value
        heating.marked(X)
    assert lines == [heating.__wrapped__.__code__.co_firstlineno + 3]


def test_long_expression(load: Load) -> None:
    terms = " + ".join(f"x[{i % 6}]" for i in range(350))
    limit = sys.getrecursionlimit()
    check(load(f"@lift('s')\ndef f(x):\n    s = {terms}\n    return x * s\n").f)
    assert sys.getrecursionlimit() == limit
