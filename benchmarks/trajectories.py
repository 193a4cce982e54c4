"""Fitting ten rates through `solve_ivp`: lifter's sensitivities against SciPy's differences.

Each time is the CPU time of a whole fit, set-up included, in a new process.
Run it as `python benchmarks/trajectories.py`.
"""

import subprocess
import sys
import time

import numpy as np
from scipy import optimize
from scipy.integrate import solve_ivp

import lifter

TOLERANCES = {"rtol": 1e-8, "atol": 1e-10}


def food_chain(t, y, k):
    a, b, c, d = y
    return [
        k[0] * a - k[1] * a * b - k[2] * a * a,
        k[3] * a * b - k[4] * b - k[5] * b * c,
        k[6] * b * c - k[7] * c - k[8] * c * d,
        k[9] * c * d - 0.1 * d,
    ]


def hires(t, y, k):
    """A stiff model of a plant's response to light: Hairer and Wanner (1996), section IV.10."""
    binding = k[6] * y[5] * y[7] - (k[1] + k[7] + k[8]) * y[6]
    return [
        -k[0] * y[0] + k[1] * y[1] + k[5] * y[2] + k[9],
        k[0] * y[0] - (k[1] + k[2]) * y[1],
        -(k[0] + k[5]) * y[2] + k[1] * y[3] + k[4] * y[4],
        k[2] * y[1] + k[0] * y[2] - (k[1] + k[3]) * y[3],
        -(k[0] + k[4]) * y[4] + k[1] * (y[5] + y[6]),
        -k[6] * y[5] * y[7] + k[3] * y[3] + k[0] * y[4] - k[1] * y[5] + k[7] * y[6],
        binding,
        -binding,
    ]


CHAIN = food_chain, [2, 1, 0.5, 0.3], 30, [1.0, 0.6, 0.05, 0.4, 0.5, 0.4, 0.3, 0.3, 0.3, 0.2]
HIRES_RATES = [1.71, 0.43, 8.32, 0.69, 0.035, 8.32, 280, 0.69, 0.69, 0.0007]
STIFF = hires, [1, 0, 0, 0, 0, 0, 0, 0.0057], 321, HIRES_RATES
CASES = {"RK45": CHAIN, "DOP853": CHAIN, "LSODA": STIFF, "BDF": STIFF, "Radau": STIFF}
FITTERS = {"lifter": lifter.least_squares, "SciPy": optimize.least_squares}


def fit(method, fitter):
    rate, start, end, rates = CASES[method]
    times = np.geomspace(1e-2, end, 60) if rate is hires else np.linspace(0, end, 60)

    def model(k):
        return solve_ivp(rate, (0, end), start, method, times, args=(k,), **TOLERANCES).y.ravel()

    data = model(rates)
    data *= np.random.default_rng(0).normal(1, 0.01, data.size)
    guess = np.log(rates) + 0.2 * np.cos(np.arange(10))
    began = time.process_time()
    result = FITTERS[fitter](lambda logs: model(np.exp(logs)) - data, guess)
    print(time.process_time() - began, result.cost, int(result.success))


def main():
    print(f"{'method':8}{'lifter':>8}{'SciPy':>8}{'ratio':>7}  costs")
    for method in CASES:
        runs = [
            subprocess.check_output([sys.executable, __file__, method, name], text=True).split()
            for name in FITTERS
        ]
        (ours, theirs), costs, successes = np.array(runs, float).T
        note = "" if successes.all() else " (failed)"
        print(f"{method:8}{ours:7.2f}s{theirs:7.2f}s{theirs / ours:7.1f}  {costs}{note}")


if __name__ == "__main__":
    fit(*sys.argv[1:]) if sys.argv[1:] else main()
