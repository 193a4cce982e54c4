"""The signatures of users' functions."""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """As `inspect.signature`, but an annotation may name what only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        try:
            return inspect.signature(function, annotation_format=Format.FORWARDREF)
        except Exception:  # an annotation that can't be evaluated at all, such as np.Missing
            return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)
