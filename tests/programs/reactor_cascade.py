"""Steady stirred tanks in series, with a table of reactions and an energy balance."""

import math
from collections import defaultdict

import numpy as np
import thermochemistry as thermo

SPECIES = ["A", "B", "C"]
REACTIONS = [
    {"in": {"A": 1}, "out": {"B": 1}, "rate": (2e3, 3.5e4), "heat": -2e3},
    {"in": {"A": 1, "B": 2}, "out": {"C": 1}, "rate": (5e2, 3e4, 0.5), "heat": -4e3},
]


def balances(state, tau=2.0, coolant=350.0):
    upstream, T_in, out = {"A": 1.0, "B": 0.1, "C": 0.0}, 400.0, []
    for *amounts, T in state.reshape(-1, 4):
        c = dict(zip(SPECIES, amounts, strict=True))
        made, released = defaultdict(float), 0
        for reaction in REACTIONS:
            r = thermo.arrhenius(T, *reaction["rate"])
            r *= math.prod(max(c[s], 0.0) ** order for s, order in reaction["in"].items())
            for sign, side in ((-1, "in"), (1, "out")):
                for s, count in reaction[side].items():
                    made[s] += sign * count * r
            released -= reaction["heat"] * r
        cp = sum(c[s] * thermo.HEAT_CAPACITY[s](T) for s in SPECIES)
        out.extend((upstream[s] - c[s]) / tau + made[s] for s in SPECIES)
        cooling = float(thermo.heat_transfer(T)) * (T - coolant)
        out.append(((T_in - T) / tau + (released - cooling) / cp) / 100)
        upstream, T_in = c, T
    return np.array(out)


def problem():
    return balances, np.array([0.7, 0.3, 0.05, 420, 0.5, 0.35, 0.1, 460, 0.3, 0.4, 0.2, 510])
