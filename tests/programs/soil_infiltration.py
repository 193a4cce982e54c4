"""One step of Richards' equation with van Genuchten's curves, assembled from diagonals."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Soil:
    alpha: float = 3.6
    n: float = 1.56
    ks: float = 0.25
    water: tuple = field(default=(0.078, 0.43))

    @property
    def m(self):
        return 1 - 1 / self.n

    def saturation(self, h):
        se = np.ones_like(h)
        dry = h < 0
        se[dry] = (1 + np.abs(self.alpha * h[dry]) ** self.n) ** -self.m
        return se

    def conductivity(self, h):
        se = self.saturation(h).clip(1e-9, 1 - 1e-9)
        return self.ks * np.sqrt(se) * (1 - (1 - se ** (1 / self.m)) ** self.m) ** 2

    def content(self, h):
        return np.interp(self.saturation(h), [0, 1], self.water)


def step(h, old, soil, dz=0.05, dt=0.01):
    k = soil.conductivity(h)
    face = 2 / (1 / k[1:] + 1 / k[:-1]) / dz**2
    A = sparse.diags([-face, np.r_[face, 0] + np.r_[0, face], -face], [-1, 0, 1]).tolil()
    b = (soil.content(old) - soil.content(h)) / dt - np.ediff1d(np.r_[0, face * dz, k[-1] / dz])
    A[0, :] = 0
    A[0, 0], b[0] = 1, 0.02
    return A.tocsr().dot(h) - b


def problem():
    h = np.linspace(0.1, -1.0, 9)
    return partial(step, old=h - 0.05, soil=Soil()), h
