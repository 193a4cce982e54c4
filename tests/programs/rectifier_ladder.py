"""One backward-Euler step of a diode ladder, by nodal analysis. Each device stamps the matrix."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import lil_matrix

VT = 0.02585


@dataclass
class Resistor:
    a: int
    b: int
    ohms: float

    def conductance(self, v):
        return 1.0 / self.ohms

    def stamp(self, G, rhs, v):
        g = self.conductance(v[self.a] - v[self.b])
        for p, q in ((self.a, self.b), (self.b, self.a)):
            G[p, p] += g
            G[p, q] -= g


class Varistor(Resistor):
    def conductance(self, v):
        return super().conductance(v) * (1 + abs(v) ** 2.5)


@dataclass
class Diode:
    a: int
    b: int
    saturation: float = 1e-9

    def stamp(self, G, rhs, v):
        u = (v[self.a] - v[self.b]) / VT
        i = self.saturation * (math.expm1(u) if u < 16 else math.exp(16) * (u - 15) - 1)
        rhs[self.a] -= i
        rhs[self.b] += i


class Circuit:
    def __init__(self, stages):
        self.size = stages + 1
        self.devices = []
        for k in range(1, stages):
            self.devices += [Varistor(k, k + 1, 47.0 * k), Diode(k, 0), Resistor(k + 1, 0, 1e3)]
        self.previous = np.zeros(self.size)

    def mismatch(self, unknowns, h=1e-4, farads=1e-6):
        v = np.insert(unknowns, 0, 0.0)
        G, rhs = lil_matrix((self.size, self.size)), farads / h * self.previous
        rhs[1] += 2e-3
        for device in self.devices:
            device.stamp(G, rhs, v)
        G.setdiag(G.diagonal() + farads / h)
        return (G.tocsr()[1:] * v - rhs[1:]).tolist()


def problem():
    return Circuit(6).mismatch, np.linspace(0.5, 0.2, 6)
