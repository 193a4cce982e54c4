"""astropy's models, with parameters from x, and its quantities."""

import numpy as np
import pytest

from oracles import check_at_two_points

pytest.importorskip("astropy")

from astropy import constants
from astropy import units as u
from astropy.coordinates import Angle
from astropy.modeling import models

X = np.array([0.7, 1.3, 2.1])
T = np.linspace(0.5, 3, 5)
LENGTHS = [10.0, 25.0, 40.0] * u.cm
LINE = models.Gaussian1D(1.0, 0.5, 0.8)
BOTH = models.Lorentz1D(1.0, 1.0, 2.0) + models.Linear1D(0.5, 0.1)


def by_attribute(x):
    LINE.amplitude, LINE.mean = x[0], x[1]
    LINE.stddev.value = x[2]
    return LINE(T)


def by_vector(x):
    model = BOTH.copy()
    model.parameters = np.concatenate([x, x[:2] ** 2])
    return model(T)


def in_place(x):
    lengths = np.ones(3) * u.m
    lengths[0] = x[1] ** 2 * u.cm
    lengths += x * u.km
    lengths *= x
    return lengths.value


CASES = {
    "evaluate": lambda x: models.Gaussian1D.evaluate(T, *x) + BOTH.evaluate(T, *x, 1.0, x[0]),
    "made": lambda x: models.Gaussian1D(*x)(T) + models.Moffat1D(*x, alpha=2)(T),
    "input": lambda x: BOTH(x) * BOTH(x[0]),
    "attributes": by_attribute,
    "vector": by_vector,
    "compound": lambda x: (models.Shift(x[0]) | models.Sine1D(x[1], x[2]) * models.Const1D(x[0]))(
        T
    ),
    "polynomial": lambda x: models.Polynomial1D(2, c0=x[0], c1=x[1], c2=x[2])(T * x[0]),
    "two inputs": lambda x: models.Gaussian2D(x[0], x[1], 1.0, x[2], 2.0, x[0])(T, T[::-1]),
    "with units": lambda x: models.Gaussian1D(x[0] * u.Jy, x[1] * u.m, x[2] * u.m)(LENGTHS).value,
    "black body": lambda x: 1e6 * models.BlackBody(3000 * x[0] * u.K)(T * u.um).value,
    "convert": lambda x: ((x * u.m) ** 2 / LENGTHS + LENGTHS).to(u.km).value,
    "constants": lambda x: (x[0] * constants.g0 * LENGTHS / u.Quantity(x, "km/s") ** 2).decompose(),
    "ufuncs": lambda x: (np.sqrt(x * LENGTHS) * np.sin(x * u.deg)).to_value("m(1/2)"),
    "functions": lambda x: np.concatenate([np.diff(x**2 * u.m), LENGTHS]) - np.mean(x * LENGTHS),
    "methods": lambda x: (
        u.Quantity([(x * LENGTHS).sum(), (x * u.m).std(), (x << u.m).max()]).si.value
    ),
    "angle": lambda x: np.sin(Angle(200 * x, u.deg).wrap_at(180 * u.deg) / 2),
    "number": lambda x: x * float(x[0] * u.m / LENGTHS[0]),
    "branch": lambda x: x**2 if x[0] * u.m > 100 * u.cm else x**3,
    "equivalence": lambda x: (x * u.um).to(u.eV, equivalencies=u.spectral()).value,
    "in place": in_place,
}


@pytest.mark.parametrize("name", CASES)
def test_against_differences(name):
    check_at_two_points(CASES[name], X, [2.2, 1.4, 0.6])
