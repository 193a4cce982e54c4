"""Run a file, and explain the Jacobian of one call."""

import ast
import functools
import inspect
import io
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from lifter.decorator import lift
from lifter.explanation.report import explain
from lifter.files.text import SourceFile, write_atomically
from lifter.request import Request
from lifter_runtime.api.arguments import Unknown
from lifter_runtime.errors import LiftError, LocatedError


def explain_call(
    file: SourceFile, text: str, requests: Mapping[str, Request], plot: str | None
) -> str:
    """The report for a call such as `heating(np.zeros(200))`."""
    call = _parse_call(text, file.filename)
    with _located_errors(file.filename), _imported(file) as module:
        # The report alone goes to standard output.
        with redirect_stdout(sys.stderr):
            for path, request in requests.items():
                _lift_in_place(module, path, request)
            namespace = {"np": np} | vars(module)
            function, args, kwargs = _evaluate(call, namespace)
            others, x = Unknown(function, None).taken_from(args, kwargs)
            report = explain(function, x, others.args, kwargs=others.kwargs)
        if plot is not None:
            picture = io.BytesIO()
            report.plot().savefig(picture, format=Path(plot).suffix[1:] or "png")
            write_atomically(plot, picture.getvalue())
        return str(report)


def _parse_call(text: str, filename: str) -> ast.Call:
    try:
        call = ast.parse(text.strip(), mode="eval").body
    except SyntaxError:
        call = None
    if not isinstance(call, ast.Call):
        message = f"--explain needs a call, such as 'heating(np.zeros(200))', not {text!r}"
        raise LiftError(message, filename, 1)
    return call


@contextmanager
def _imported(file: SourceFile) -> Iterator[ModuleType]:
    """Run the file as an import would, so that its `__main__` block is skipped."""
    path = Path(file.filename)
    module = ModuleType(path.stem if path.stem not in sys.modules else f"explained_{path.stem}")
    module.__file__ = file.filename
    saved = sys.argv, sys.path
    sys.argv, sys.path = [file.filename], [str(path.resolve().parent), *sys.path]
    sys.modules[module.__name__] = module
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(file.content, file.filename, "exec", dont_inherit=True), vars(module))
        yield module
    finally:
        sys.argv, sys.path = saved
        sys.modules.pop(module.__name__, None)


@contextmanager
def _located_errors(filename: str) -> Iterator[None]:
    """Whatever the user's code raises becomes one line, at the last place in the user's file."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, LocatedError) and error.filename:
            raise
        frames = traceback.extract_tb(error.__traceback__)
        line = next((f.lineno for f in reversed(frames) if f.filename == filename), 1)
        raise LiftError(f"{type(error).__name__}: {error}", filename, line) from None


def _lift_in_place(module: ModuleType, path: str, request: Request) -> None:
    *scopes, name = path.split(".")
    owner = functools.reduce(getattr, scopes, module)
    setattr(owner, name, lift(*request.names)(inspect.getattr_static(owner, name)))


def _evaluate(call: ast.Call, namespace: dict[str, Any]) -> Any:
    """The function and the arguments of the call, which is not made."""
    collect = ast.parse("lambda f, /, *args, **kwargs: (f, args, kwargs)", mode="eval").body
    tree = ast.Expression(ast.Call(collect, [call.func, *call.args], call.keywords))
    return eval(compile(ast.fix_missing_locations(tree), "<--explain>", "eval"), namespace)
