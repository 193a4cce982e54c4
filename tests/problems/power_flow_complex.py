"""AC power flow, V conj(Y V) = S, on a random meshed grid with slack, PV and PQ buses.

Idioms: complex arithmetic, csr_matrix * vector, constant.copy() then index assignment,
.real/.imag, np.r_.
"""

import numpy as np
from scipy.sparse import coo_matrix

LIFT = ()
SQUARE = True
LOOPS = False


def problem(n):
    nb = max(6, int(n / 1.8))
    rng = np.random.default_rng(11)
    to = np.tile(np.arange(1, nb), 2)
    fr = np.maximum(to - rng.integers(1, 8, to.size), 0)
    y = 1 / (rng.uniform(0.01, 0.03, to.size) + 1j * rng.uniform(0.05, 0.15, to.size))
    Y = coo_matrix(
        (np.r_[y, y, -y, -y], (np.r_[fr, to, fr, to], np.r_[fr, to, to, fr])), shape=(nb, nb)
    ).tocsr()
    bus = np.arange(nb)
    slack = bus % 50 == 0
    pv = np.flatnonzero((bus % 7 == 3) & ~slack)
    pq = np.flatnonzero((bus % 7 != 3) & ~slack)
    S = -rng.uniform(0.05, 0.2, nb) * (1 + 0.3j)
    S[pv] = 0.6
    Vm0 = np.ones(nb)
    Vm0[pv] = 1.02
    return np.r_[np.zeros(pv.size + pq.size), np.ones(pq.size)], (Y, S, Vm0, pv, pq)


def residual(x, Ybus, Sbus, Vm0, pv, pq):
    unknown = np.r_[pv, pq]
    ang = np.zeros(len(Vm0))
    mag = Vm0.copy()
    ang[unknown] = x[: len(unknown)]
    mag[pq] = x[len(unknown) :]
    V = mag * np.exp(1j * ang)
    dS = V * np.conj(Ybus * V) - Sbus
    return np.r_[dS[unknown].real, dS.imag[pq]]
