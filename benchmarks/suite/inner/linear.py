"""Gradients and roots through `spsolve`."""

from collections.abc import Iterator
from math import isqrt
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve
from suite.inner.roots import answer
from suite.isolation import Result, megabytes
from suite.session import Session
from suite.tables import Row, cost_row, figure, memory_row, size_label
from suite.timing import in_turn, load_lifter

import lifter

LIMIT = 400


def laplacian(n: int, dimensions: int) -> sp.csc_array:
    side = n if dimensions == 1 else isqrt(n)
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csc_array(line if dimensions == 1 else sp.kronsum(line, line))


def gradient_times(n: int, dimensions: int) -> Result:
    """The energy of a diffusing field, as a function of the rate at which each cell absorbs it."""
    load_lifter()
    stiffness = laplacian(n, dimensions)
    k = np.linspace(1, 2, stiffness.shape[0])

    def energy(k: np.ndarray) -> Any:
        return np.sum(spsolve(stiffness + sp.diags_array(k), np.ones(k.size)) ** 2)

    # The matrix is symmetric, so the adjoint solves with it too.
    base, matrix = megabytes(), stiffness + sp.diags_array(k)
    u = spsolve(matrix, np.ones(k.size))
    expected, plain_memory = -2 * u * spsolve(matrix, u), megabytes() - base
    gradient = lifter.gradient(energy)
    np.testing.assert_allclose(gradient(k), expected, rtol=1e-9)
    works = {"plain": lambda: energy(k), "gradient": lambda: gradient(k)}
    times = in_turn(works, 3 if n < 500_000 else 1)
    return times | {"memories": [megabytes() - base, plain_memory]}


def root_times(n: int, dimensions: int) -> Result:
    """A charge that diffuses in its own potential, with that potential inside and as an unknown."""
    load_lifter()
    stiffness = laplacian(n, dimensions)
    size = stiffness.shape[0]
    cell, found = (size ** (1 / dimensions) + 1) ** -2, []

    def balance(c: np.ndarray, potential: np.ndarray) -> np.ndarray:
        return stiffness @ c + cell * (c * np.exp(potential) - 50)

    def inside(c: np.ndarray) -> np.ndarray:
        return balance(c, spsolve(stiffness, cell * c))

    def by_hand(z: np.ndarray) -> Any:
        c, potential = z
        return balance(c, potential), stiffness @ potential - cell * c

    works = {
        "inside": lambda: found.append(answer(lifter.solve(inside, np.zeros(size)))),
        "by_hand": lambda: found.append(answer(lifter.solve(by_hand, np.zeros((2, size))))[0]),
    }
    times = in_turn(works, 2)
    np.testing.assert_allclose(*found[-2:], rtol=1e-5)
    return dict(times)


def rows(session: Session) -> Iterator[Row]:
    sizes = [10_000] if session.quick else [10_000, 100_000, 1_000_000]
    for dimensions in (1, 2):
        for n in sizes:
            key = "inner_solves", "gradient", f"{dimensions}-D", size_label(n)
            result = session.measure(key, gradient_times, n, dimensions, seconds=LIMIT)
            what = f"a gradient through `spsolve`, {key[2]}, n = {key[3]}, against a plain call"
            yield cost_row(what, figure(result, "gradient"), figure(result, "plain"))
        if "memories" in result:
            yield memory_row("the memory that each adds", *result["memories"])
    for dimensions in (1, 2):
        n = sizes[len(sizes) // 2]
        key = "inner_solves", "poisson", f"{dimensions}-D", size_label(n)
        result = session.measure(key, root_times, n, dimensions, seconds=LIMIT)
        what = f"`solve` with a Poisson solve, {key[2]}, n = {key[3]}, against lifting by hand"
        yield cost_row(what, figure(result, "inside"), figure(result, "by_hand"))
