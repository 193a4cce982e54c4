"""What can't be lifted is refused at decoration, with the place, the cause and a remedy."""

import functools
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pytest

from lifter import LiftError, lift
from lifting.checks import check, executed

Load = Callable[[str], ModuleType]
BODY = "def f(x):\n total = x.sum()\n h = 1 / len(x)\n return x * total * h"


@pytest.mark.parametrize(
    ("program", "line", "message"),
    [
        (f"@lift('totl')\n{BODY}", 4, r"no variable 'totl'.* total, h\. Did you mean 'total'"),
        (f"@lift('x')\n{BODY}", 4, "x is a parameter"),
        (f"@lift('h')\n{BODY}", 6, "h doesn't depend on"),
        (f"@lift('total', wrt='y')\n{BODY}", 4, "not a parameter of f; choose from: x"),
        (f"@lift('total', wrt=1)\n{BODY}", 4, "not a parameter of f"),
        (f"@lift\n{BODY}", 3, r'as in @lift\("s"\)'),
        (f"@lift()\n{BODY}", 3, "needs the names"),
        (f"@lift('total, h')\n{BODY}", 3, "a string of its own"),
        (f"@lift('h', 'h')\n{BODY}", 3, "twice"),
        ("@lift('s')\ndef f(*x):\n s = x[0]\n return s", 4, "no named first parameter"),
        ("@lift('s')\ndef f(x):\n s = x[0]\n yield s", 6, "generator"),
        ("@lift('s')\nasync def f(x):\n s = x[0]\n return s", 4, "coroutine"),
        ("@lift('s')\ndef f(x):\n global s\n s = x[0]\n return s", 5, "declared global"),
        ("@lift('s')\ndef f(x):\n s = x[0]\n def g():\n  nonlocal s\n  s += 1\n", 8, "nonlocal"),
        ("@lift('s')\ndef f(x):\n return [s for s in x]", 4, "no variable 's'"),
        ("@lift('s')\ndef f(x):\n s = x > 0\n return x[s]", 5, "never holds a number"),
        ("@lift('s')\ndef f(x):\n s = {'a': x}\n return s['a']", 5, "never holds a number"),
        ("@lift('s')\ndef f(x):\n try:\n  return x\n finally:\n  s = x[0]", 8, "finally"),
        ("@lift('s')\ndef f(x):\n a = x * 2\n s = [a]\n a += 1\n return s", 6, "shares storage"),
        ("@lift('s')\ndef f(x):\n s = " + "x + " * 500 + "x\n return s", 3, "nested too deeply"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusal(program: str, line: int, message: str, load: Load, tmp_path: Path) -> None:
    with pytest.raises(LiftError, match=message) as caught:
        load(program)
    assert str(caught.value).startswith(f"{next(tmp_path.glob('*.py'))}:{line}: ")


@pytest.mark.parametrize(
    "function", [executed(BODY)["f"], lambda x: x, np.sin, functools.partial(max, 1), 3]
)
def test_no_source(function: Any) -> None:
    with pytest.raises(LiftError, match=r"solve and lifter.freeze\(auto=True\)"):
        lift("total")(function)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1 /", "2 /"),
        ("1 /", "1 *"),
        ("1 / len(x)", "len(x) / 1"),
        ("sum", "max"),
        ("def f", "\n\ndef f"),
        ("def f", "def g"),
        ("(x):", "(x"),
        (BODY, ""),
    ],
)
def test_file_changed_after_import(old: str, new: str, load: Load) -> None:
    module = load(BODY)
    path = Path(module.__file__)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(LiftError, match=r"changed since it was imported.*auto=True"):
        lift("total")(module.f)


def test_changes_that_do_not_matter(load: Load) -> None:
    module = load(BODY)
    path = Path(module.__file__)
    path.write_text(path.read_text() + "  # a new comment\n\nunrelated = 1\n")
    lifted = lift("total")(module.f)
    path.unlink()
    check(lifted)
