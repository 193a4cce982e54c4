"""The gamma function and its relatives, on both sides of the imaginary axis."""

import numpy as np
import pytest
from scipy import special

from oracles import check_derivatives


@pytest.mark.parametrize("name", ["gamma", "loggamma", "psi"])
def test_a_complex_argument(name):
    def f(x):
        value = getattr(special, name)(x[:3] + 1j * x[3:])
        return np.r_[value.real, value.imag]

    check_derivatives(f, [0.7, -3.4, 6.0, 0.4, 1.1, -30.0])
