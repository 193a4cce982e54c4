"""Questions about shapes and types, printing and assertions, which have no derivative."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lifter_runtime.rules.operands import setting
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import RULE_MODULES, RULES, adopt, real

RULE_MODULES["numpy.testing"] = "lifter_runtime.rules.numpy.assertions"


def on_real_values(function: Any) -> Callable[..., Any]:
    """The rule for a function from whose result no number of the program is computed."""
    return lambda *args, **kwargs: adopt(function(*real(args), **real(kwargs)))


_NAMES = """
ndim isscalar iterable isfortran result_type common_type can_cast finfo may_share_memory
shares_memory array2string array_str array_repr format_float_positional format_float_scientific
save savez savez_compressed savetxt
"""
for _name in _NAMES.split():
    RULES[getattr(np, _name)] = on_real_values(getattr(np, _name))
RULES[np.ndarray.setflags] = on_real_values(np.ndarray.setflags)

# The size of a selection varies with its mask, and reading it from the stand-in guards that.
RULES[np.shape] = lambda a: asarray(a).shape
RULES[np.size] = lambda a, axis=None: np.size(asarray(a).values, setting(axis))
