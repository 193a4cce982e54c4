"""The signatures of users' functions."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """As `inspect.signature`, but an annotation may name what only a type checker imports."""
    try:
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    except Exception:  # an annotation that can't be evaluated at all, such as np.Missing
        return inspect.signature(function, annotation_format=Format.STRING)
