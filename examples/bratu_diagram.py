"""Bratu's problem, Δu + λ exp(u) = 0, round its fold: on a line, and on ever finer squares."""

import numpy as np
from matplotlib import pyplot

import lifter

FOLD_ON_A_LINE, FOLD_ON_A_SQUARE = 3.513830719, 6.808124423  # of the continuous problems


def bratu(u, lam):
    """In any number of dimensions, with u = 0 around the unit box."""
    laplacian = sum(np.diff(u, 2, axis, prepend=0, append=0) for axis in range(u.ndim))
    return laplacian * (len(u) + 1) ** 2 + lam * np.exp(u)


def hot_enough(u):
    if u.max() > 5:
        raise StopIteration


def main():
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    line = lifter.continuation(bratu, np.zeros(10_000), "lam", (0, 10), callback=hot_enough)
    print(f"line of 10,000: fold at {line.events[0].parameter:.7f}, of {FOLD_ON_A_LINE:.7f}")
    line.plot(ax=left)
    left.set(title="On a line", xlabel="λ", ylabel="max u")

    folds = []
    for n in (15, 31, 63):
        square = lifter.continuation(bratu, np.zeros((n, n)), "lam", (0, 10), callback=hot_enough)
        folds.append(square.events[0].parameter)
        print(f"square of {n}²:  fold at {folds[-1]:.7f}")
    limit = (4 * folds[-1] - folds[-2]) / 3  # the error falls as h²
    print(f"extrapolated:   fold at {limit:.7f}, of {FOLD_ON_A_SQUARE:.7f}")
    assert abs(limit - FOLD_ON_A_SQUARE) < 1e-5
    square.plot(ax=right)
    right.set(title="On a square", xlabel="λ", ylabel="max u")
    figure.savefig("bratu_diagram.png", dpi=110)


if __name__ == "__main__":
    main()
