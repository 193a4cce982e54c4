"""The `lifter` command."""

import codecs
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from lifter.cli import main
from lifting.checks import LiftedSystem, X, executed

MODEL = '''\
"""Modèle."""
import numpy as np
from lifter import lift


@lift("é")  # the sum
def f(x):
    é = 0.0
    for v in x:
        é += v  # one term
    return x * é
    # the end of f
'''
REWRITTEN = '''\
"""Modèle."""
import numpy as np


def f(x):
    é = 0.0
    for v in x:
        é += v  # one term
    return x * é
    # the end of f


def f_lifted(x, é):
    é_unknown = é
    é = 0.0
    for v in x:
        é += v  # one term
    é_equation = é_unknown - é
    é = é_unknown
    return x * é, é_equation
    # the end of f


def f_intermediates(x):
    é = 0.0
    for v in x:
        é += v  # one term
    é_value = é
    return {"é": é_value}
    # the end of f
'''
FUNCTION = "def f(x):\n    s = x.sum()\n    t = x @ x\n    return x * s + t\n"


class Result(NamedTuple):
    status: int
    out: bytes
    err: str


Run = Callable[..., Result]


@pytest.fixture
def run(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsysbinary: pytest.CaptureFixture[bytes]
) -> Run:
    monkeypatch.chdir(tmp_path)

    def run_on(content: str | bytes, *options: str) -> Result:
        Path("model.py").write_bytes(content.encode() if isinstance(content, str) else content)
        status = main(["model.py", *options])
        out, err = capsysbinary.readouterr()
        return Result(status, out, err.decode())

    return run_on


def assert_has_lifted_f(source: bytes) -> None:
    module = executed(source)
    LiftedSystem(module["f_lifted"], module["f_intermediates"], X).assert_lifts(module["f"])


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(lambda text: text.encode(), id="plain"),
        pytest.param(lambda text: text.replace("\n", "\r\n").encode(), id="CRLF"),
        pytest.param(lambda text: text.replace("\n", "\r").encode(), id="CR"),
        pytest.param(lambda text: codecs.BOM_UTF8 + text.encode(), id="BOM"),
        pytest.param(lambda text: text.replace("    ", "\t").encode(), id="tabs"),
        pytest.param(lambda text: f"# coding: latin-1\n{text}".encode("latin-1"), id="latin-1"),
        pytest.param(lambda text: text.rstrip().encode(), id="no final newline"),
        pytest.param(lambda text: f"{text}\f\nif x := 1 :  pass \n".encode(), id="odd spacing"),
    ],
)
def test_bytes_are_kept(saved: Callable[[str], bytes], run: Run) -> None:
    assert run(saved(MODEL)) == (0, saved(REWRITTEN), "")
    assert_has_lifted_f(saved(REWRITTEN))
    assert run(saved(REWRITTEN), "--lift", "f:é") == (0, saved(REWRITTEN), "")


@pytest.mark.parametrize("content", [REWRITTEN, "", "from lifter import lift\nraise SystemExit(1)"])
def test_nothing_to_lift(content: str, run: Run) -> None:
    status, out, err = run(content)
    assert (status, out) == (0, content.encode()) and "nothing to lift" in err


@pytest.mark.parametrize(
    ("header", "left"),
    [
        ("import lifter\n@lifter.lift('s')", ""),
        ("\ufeffimport lifter as lf\n@lf.lift('s', 't', wrt='x')", "\ufeff"),
        ("from lifter import lift as up\n@up(\n    's',  # first\n)\n@up('t')", ""),
        ("from lifter import *\nNAMES = 's', 't'\n@lift(*NAMES)", "NAMES = 's', 't'\n"),
        ("import os, lifter  # both\n@lifter.lift('s')", "import os  # both\n"),
        ("import lifter; import os\n@lifter.lift('s')", "import os\n"),
        ("import os; import lifter\n@lifter.lift('s')", "import os\n"),
        ("if True:\n    import lifter\n@lifter.lift('s')", "if True:\n    pass\n"),
    ],
)
def test_lift_and_its_import_are_removed(header: str, left: str, run: Run) -> None:
    out = run(f"{header}\n{FUNCTION}").out
    assert out.decode().startswith(left + FUNCTION)
    assert_has_lifted_f(out)


def test_another_packages_lift_is_not_ours(run: Run) -> None:
    content = f"from cranes import lift\n@lift('s')\n{FUNCTION}"
    assert run(content).out == content.encode()


@pytest.mark.parametrize("use", ["lifter.solve(f, [1.0])", "print(f.source)", "g = f.lifted"])
def test_lift_stays_if_the_module_needs_it(use: str, run: Run) -> None:
    start = f"import lifter\n@lifter.lift('s')\n{FUNCTION}"
    out = run(f"{start}\n\n{use}\n").out
    assert out.startswith(start.encode() + b"\n\ndef f_lifted(x, s):")
    assert run(out) == (0, out, "")


def test_methods_and_nested_functions(run: Run) -> None:
    content = """\
import lifter
class Model:
  source = 2.0
  def residual(self, x):
    '''Two
lines.'''
    s = x.sum() * self.source
    return x * s
  @classmethod
  @lifter.lift("t")
  def outer(cls, x):
    t = x @ x
    @lifter.lift("s")
    def inner(y):
      s = y.sum()
      return y * s
    return inner(x) * t + inner_lifted(x, 1.0)[1]
"""
    out = run(content, "--lift", "Model.residual:s").out
    assert b"lifter" not in out
    model = executed(out)["Model"]()
    LiftedSystem(model.residual_lifted, model.residual_intermediates, X).assert_lifts(
        model.residual
    )
    LiftedSystem(model.outer_lifted, model.outer_intermediates, X).assert_lifts(model.outer)
    assert model.residual_lifted.__doc__ == model.residual.__doc__


def test_repeated_lift_option(run: Run) -> None:
    module = executed(run(FUNCTION, "--lift", "f:t", "--lift", "f:s").out)
    assert list(module["f_intermediates"](X)) == ["t", "s"]


def test_one_missing_function_is_added(run: Run) -> None:
    out = run(REWRITTEN[: REWRITTEN.index("\n\ndef f_intermediates")], "--lift", "f:é").out
    assert out.count(b"def f_lifted") == 1
    assert_has_lifted_f(out)


@pytest.mark.parametrize(
    ("content", "options", "start"),
    [
        ("x = 1\ndef f(:\n", (), "model.py:2: "),
        ("\nreturn 1\n", (), "model.py:2: 'return' outside function"),
        (b"x = 1\ny = '\xff'\n", (), "model.py:2: "),
        (b"\xff\xfex\x00", (), "model.py:1: "),
        ("# coding: runes\n", (), "model.py:1: unknown encoding"),
        ("#" * 5_000_001, (), "model.py:1: the file is larger than 5 MB"),
        ("x = " + "(" * 5000 + ")" * 5000, (), "model.py:1: too many nested"),
        ("x = " + "-" * 50_000 + "1", (), "model.py:1: "),
        ("x = " + "1 + " * 50_000 + "1", (), "model.py:1: the code is nested too deeply"),
        (FUNCTION + "    x" + " or x" * 20_000, ("--lift", "f:s"), "model.py:1: this function is"),
        (FUNCTION + "    " + "'a' " * 2500, ("--lift", "f:s"), "model.py:1: this function is"),
        (FUNCTION, ("--lift", "ff:s"), "model.py:1: there is no function 'ff'"),
        (f"\n{FUNCTION}", ("--lift", "f:u"), "model.py:2: f assigns no variable 'u'"),
        (f"import lifter\n@lifter.lift(*names())\n{FUNCTION}", (), "model.py:2: `*names()` can't"),
        (REWRITTEN.replace("- é", "+ é"), ("--lift", "f:é"), "model.py:13: f_lifted is already"),
        (MODEL, ("-o", "./model.py"), "./model.py:1: the output would overwrite the input"),
        (MODEL, ("-o", "absent/out.py"), "absent/out.py:1: can't write"),
        (MODEL, ("--explain", "f"), "model.py:1: --explain needs a call"),
        ("\n1 / 0", ("--explain", "f(1)"), "model.py:2: ZeroDivisionError"),
        (MODEL, ("--explain", "g(1)"), "model.py:1: NameError"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_input(content: str | bytes, options: tuple[str, ...], start: str, run: Run) -> None:
    status, out, err = run(content, *options)
    assert (status, out) == (2, b"")
    assert err.startswith(start) and err.count("\n") == 1


def test_output_file(run: Run) -> None:
    Path("out.py").write_text("old")
    Path("out.py").chmod(0o750)
    assert run(MODEL, "-o", "out.py") == (0, b"", "")
    assert Path("out.py").read_bytes() == REWRITTEN.encode()
    assert Path("out.py").stat().st_mode & 0o777 == 0o750


def test_failed_output_leaves_the_old_file(run: Run, monkeypatch: pytest.MonkeyPatch) -> None:
    def fail(*_: object) -> None:
        raise OSError(28, "No space left on device")

    Path("out.py").write_text("old")
    monkeypatch.setattr(os, "replace", fail)
    assert run(MODEL, "-o", "out.py").status == 2
    assert Path("out.py").read_text() == "old" and sorted(os.listdir()) == ["model.py", "out.py"]


def test_diff(run: Run) -> None:
    lines = run(MODEL, "--diff").out.decode().splitlines()
    assert lines[:2] == ["--- model.py", "+++ model.py"]
    assert "-from lifter import lift" in lines and "+def f_lifted(x, é):" in lines
    assert run(REWRITTEN, "--diff").out == b""


@pytest.mark.parametrize(
    ("option", "status", "text"),
    [
        ("--help", 0, "examples:"),
        ("--version", 0, "lifter 0."),
        ("--plot=a.png", 2, "--plot needs --explain"),
        ("--lift=f", 2, "heating:s,t"),
    ],
)
def test_usage(option: str, status: int, text: str, capsys: pytest.CaptureFixture[str]) -> None:
    with pytest.raises(SystemExit) as caught:
        main(["model.py", option])
    assert caught.value.code == status and text in "".join(capsys.readouterr())


def test_missing_file_through_python_m(tmp_path: Path) -> None:
    command = [sys.executable, "-m", "lifter", "absent.py"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 2 and result.stderr.startswith("absent.py:1: can't read the file")


def test_explain(run: Run) -> None:
    content = f"print('noise')\n{MODEL}if __name__ == '__main__':\n    1 / 0\n"
    status, out, err = run(content, "--explain", "f(np.ones(200))", "--plot", "pattern.png")
    assert (status, err) == (0, "noise\n")
    assert b"# one term" in out and b"40,000" in out
    assert Path("pattern.png").read_bytes().startswith(b"\x89PNG")
