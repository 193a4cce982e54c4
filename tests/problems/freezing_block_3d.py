"""Implicit enthalpy step for a block of wet soil freezing from one face, with tabulated
conductivity.

Idioms: 3-D unknown, x-dependent boolean masks, np.empty_like, np.interp, np.clip, np.polyval,
np.swapaxes views.
"""

import numpy as np

LIFT = ()
SQUARE = True
LOOPS = False

T_TABLE = [-30.0, -10.0, -2.0, 1.0, 25.0]
K_TABLE = [2.4, 2.2, 2.0, 1.4, 1.3]


def problem(n):
    m = max(3, int(round(n ** (1 / 3))))
    rng = np.random.default_rng(14)
    T = np.linspace(-8, 6, m)[:, None, None] + rng.uniform(-0.9, 0.9, (m, m, m))
    return T, (enthalpy(T), 0.2, -12.0)


def enthalpy(T):
    H = np.empty_like(T)
    frozen = T < 0
    H[frozen] = np.polyval([0.004, 1.9, 0.0], T[frozen])
    H[~frozen] = 2.8 * T[~frozen]
    return H + 6.0 * np.clip((T + 2.0) / 2.0, 0, 1)


def residual(T, H_old, fourier, T_wall):
    k = np.interp(T, T_TABLE, K_TABLE)
    R = enthalpy(T) - H_old
    for ax in range(3):
        t, kk, r = np.swapaxes(T, 0, ax), np.swapaxes(k, 0, ax), np.swapaxes(R, 0, ax)
        q = fourier * 0.5 * (kk[1:] + kk[:-1]) * (t[1:] - t[:-1])
        r[:-1] -= q
        r[1:] += q
    R[0] += 2 * fourier * k[0] * (T[0] - T_wall)
    return R
