"""Compile a `def` as if it stood where a live function's did."""

import __future__

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from types import CellType, CodeType, FunctionType

from lifter.live.wrappers import closure_of

_MARIMO_PRIVATE = re.compile(r"_cell_[A-Za-z0-9]+(_\w*)")


def parse_function(text: str) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    """The `def` that an excerpt's parsable text starts with."""
    with warnings.catch_warnings(action="ignore"):  # they were shown when the file was imported
        statements = ast.parse(text).body
    if statements and isinstance(statements[0], ast.If):
        statements = statements[0].body
    first = next(iter(statements), None)
    return first if isinstance(first, ast.FunctionDef | ast.AsyncFunctionDef) else None


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def renamed_by_notebook(code: CodeType) -> dict[str, str]:
    """marimo compiles a cell's private `_name` as `_cell_<id>_name`."""
    used = (n for c in nested_code(code) for n in (c.co_name, *c.co_names, *c.co_varnames))
    return {match[1]: match[0] for match in map(_MARIMO_PRIVATE.fullmatch, used) if match}


def compile_like(
    function: ast.FunctionDef | ast.AsyncFunctionDef, like: CodeType, extra: Iterable[str] = ()
) -> CodeType:
    """The code of `function`, with the free variables, class and future flags of `like`.

    The `def` is never run, so neither are its defaults, annotations and decorators.
    """
    function.name, function.decorator_list = like.co_name, []
    getattr(function, "type_params", []).clear()
    if renamed := renamed_by_notebook(like):
        for node in ast.walk(function):
            if isinstance(node, ast.Name):
                node.id = renamed.get(node.id, node.id)

    # Rebuilding the scopes around the function gives it `super()` and the same name mangling.
    path = like.co_qualname.replace(".<locals>", "()").split(".")
    free = [name for name in (*like.co_freevars, *extra) if name != "__class__"]
    outermost = path[0].removesuffix("()")
    header = [f"{name} = None" for name in free] + [f"global {outermost}"] * (outermost not in free)
    module = ast.parse(f"def scope(): {'; '.join(header)}")
    innermost = module.body[0]
    for name in path[:-1]:
        scope = ast.parse(f"{'def' if name.endswith('()') else 'class'} {name}: pass").body[0]
        innermost.body.append(scope)  # type: ignore[attr-defined]
        innermost = scope
    innermost.body.append(function)  # type: ignore[attr-defined]

    flags = like.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        code = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    for name in ("scope", *path):
        inner = (c for c in code.co_consts if isinstance(c, CodeType))
        code = next(c for c in inner if c.co_name == name.removesuffix("()"))
    return code


def relocate(function: ast.AST, text: str, lines: list[int], original: Mapping[int, str]) -> None:
    """Move each node from its line of `text` to the author's, which tracebacks then show."""
    rows = text.split("\n")
    is_unchanged = [row == original.get(line) for row, line in zip(rows, lines, strict=False)]
    for node in ast.walk(function):
        if isinstance(node, ast.stmt | ast.expr | ast.arg | ast.keyword | ast.alias | _CLAUSES):
            first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
            node.lineno, node.end_lineno = lines[first], max(lines[first], lines[last])
            is_squeezed = node.end_lineno - node.lineno != last - first
            if is_squeezed or not (is_unchanged[first] and is_unchanged[last]):
                node.col_offset = node.end_col_offset = -1  # no carets beat misplaced ones


_CLAUSES = ast.excepthandler | ast.pattern


def instantiate(code: CodeType, like: FunctionType, extra: Mapping[str, object]) -> FunctionType:
    """A function that shares the live globals, closure cells and defaults of `like`."""
    cells = closure_of(like) | {name: CellType(value) for name, value in extra.items()}
    function = FunctionType(
        code, like.__globals__, closure=tuple(cells[n] for n in code.co_freevars)
    )
    defaults = like.__defaults__ or ()
    positional = like.__code__.co_varnames[: like.__code__.co_argcount]
    by_name = dict(zip(reversed(positional), reversed(defaults), strict=False))
    own = code.co_varnames[: code.co_argcount]
    first = next((i for i, name in enumerate(own) if name in by_name), len(own))
    function.__defaults__ = tuple(by_name.get(name) for name in own[first:]) or None
    function.__kwdefaults__ = like.__kwdefaults__
    function.__doc__, function.__module__ = like.__doc__, like.__module__
    return function
