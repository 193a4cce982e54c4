"""SciPy's test function for optimisers, and its gradient. Loading this loads the solvers' rules."""

from typing import Any

import numpy as np
from scipy import optimize

from lifter_runtime.rules.solves import minima, roots  # noqa: F401
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import rule


@rule(optimize.rosen)
def _rosen(x: Any) -> Any:
    here, after = asarray(x)[:-1], asarray(x)[1:]
    return np.sum(100 * (after - here**2) ** 2 + (1 - here) ** 2, axis=0)


@rule(optimize.rosen_der)
def _rosen_der(x: Any) -> Any:
    here, after = asarray(x)[:-1], asarray(x)[1:]
    pull = 200 * (after - here**2)
    return np.append(-2 * here * pull - 2 * (1 - here), 0.0) + np.append(0.0, pull)
