"""The syntax of Python 3.12 to 3.15, through the decorator and the command."""

import pytest

import lifter
from lifter.cli import main
from lifting.checks import LiftedSystem, X, check, executed
from oracles import assert_close, differences

PROGRAMS = {
    "lazy imports": """
        lazy import numpy as xp
        lazy from numpy import cumsum, copyto
        lazy import not_installed

        @lift("s")
        def f(x):
            s = xp.zeros(6)
            copyto(s, cumsum(x))
            return x * s if x[0] < 9 else not_installed.f(x)
    """,
    "frozendict and sentinel": """
        MISSING = sentinel("MISSING")

        @lift("s")
        def f(x, scale=MISSING, table=frozendict(k=2.0)):
            s = np.sum(x**2) * table["k"]
            held = frozendict(s=s)
            return x * held["s"] if scale is MISSING else scale
    """,
    "a template": """
        @lift("s")
        def f(x):
            s = np.sum(x**2)
            return x * t"{s:.{2}f} and {x!r}".values[0]
    """,
    "unpacking": """
        @lift("s")
        def f(x):
            s = np.sum([*part for part in (x**2, x[:2])])
            named = {**d for d in ({"a": s}, {"b": x})}
            return named["a"] * named["b"] + sum(*(s, v) for v in x)
    """,
    "a lifted list that is unpacked": """
        @lift("s")
        def f(x):
            s = [*(v * v, v + x[0]) for v in x[:3]]
            return x * np.array(s)
    """,
    "except": """
        @lift("s")
        def f(x):
            s = np.sum(x**2)
            try:
                k = {}["k"]
            except KeyError, IndexError:
                k = 2.0
            return k * x / s
    """,
    "type parameters": """
        @lift("s")
        def f[S, T: np.ndarray = np.ndarray](x: T) -> T:
            type Pair[U] = tuple[U, T]
            def twice[V](v: V) -> V:
                return 2 * v
            s: T = np.sum(x**2)
            return twice(x) / s * len(T.__name__)
    """,
    "math": """
        lazy import math

        @lift("s")
        def f(x):
            s = math.sumprod(x, x)
            return x * math.fma(s, x[0], math.fmax(s, 1.0))
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_decorator(name, load):
    f = load(PROGRAMS[name]).f
    assert_close(lifter.jacobian(f)(X), differences(f, X))
    check(f)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_command(name, load, capsys):
    module = load(PROGRAMS[name])
    assert main([module.__file__]) == 0
    names = executed(capsys.readouterr().out)
    LiftedSystem(names["f_lifted"], names["f_intermediates"], X).assert_lifts(module.f)


def test_an_import_beside_that_of_lifter_stays_lazy(tmp_path, capsys):
    path = tmp_path / "model.py"
    function = "@lifter.lift('s')\ndef f(x):\n    s = x.sum()\n    return x * s\n"
    path.write_text("lazy import lifter, not_installed\n" + function)
    assert main([str(path)]) == 0
    assert capsys.readouterr().out.startswith("lazy import not_installed\n")
