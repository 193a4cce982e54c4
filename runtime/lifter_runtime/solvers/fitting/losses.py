"""Robust losses, named and scaled as in SciPy: the cost is ½ Σ C² ρ((F / C)²)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.marquardt import Methods, Squares
from lifter_runtime.solvers.points import TINY, LocalModel, Point

# Where a loss is concave, the model keeps this share of its slope as curvature.
_LEAST_CURVATURE = 0.05


def _soft_l1(z: Array) -> Any:
    root = np.sqrt(1 + z)
    return 2 * z / (root + 1), 1 / root, -0.5 / root**3


def _huber(z: Array) -> Any:
    root = np.sqrt(np.maximum(z, 1.0))
    return np.where(z > 1, 2 * root - 1, z), 1 / root, -0.5 * (z > 1) / root**3


# Each gives ρ(z) and its first two derivatives.
_LOSSES: dict[str, Callable[[Array], Any] | None] = {
    "linear": None,
    "soft_l1": _soft_l1,
    "huber": _huber,
    "cauchy": lambda z: (np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2),
    "arctan": lambda z: (np.arctan(z), 1 / (1 + z * z), -2 * z / (1 + z * z) ** 2),
}


class Loss:
    def __init__(self, loss: str | Callable[[Array], Any], scale: float) -> None:
        if not callable(loss) and loss not in _LOSSES:
            known = ", ".join(map(repr, _LOSSES))
            raise ValueError(f"loss must be a function or one of {known}, not {loss!r}")
        if not 0 < scale < np.inf:
            raise ValueError(f"f_scale must be positive and finite, but is {scale!r}")
        self._rho, self._scale = loss if callable(loss) else _LOSSES[loss], scale
        self.is_linear = self._rho is None

    def cost(self, F: Array) -> float:
        return 0.5 * float(F @ F if self.is_linear else self.terms(F)[0].sum())

    def halves(self, F: Any) -> Any:
        """Each row's cost, by operations that can be traced."""
        rho = (lambda z: (z,)) if self._rho is None else self._rho
        return 0.5 * self._scale**2 * rho((F / self._scale) ** 2)[0]

    def squares(self, local: LocalModel, methods: Methods) -> Squares:
        return Squares(local, methods) if self.is_linear else _Robust(local, methods, self)

    def terms(self, F: Array) -> tuple[Array, Array, Array]:
        """For each row: twice its cost, its slope over F, and its curvature."""
        assert self._rho is not None
        z = (F / self._scale) ** 2
        rho = np.asarray(self._rho(z), dtype=float)
        if rho.shape != (3, z.size):
            raise ValueError(f"loss must return an array of shape {(3, z.size)}, not {rho.shape}")
        return self._scale**2 * rho[0], rho[1], rho[1] + 2 * z * rho[2]


class _Robust(Squares):
    """Rows are weighted so that the model has the cost's gradient, and most of its curvature.

    See Triggs, McLauchlan, Hartley and Fitzgibbon (2000), "Bundle adjustment: a modern synthesis".
    """

    def __init__(self, local: LocalModel, methods: Methods, loss: Loss) -> None:
        self._loss = loss
        self._costs, self._slopes, curvatures = loss.terms(local.point.F)
        modelled = np.fmax(curvatures, np.maximum(_LEAST_CURVATURE * self._slopes, TINY))
        super().__init__(local, methods, np.sqrt(modelled))
        self.unmodelled = curvatures - modelled

    def residuals(self, F: Array) -> Array:
        return F * self._slopes / self.weights

    def fall(self, point: Point) -> float:
        return float((self._costs - self._loss.terms(point.F)[0]).sum()) / self.size / self.size
