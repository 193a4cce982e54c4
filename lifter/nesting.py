"""Room for libcst's recursion, and a limit that keeps its parser from overflowing the stack."""

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lifter_runtime.errors import LiftError

MAX_DEPTH = 400
_FRAMES_PER_LEVEL = 8


def check_depth(function: ast.AST, filename: str, line: int) -> None:
    level, depth = [function], 0
    while level:
        level, depth = [child for node in level for child in ast.iter_child_nodes(node)], depth + 1
    if depth > MAX_DEPTH:
        raise LiftError(
            f"this function is nested too deeply to rewrite ({depth} levels, and the limit is"
            f" {MAX_DEPTH}); split its longest expression into several statements",
            filename,
            line,
        )


@contextmanager
def room_to_recurse() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + MAX_DEPTH * _FRAMES_PER_LEVEL)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
