"""Property tables for the reactor."""

import numpy as np
from scipy.interpolate import interp1d

R = 8.314
HEAT_CAPACITY = {
    "A": np.poly1d([1e-5, 0.02, 28.0]),
    "B": np.poly1d([0.01, 31.0]),
    "C": np.poly1d([-2e-6, 0.03, 40.0]),
}
heat_transfer = interp1d([250, 400, 550, 700, 900], [8.0, 11.0, 15.5, 17.0, 17.5], kind="cubic")


def arrhenius(T, factor, energy, exponent=0.0):
    return factor * (T / 298.0) ** exponent * np.exp(-energy / (R * T))
