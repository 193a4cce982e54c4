"""The gamma function and its relatives, for a complex argument."""

from collections.abc import Callable
from functools import cache, partial
from math import factorial
from typing import Any

import numpy as np
from scipy import special as sp

from lifter_runtime.rules.numpy.pairs import ON_PAIRS, Pair, holomorphic

_FAR = 20  # the real part from which ten terms of the series are exact to rounding
_BERNOULLI = sp.bernoulli(20)


def _polygamma(n: int, z: Any) -> Any:
    """The nth derivative of psi, which SciPy has for real z only.

    The recurrence moves z to the right, where the asymptotic series holds.
    """
    least = np.min(z.real, initial=_FAR, where=np.isfinite(z))
    steps = int(np.ceil(_FAR - least))
    near, far = sum((z + k) ** (-n - 1) for k in range(steps)), 1 / (z + steps)
    series = factorial(n - 1) * far**n + factorial(n) / 2 * far ** (n + 1)
    for k in range(2, len(_BERNOULLI), 2):
        series = series + _BERNOULLI[k] * factorial(k + n - 1) / factorial(k) * far ** (k + n)
    return (-1) ** (n + 1) * (factorial(n) * near + series)


@cache
def _on_pairs(n: int) -> Callable[..., Pair]:
    function = partial(_polygamma, n) if n else sp.psi
    return holomorphic(function, lambda _, z: _on_pairs(n + 1)(z), name=f"polygamma {n}")


GAMMAS = {
    sp.psi: _on_pairs(0),
    sp.loggamma: holomorphic(sp.loggamma, lambda _, z: _on_pairs(0)(z)),
    sp.gamma: holomorphic(sp.gamma, lambda y, z: y * _on_pairs(0)(z)),
}
ON_PAIRS.update(GAMMAS)
