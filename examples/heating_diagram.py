"""Nonlocal heating, u'' + λ exp(-u) / (∫ exp(-u))^q = 0: how much load has a steady state?

Ohmic heating has q = 2, and u grows without bound as λ nears 8. With a larger q the branch folds.
The integral makes the Jacobian dense, but lifted it costs O(n), eigenvalues included.
"""

import numpy as np
from matplotlib import pyplot
from scipy.optimize import minimize_scalar

import lifter
from lifter import lift


@lift("s")
def heating(u, lam, q):
    h = 1 / (len(u) + 1)
    s = h * (np.sum(np.exp(-u)) + 1)  # the trapezoidal rule
    return np.diff(np.pad(u, 1), 2) / h**2 + lam * np.exp(-u) / s**q


def hot_enough(u):
    if u.max() > 4:
        raise StopIteration


def exact_load(a, q):
    """The λ at which u = 2 ln(cos(a (x - 1/2)) / cos(a / 2))."""
    return 2 * (a / np.cos(a / 2)) ** 2 * (np.sin(a) / a) ** q


def main(n=5000):
    figure, ax = pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")
    for q in (2, 2.3, 3):
        branch = lifter.continuation(
            heating, np.zeros(n), "lam", (0, 10), (q,), callback=hot_enough
        )
        assert branch.success, branch.message
        branch.plot(ax=ax)
        end = branch.parameter[-1], branch.x[-1].max()
        ax.annotate(f"q = {q}", end, (0, 4), textcoords="offset points", ha="center")
        for fold in branch.events:
            best = minimize_scalar(lambda a, q=q: -exact_load(a, q), bounds=(0.1, 3))
            print(f"q = {q}: a fold at {fold.parameter:.6f}; the exact one is at {-best.fun:.6f}")
            assert abs(fold.parameter + best.fun) < 1e-5
    ax.set(xlabel="λ", ylabel="max u", ymargin=0.1)
    figure.savefig("heating_diagram.png", dpi=110)


if __name__ == "__main__":
    main()
