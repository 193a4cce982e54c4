"""The signatures of users' functions."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """As `inspect.signature`, but an annotation may name what only a type checker imports."""
    try:
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    except Exception:  # an annotation that can't be evaluated at all, such as np.Missing
        return inspect.signature(function, annotation_format=Format.STRING)


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Perhaps without annotations, so that a plain function's can be remembered by its code."""
    is_plain = type(function) is FunctionType and not (
        vars(function) or function.__defaults__ or function.__kwdefaults__
    )
    return list(
        (_of_code(function.__code__) if is_plain else signature(function)).parameters.values()
    )


@lru_cache
def _of_code(code: CodeType) -> inspect.Signature:
    cells = tuple(CellType() for _ in code.co_freevars)
    return inspect.signature(FunctionType(code, {}, closure=cells))
