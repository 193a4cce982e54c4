"""Times derivatives and solves through `spsolve`: `python benchmarks/inner_solves.py [n ...]`.

Times are CPU seconds, the least of a few runs. Each gradient is measured in a process of its own,
for its peak memory. That is the growth over the imports, of plain calls alone and then with ours.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from math import isqrt

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import lifter

SIZES = 10_000, 100_000, 1_000_000
COUPLED_SIZE = 100_000


def laplacian(n, dimensions):
    side = n if dimensions == 1 else isqrt(n)
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csc_array(line if dimensions == 1 else sp.kronsum(line, line))


def timed(job, runs):
    times = []
    for _ in range(runs):
        start = time.process_time()
        result = job()
        times.append(time.process_time() - start)
    return min(times), result


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def absorption(n, dimensions):
    """The energy of a diffusing field, as a function of the rate at which each cell absorbs it."""
    stiffness = laplacian(n, dimensions)
    source = np.ones(stiffness.shape[0])

    def energy(k):
        return np.sum(spsolve(stiffness + sp.diags_array(k), source) ** 2)

    return energy, np.linspace(1, 2, source.size)


def gradient_row(n, dimensions):
    base, runs = peak_megabytes(), 3 if n < 500_000 else 1
    energy, k = absorption(n, dimensions)
    plain, _ = timed(lambda: energy(k), runs)
    plain_memory = peak_megabytes() - base
    gradient = lifter.gradient(energy)
    first, _ = timed(lambda: gradient(k), 1)
    repeated, slopes = timed(lambda: gradient(k), runs)
    memory = peak_megabytes() - base
    # The matrix is symmetric, so the adjoint solves with it too.
    matrix = laplacian(n, dimensions) + sp.diags_array(k)
    u = spsolve(matrix, np.ones(k.size))
    np.testing.assert_allclose(slopes, -2 * u * spsolve(matrix, u), rtol=1e-9)
    return (
        f"| {dimensions}-D | {k.size:,} | {plain:.3g} s | {first:.3g} s | {repeated:.3g} s "
        f"| {repeated / plain:.1f} | {plain_memory:.0f} MB | {memory:.0f} MB |"
    )


def coupled_row(n, dimensions):
    """A charge that diffuses in its own potential, with that potential inside and as an unknown."""
    stiffness = laplacian(n, dimensions)
    size = stiffness.shape[0]
    cell = (size ** (1 / dimensions) + 1) ** -2

    def balance(c, potential):
        return stiffness @ c + cell * (c * np.exp(potential) - 50)

    def inside(c):
        return balance(c, spsolve(stiffness, cell * c))

    def by_hand(z):
        c, potential = z
        return balance(c, potential), stiffness @ potential - cell * c

    ours, found = timed(lambda: lifter.solve(inside, np.zeros(size)), 2)
    theirs, known = timed(lambda: lifter.solve(by_hand, np.zeros((2, size))), 2)
    assert found.success, found.message
    assert known.success, known.message
    np.testing.assert_allclose(found.x, known.x[0], rtol=1e-5)
    return (
        f"| {dimensions}-D | {size:,} | {ours:.3g} s, {found.nit} steps "
        f"| {theirs:.3g} s, {known.nit} steps | {ours / theirs:.1f} |"
    )


def main(sizes):
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        print("| Grid | n | Plain call | First gradient | Repeated | Calls | Plain peak | Peak |")
        print("|---" * 8 + "|")
        for dimensions in (1, 2):
            for n in sizes or SIZES:
                print(pool.submit(gradient_row, n, dimensions).result(), flush=True)
        print("\n| Grid | n | `solve`, with an inner Poisson solve | Lifted by hand | Ratio |")
        print("|---" * 5 + "|")
        for dimensions in (1, 2):
            for n in sizes or [COUPLED_SIZE]:
                print(pool.submit(coupled_row, n, dimensions).result(), flush=True)


if __name__ == "__main__":
    main([int(float(size)) for size in sys.argv[1:]])
