"""Find a live function's source, and make sure that it is the source of what is running."""

import ast
import builtins
import dis
import inspect
import linecache
import re
import sys
import tokenize
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from lifter.excerpt import Excerpt
from lifter.live.compiling import compile_like, nested_code, parse_function, renamed_by_notebook
from lifter.live.wrappers import captured
from lifter.nesting import check_depth
from lifter_runtime.errors import LiftError
from lifter_runtime.newer import LazyImportType

_NO_SOURCE_NEEDED = (
    "lifter.solve and lifter.freeze(auto=True) lift automatically and need no source"
)
_BUILTINS = frozenset(vars(builtins))


def _refusal(code: CodeType, cause: str) -> LiftError:
    return LiftError(f"{cause}. {_NO_SOURCE_NEEDED}", code.co_filename, code.co_firstlineno)


def _changed(code: CodeType) -> LiftError:
    return _refusal(
        code,
        f"the source of {code.co_name} has changed since it was imported, so it no longer says"
        " what runs; reload the module",
    )


def read_excerpt(function: FunctionType) -> Excerpt:
    code = function.__code__
    if code.co_name == "<lambda>":
        raise _refusal(code, "a lambda has no variables to lift; write it with def")
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if not lines:
        raise _refusal(
            code, f"the source of {code.co_name} can't be found; define it in a file or a notebook"
        )
    try:
        text = "".join(inspect.getblock(lines[code.co_firstlineno - 1 :]))
    except SyntaxError, tokenize.TokenError:
        raise _changed(code) from None

    visible = function.__globals__ | captured(function)
    visible |= {
        own: visible[name] for own, name in renamed_by_notebook(code).items() if name in visible
    }
    words = set(re.findall(r"\w+", text))
    imports = {
        name: origin
        for name, value in visible.items()
        if (name in words or (_is_numpy(value) and not name.startswith("_")))
        and (origin := _origin(name, value))
    }
    scope = code.co_qualname.rpartition(".")[0]
    return Excerpt(
        text,
        code.co_filename,
        code.co_firstlineno,
        in_class=bool(scope) and not scope.endswith("<locals>"),
        imports=tuple(imports.items()),
        hidden_builtins=_BUILTINS & {*visible, *code.co_freevars},
    )


def _is_numpy(value: Any) -> bool:
    return str(_module_name(value)).rpartition(".")[2] == "numpy"


def _module_name(value: Any) -> str | None:
    """The qualified name of a module, or of what a lazy import stands for, which stays unloaded."""
    if type(value) is LazyImportType:
        return repr(value).split("'")[1]  # it has no attribute that tells
    return str(value.__name__) if issubclass(type(value), ModuleType) else None


def _origin(name: str, value: Any) -> str | None:
    """The qualified name of a module, or of something imported from one."""
    if module := _module_name(value):
        return module
    for library in ("numpy", "math"):
        if library in sys.modules and vars(sys.modules[library]).get(name, _origin) is value:
            return f"{library}.{name}"
    if callable(value):
        module, own_name = getattr(value, "__module__", None), getattr(value, "__name__", None)
        if str(module).partition(".")[0] in ("numpy", "scipy", "math", "autograd", "lifter"):
            return f"{module}.{own_name}"
    return None


def check_excerpt(excerpt: Excerpt, code: CodeType) -> None:
    """Compile the text, and compare the result with the live code."""
    try:
        function = parse_function(excerpt.parsable)
        if function is None or not code.co_name.endswith(function.name):
            raise _changed(code)
        check_depth(function, excerpt.filename, excerpt.first_line)
        ast.increment_lineno(function, excerpt.line_offset)
        # pytest rewrites these as it imports a test module.
        asserts = [node for node in ast.walk(function) if isinstance(node, ast.Assert)]
        skipped = {n for a in asserts for n in range(a.lineno, (a.end_lineno or a.lineno) + 1)}
        compiled = compile_like(function, code)
    except SyntaxError:
        raise _changed(code) from None
    has_columns = all(column is not None for _, column, _ in _operations(code, skipped))
    if _fingerprint(compiled, skipped, has_columns) != _fingerprint(code, skipped, has_columns):
        raise _changed(code)


def _fingerprint(code: CodeType, skipped: set[int], has_columns: bool) -> object:
    operations = [(a, b if has_columns and b else 0, c) for a, b, c in _operations(code, skipped)]
    margin = min((column for _, column, _ in operations), default=0)  # marimo dedents its cells
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return parameters, {(line, column - margin, what) for line, column, what in operations}


_NAMING = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_COMPUTING = ("BINARY_", "UNARY_", "COMPARE_", "CONTAINS_", "IS_", "BUILD_", "LOAD_SMALL_INT")


def _operations(code: CodeType, skipped: set[int]) -> Iterator[tuple[int, int | None, str]]:
    """Each name, constant and operator with its position.

    Whole bytecode can't be compared: how a call is compiled depends on the rest of the module.
    """
    for part in nested_code(code):
        for instruction in dis.get_instructions(part):
            place = instruction.positions
            if place is None or place.lineno is None or place.lineno in skipped:
                continue
            if instruction.opcode in dis.hasconst:
                constant = part.co_consts[instruction.arg or 0]
                if constant is not None and not isinstance(constant, CodeType):
                    yield place.lineno, place.col_offset, repr(constant)
            elif instruction.opcode in _NAMING:
                yield place.lineno, place.col_offset, str(instruction.argval)
            elif instruction.opname.startswith(_COMPUTING):
                yield place.lineno, place.col_offset, f"{instruction.opname} {instruction.arg}"
            elif instruction.opname == "JUMP_BACKWARD" and not skipped:
                yield place.lineno, place.col_offset, "continue"
