"""Making and converting arrays."""

from typing import Any

import numpy as np

from lifter_runtime.tracing.array import asarray
from lifter_runtime.tracing.dispatch import RULES, adopt, real, rule


@rule(np.asarray)
def _asarray(a: Any, dtype: Any = None) -> Any:
    return asarray(a)


@rule(np.array)
def _array(a: Any, dtype: Any = None) -> Any:
    return asarray(a).copy()


def _from_layout(function: Any) -> Any:
    return lambda *args, **kwargs: adopt(function(*real(args), **real(kwargs)))


for _function in (np.zeros_like, np.empty_like, np.ones_like, np.shape, np.size, np.ndim):
    RULES[_function] = _from_layout(_function)
