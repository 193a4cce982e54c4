"""A prestressed truss with large displacements, whose secant stiffness is refilled in place."""

import numpy as np
import scipy.sparse as sps
from scipy.interpolate import splev, splrep
from scipy.sparse.linalg import factorized

STRESS = splrep(np.linspace(-0.3, 0.3, 9), np.tanh(8 * np.linspace(-0.3, 0.3, 9)))


class Truss:
    def __init__(self, bays):
        self.nodes = np.array([(i, j) for i in range(bays + 1) for j in (0, 1)], dtype=float)
        count = len(self.nodes)
        self.bars = np.array([(a, b) for a in range(count) for b in (a + 1, a + 2) if b < count])
        bar = np.arange(len(self.bars)).repeat(2)
        self.C = sps.csr_matrix((np.tile([-1.0, 1.0], len(self.bars)), (bar, self.bars.ravel())))
        self.Q = sps.identity(len(self.bars), format="csr")
        self.rest = 0.98 * np.linalg.norm(self.C @ self.nodes, axis=1)
        self.free = slice(2, None)
        self.precondition = factorized((self.C.T @ self.C).tocsc()[self.free, self.free])

    def out_of_balance(self, u):
        position = self.nodes.copy()
        position[self.free] += u.reshape(-1, 2)
        length = np.sqrt(np.square(self.C * position).sum(axis=-1))
        self.Q.data[:] = splev(length / self.rest - 1, STRESS) / length
        force = (self.C.T * self.Q * self.C) * position
        force[-1, 1] += 0.01
        return self.precondition(force[self.free]).flatten("F")


def problem():
    return Truss(3).out_of_balance, 0.03 * np.random.default_rng(2).standard_normal(12)
