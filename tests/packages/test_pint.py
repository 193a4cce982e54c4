"""pint's quantities, as constants and as holders of x."""

import numpy as np
import pytest

import lifter
from oracles import check_at_two_points

pint = pytest.importorskip("pint")

units = pint.UnitRegistry()
Q = units.Quantity
X = np.array([0.7, 1.3, 2.1])
LENGTHS, GRAVITY = Q(np.array([10.0, 25.0, 40.0]), "cm"), 9.81 * units("m/s**2")


def in_place(x):
    lengths = Q(np.ones(3), "m")
    lengths[0] = x[1] ** 2 * units.cm
    lengths += Q(x, "km")
    lengths *= x
    lengths.ito("mm")
    return lengths.m


CASES = {
    "convert": lambda x: (Q(x, "m") ** 2 / LENGTHS + LENGTHS).to("inch").magnitude,
    "units": lambda x: (x * units.meter / (x[0] * units.second) ** 2 - GRAVITY).m_as("km/hour**2"),
    "constants": lambda x: (x[0] * LENGTHS + LENGTHS * x + x**2 * LENGTHS).to_base_units().m,
    "ufuncs": lambda x: (np.sqrt(Q(x, "m") / GRAVITY) * np.sin(Q(x, "degree"))).to("ms").m,
    "exponent": lambda x: np.exp(-Q(x, "mm") / LENGTHS).m + float(Q(x[0], "m") / LENGTHS[0]),
    "functions": lambda x: (
        (np.concatenate([np.diff(Q(x**2, "m")), LENGTHS]) - np.mean(x * LENGTHS)).m
    ),
    "methods": lambda x: [(x * LENGTHS).sum().m, Q(x, "m").max().m, np.linalg.norm(Q(x, "m")).m],
    "where": lambda x: np.where(Q(x, "m") > Q(100, "cm"), Q(x**2, "m"), LENGTHS).m,
    "branch": lambda x: x**2 if Q(x[0], "m") > Q(100, "cm") else x**3,
    "offset": lambda x: Q(x, "degC").to("kelvin").m ** 2 + Q(x[0], units.degF).to("degC").m,
    "interp": lambda x: np.interp(Q(x, "dm"), LENGTHS, LENGTHS**2).m,
    "checked": lambda x: units.wraps("m", ("cm",))(lambda a: a**2)(Q(x, "m")).m,
    "default registry": lambda x: (pint.Quantity(x, "m") ** 2).to("cm**2").m,
    "in place": in_place,
}


@pytest.mark.parametrize("name", CASES)
def test_against_differences(name):
    check_at_two_points(CASES[name], X, [2.2, 1.4, 0.6])


def test_a_failed_trace_leaves_the_constants_alone():
    def f(x):
        total = (LENGTHS * x + Q(x, "m")).to("m").m
        return {total[0]: x}[total[0]]

    with pytest.raises(lifter.TraceError):
        lifter.jacobian(f)(X)
    assert type(LENGTHS.m) is np.ndarray and LENGTHS.m.tolist() == [10, 25, 40]
    assert LENGTHS.units == units.cm and type(GRAVITY.m) is float
