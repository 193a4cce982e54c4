"""Room for libcst's recursion, and a limit that keeps its parser from overflowing the stack."""

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lifter_runtime.errors import LiftError

MAX_DEPTH = 400
_FRAMES_PER_LEVEL = 8
_TOO_DEEP = (
    f"this function is nested too deeply to rewrite (the limit is {MAX_DEPTH} levels);"
    " split its longest expression into several statements"
)


def check_depth(function: ast.AST, filename: str, line: int) -> None:
    stack = [(function, 1)]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise LiftError(_TOO_DEEP, filename, line)
        # Python keeps `a and b and c` flat, where libcst nests it.
        step = len(node.values) if isinstance(node, ast.BoolOp) else 1
        stack += [(child, depth + step) for child in ast.iter_child_nodes(node)]


@contextmanager
def room_to_recurse(filename: str, line: int) -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + MAX_DEPTH * _FRAMES_PER_LEVEL)
    try:
        yield
    except RecursionError:
        raise LiftError(_TOO_DEEP, filename, line) from None
    finally:
        sys.setrecursionlimit(limit)
