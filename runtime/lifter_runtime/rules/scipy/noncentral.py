"""The noncentral F distribution, as a weighted sum of beta distributions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special as sp

from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import call


def _density(a: Any, b: Any, share: Any) -> Any:
    return np.exp(sp.xlogy(a - 1, share) + sp.xlog1py(b - 1, -share) - sp.betaln(a, b))


_OF_BETA: dict[str, Callable[..., Any]] = {"pdf": _density, "cdf": sp.betainc, "sf": sp.betaincc}


def fisher(method: str, x: Any, m: Any, n: Any, shift: Any) -> Any:
    """A Poisson mixture of beta distributions. The count of its terms is guarded."""
    mean = call(np.max, shift) / 2
    j = np.arange(32.0 * int(np.ceil((mean + 12 * np.sqrt(mean) + 40) / 32)))
    x, m, n, shift = (asarray(operand)[..., None] for operand in (x, m, n, shift))
    # The first powers are kept apart, so that the derivatives are right at a shift of zero.
    weights = (shift / 2) ** np.minimum(j, 3) * np.exp(
        sp.xlogy(np.maximum(j - 3, 0), shift / 2) - shift / 2 - sp.gammaln(j + 1)
    )
    terms = weights * _OF_BETA[method](m / 2 + j, n / 2, m * x / (m * x + n))
    return (terms * m * n / (m * x + n) ** 2 if method == "pdf" else terms).sum(-1)
