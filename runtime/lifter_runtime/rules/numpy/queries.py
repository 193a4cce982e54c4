"""Questions about shapes and types, printing and assertions, which have no derivative."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lifter_runtime.rules.operands import setting
from lifter_runtime.tracing.values.array import as_text, asarray
from lifter_runtime.tracing.values.dispatch import (
    REPLACEMENTS,
    RULE_MODULES,
    RULES,
    adopt,
    real,
)
from lifter_runtime.tracing.world.silence import discard

RULE_MODULES["numpy.testing"] = "lifter_runtime.rules.numpy.assertions"


def on_real_values(function: Any) -> Callable[..., Any]:
    """The rule for a function from whose result no number of the program is computed."""
    return lambda *args, **kwargs: adopt(function(*real(args), **real(kwargs)))


def _formatted(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return as_text((args, kwargs), function(*real(args), **real(kwargs)))


_NAMES = """
ndim isscalar iterable isfortran result_type common_type can_cast finfo may_share_memory
shares_memory
"""
for _name in _NAMES.split():
    RULES[getattr(np, _name)] = on_real_values(getattr(np, _name))
for _name in (
    "array2string",
    "array_str",
    "array_repr",
    "format_float_positional",
    "format_float_scientific",
):
    RULES[getattr(np, _name)] = partial(_formatted, getattr(np, _name))
# The plain call saves.
REPLACEMENTS.update(dict.fromkeys((np.save, np.savez, np.savez_compressed, np.savetxt), discard))
RULES[np.ndarray.setflags] = on_real_values(np.ndarray.setflags)

# The size of a selection varies with its mask, and reading it from the stand-in guards that.
RULES[np.shape] = lambda a: asarray(a).shape
RULES[np.size] = lambda a, axis=None: np.size(asarray(a).__values__, setting(axis))
