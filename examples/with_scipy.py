"""`lifter.jacobian` as the `jac=` of SciPy's own solvers."""

import math

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares, root

import lifter


def bratu(x):
    n = len(x)
    u = [0.0, *x, 0.0]
    return [(u[i] - 2 * u[i + 1] + u[i + 2]) * (n + 1) ** 2 + math.exp(x[i]) for i in range(n)]


def misfit(p, t, observed):
    amplitude, rate, offset = p
    return amplitude * np.exp(-rate * t) + offset - observed


def fisher(t, y, diffusion):
    return diffusion * np.diff(np.pad(y, 1, mode="edge"), 2) * len(y) ** 2 + y * (1 - y)


found = root(bratu, np.zeros(99), jac=lifter.jacobian(bratu, dense=True))
print(f"root: the peak of Bratu's solution is {found.x.max():.5f}")
assert found.success and abs(found.x.max() - 0.14054) < 1e-4

t = np.linspace(0, 4, 200)
data = 2.5 * np.exp(-1.3 * t) + 0.5
fit = least_squares(misfit, [1, 1, 0], jac=lifter.jacobian(misfit), args=(t, data))
print(f"least_squares: amplitude, rate and offset are {fit.x.round(4)}")
assert np.allclose(fit.x, [2.5, 1.3, 0.5], atol=1e-4)

start = np.exp(-100 * np.linspace(0, 1, 2000) ** 2)
jacobian = lifter.jacobian(fisher, wrt="y")
front = solve_ivp(fisher, (0, 20), start, method="BDF", jac=jacobian, args=(0.01,))
print(
    f"solve_ivp: the front fills the domain, to {front.y[:, -1].min():.4f}, in {front.t.size} steps"
)
assert front.success and front.y[:, -1].min() > 0.99
