"""Those of scikit-learn's metrics that are compiled. The others are entered."""

from typing import Any

import numpy as np
from sklearn.metrics import pairwise

from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import real, rule


def _pairs(metric: Any, X: Any, Y: Any) -> tuple[Any, Any]:
    """The rows of X and Y, shaped to broadcast against each other, once the metric accepts them."""
    X, Y = asarray(X), asarray(X if Y is None else Y)
    metric(np.array(real(X)), np.array(real(Y)))
    return X[:, None], Y[None]


@rule(pairwise.additive_chi2_kernel)
def _additive_chi2(X: Any, Y: Any = None) -> Any:
    a, b = _pairs(pairwise.additive_chi2_kernel, X, Y)
    return -np.sum((a - b) ** 2 / np.where(a + b == 0, 1.0, a + b), axis=-1)


@rule(pairwise.haversine_distances)
def _haversine(X: Any, Y: Any = None) -> Any:
    a, b = _pairs(pairwise.haversine_distances, X, Y)
    halves = np.sin((a - b) / 2) ** 2
    chord = halves[..., 0] + np.cos(a[..., 0]) * np.cos(b[..., 0]) * halves[..., 1]
    # Where points coincide, as on the diagonal, the root's infinite slope must not reach them.
    return np.where(chord == 0, 0.0, 2 * np.arcsin(np.sqrt(np.where(chord == 0, 0.5, chord))))
