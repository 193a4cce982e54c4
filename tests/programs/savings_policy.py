"""Euler equations of a household with income risk, by collocation on a spline."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.stats import norm


class Household(NamedTuple):
    beta: float = 0.95
    gamma: float = 2.0
    r: float = 0.03

    def marginal_utility(self, c):
        return c**-self.gamma


wealth = np.geomspace(0.5, 6, 7)
cuts = np.array([-np.inf, -0.6, 0.6, np.inf])


def euler_errors(unknowns, household=Household()):  # noqa: B008
    consumption, sigma = unknowns[:-1], unknowns[-1]
    policy = CubicSpline(wealth, consumption, bc_type="natural")
    chances = np.diff(np.r_[0, norm.cdf(cuts[1:-1] * 0.2, scale=sigma), 1])
    income = np.exp(sigma * np.array([-1.0, 0.0, 1.0]))
    tomorrow = (1 + household.r) * (wealth - consumption)[:, None] + income
    expected = household.marginal_utility(policy(tomorrow)).dot(chances)
    slack = household.marginal_utility(consumption) - household.beta * (1 + household.r) * expected
    saved = wealth - consumption
    return np.append(slack + saved - np.hypot(slack, saved), np.average(income, weights=chances))


def problem():
    return euler_errors, np.append(0.25 + 0.3 * wealth**0.8, 0.25)
