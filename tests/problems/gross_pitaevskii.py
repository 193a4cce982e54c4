"""Gross-Pitaevskii ground state in a harmonic trap, H(psi) psi = mu psi, with mu the Rayleigh
quotient and psi normalised inside.

Idioms: scipy.sparse matrix @ x, np.linalg.norm, np.dot, np.abs(...)**2.
"""

import numpy as np
import scipy.sparse as sp

LIFT = ("nrm", "mu")
SQUARE = True
LOOPS = False


def problem(n):
    z = np.linspace(-6, 6, n + 2)[1:-1]
    dz = z[1] - z[0]
    K = sp.diags([-0.5, 1.0, -0.5], [-1, 0, 1], shape=(n, n), format="csr") / dz**2
    psi = 0.6 * np.exp(-(z**2) / 4.0)
    return psi, (K, 0.5 * z**2, 5.0, dz)


def residual(psi, K, V, g, dz):
    nrm = np.linalg.norm(psi) * np.sqrt(dz)
    phi = psi / nrm
    Hphi = K @ phi + (V + g * np.abs(phi) ** 2) * phi
    mu = np.dot(phi, Hphi) * dz
    return Hphi - mu * phi + (psi - phi)
