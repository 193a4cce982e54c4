"""Radial velocities of a star with two planets, with correlated noise whitened out."""

import numpy as np
import scipy.linalg
from scipy.special import jv

TIMES = np.array([0.0, 3.1, 7.4, 12.2, 20.5, 33.3])
SEEN = np.array([3.0, -1.2, 0.4, 2.2, -3.1, 1.0])


class Planet:
    __slots__ = ("amplitude", "e", "omega", "period")

    def __init__(self, *elements):
        self.period, self.amplitude, self.e, self.omega = elements

    def eccentric_anomaly(self, mean):
        orders = np.arange(1, 4)[:, np.newaxis]
        E = mean + np.sum(2 / orders * jv(orders, orders * self.e) * np.sin(orders * mean), axis=0)
        while True:
            change = (E - self.e * np.sin(E) - mean) / (1 - self.e * np.cos(E))
            E -= change
            if np.max(np.abs(change)) < 1e-13:
                return E

    def velocity(self, t):
        E = self.eccentric_anomaly(np.mod(2 * np.pi * t / self.period + 0.3, 2 * np.pi))
        nu = 2 * np.arctan2(
            (1 + self.e) ** 0.5 * np.sin(E / 2), (1 - self.e) ** 0.5 * np.cos(E / 2)
        )
        return self.amplitude * (np.cos(nu + self.omega) + self.e * np.cos(self.omega))


def whitened(x):
    planets = sorted((Planet(*row) for row in np.split(x[:8], 2)), key=lambda p: p.period)
    covariance = np.exp(-(np.subtract.outer(TIMES, TIMES) ** 2) / (2 * x[8] ** 2))
    covariance[np.diag_indices_from(covariance)] += x[9] ** 2
    L = scipy.linalg.cholesky(covariance, lower=True)
    misfit = SEEN - sum(p.velocity(TIMES) for p in planets)
    return np.r_[scipy.linalg.solve_triangular(L, misfit, lower=True), np.log(np.diag(L)).sum()]


def problem():
    return whitened, np.array([41.0, 2.0, 0.3, 1.0, 17.0, 1.5, 0.15, -0.6, 5.0, 0.5])
