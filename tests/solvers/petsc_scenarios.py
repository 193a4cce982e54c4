"""What each rank does for test_petsc.py. `python petsc_scenarios.py FOLDER` runs every scenario."""

import io
import pickle
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

import lifter


def laplacian(x, mode="constant"):
    u, inner = np.pad(x, 1, mode), (slice(1, -1),) * x.ndim
    shifted = sum(np.roll(u, by, axis)[inner] for axis in range(x.ndim) for by in (1, -1))
    return (shifted - 2 * x.ndim * x) * (len(x) + 1) ** 2


def ramp(x):
    return np.linspace(0, 1, x.size).reshape(x.shape)


@lifter.lift("s")
def heating(x, lam=10.0, scale=1.0):
    s = np.sum(np.exp(-x))
    return scale * (laplacian(x) + lam * np.exp(-x) / (s / x.size) ** 2)


def nested_sums(x):
    mean = np.mean(x)
    return laplacian(x) + 10 * np.exp(-x) / (1 + mean + 50 * np.mean((x - mean) ** 2))


def line_sums(x):
    return laplacian(x) + 10 * np.exp(-x.mean(axis=0)) - x.mean(axis=1, keepdims=True)


@lifter.lift("shade")
def shaded(x):
    shade = np.cumsum(1 + x**2) / x.size
    return laplacian(x) + 10 * np.exp(-shade)


def multiplier_first(z):
    """Its long column is the first, and its long row the last."""
    x = z[1:].reshape(20, 20)
    return np.append(laplacian(x) + z[0] * np.exp(-x), np.sum(x) - 80)


def insulated(x):
    return laplacian(x, "edge") + ramp(x) - np.mean(np.exp(x))


def indefinite(x):
    return laplacian(x) + 3000 * x + np.mean(np.tanh(x)) + ramp(x)


def reversed_rows(x):
    return heating(x).ravel()[::-1]


def growing_pattern(x):
    return heating(x) + (30 * (x.T - x) * ramp(x) if x.max() > 0.1 else 0)


def turning_wind(x):
    """The Jacobian changes greatly, but not on its diagonal."""
    u = np.pad(x, 1)
    return laplacian(x) + 10 + 3000 * np.mean(x) * (u[2:, 1:-1] - u[:-2, 1:-1])


def singular_start(x):
    return np.array([x[0] * x[1] - 2, x[0] + x[1] ** 2 - 5])


CUBE, SQUARE = np.zeros((10, 10, 10)), np.zeros((30, 30))
# The function, the start, options of solve, and the preconditioner of the last linear solve.
PROBLEMS = {
    "cube": (heating, CUBE, {}, "fieldsplit"),
    "lifted method": (heating, CUBE, {"method": "lifted"}, "fieldsplit"),
    "tiny rows": (heating, CUBE, {"kwargs": {"scale": 1e-60}}, "fieldsplit"),
    "line": (heating, np.zeros(20_000), {"args": (2.0,)}, "fieldsplit"),
    "nested sums": (nested_sums, CUBE, {}, "fieldsplit"),
    "line sums": (line_sums, SQUARE, {}, "fieldsplit"),
    "multiplier first": (multiplier_first, np.append(1.0, np.zeros(400)), {}, "fieldsplit"),
    "growing pattern": (growing_pattern, SQUARE, {}, "fieldsplit"),
    "nothing lifted": (lambda x: laplacian(x) + np.exp(x), CUBE, {}, "multigrid"),
    "recurrence": (shaded, np.zeros(500), {}, "multigrid"),
    "indefinite": (indefinite, np.zeros((60, 60)), {}, "lu"),
    "no diagonal": (reversed_rows, SQUARE, {}, "lu"),
    "singular local block": (insulated, SQUARE, {}, None),
    "uneven rows": (heating, SQUARE, {"kwargs": {"scale": 1e-12 ** ramp(SQUARE)}}, None),
    "turning wind": (turning_wind, SQUARE, {}, None),
    "singular start": (singular_start, np.zeros(2), {}, None),
    "one unknown": (lambda x: x**2 - 2, 1.0, {}, None),
    "dense": (lambda x: np.tanh(np.add.outer(x, x)).mean(0) + x - ramp(x), np.zeros(40), {}, None),
}
CHOSEN = {
    "direct": "-ksp_type preonly -pc_type lu -pc_factor_mat_solver_type mumps",
    "no split": "-pc_type bjacobi",
    "inner": "-fieldsplit_x_pc_type jacobi",
    "loose": "-ksp_rtol 1e-2",
    "few iterations": "-ksp_max_it 1",
    "diverges": "-pc_type none -ksp_max_it 2",
    "claims to converge": "-ksp_type preonly -pc_type jacobi",
    "misspelt": "-pc_type nonsense",
}


def solve(f=heating, x0=CUBE, **options):
    return lifter.solve(f, x0, linear_solver="petsc", **options)


def with_options(text):
    from petsc4py import PETSc

    options = PETSc.Options()
    options.insertString(text)
    try:
        return solve()
    finally:
        for word in text.split()[::2]:
            options.delValue(word)


def raises(error, when=True):
    if when:
        raise error


def scenarios(is_last):
    class Unpicklable(Exception):
        pass

    def fails_later(x):
        raises(KeyError("too hot"), is_last and x.max() > 0.1)
        return heating(x) if x.max() > 0.1 else heating(x, 9.0)

    def interrupted(error):
        return solve(callback=(lambda x: raises(error)) if is_last else None)

    for name, (f, x0, options, _) in PROBLEMS.items():
        yield name, lambda f=f, x0=x0, options=options: solve(f, x0, **options)
    for name, text in CHOSEN.items():
        yield name, lambda text=text: with_options(text)
    yield "finer cube", lambda: solve(x0=np.zeros((25, 25, 25)))
    yield "no root", lambda: solve(lambda x: x**2 + 1 + np.mean(x) ** 2, np.ones(200))
    yield "verbose", lambda: solve(verbose=True)
    yield "stopped", lambda: interrupted(StopIteration)
    yield "in tracing", lambda: solve(lambda x: raises(OSError("no data"), is_last) or heating(x))
    yield "on a branch", lambda: solve(fails_later)
    yield "in the callback", lambda: interrupted(np.linalg.LinAlgError("bad plot"))
    yield "unpicklable", lambda: interrupted(Unpicklable("one of a kind"))
    yield "other start", lambda: solve(x0=CUBE + 0.1 * is_last)
    yield "other argument", lambda: solve(args=(10.0 + 5 * is_last,))
    yield "after errors", solve


def main(folder):
    from petsc4py import PETSc

    rank, size = PETSc.COMM_WORLD.rank, PETSc.COMM_WORLD.size
    outcomes, printed, before = {}, io.StringIO(), PETSc.Options().getAll()
    warnings.simplefilter("error", RuntimeWarning)
    for name, run in scenarios(rank == size - 1):
        print(name, file=sys.stderr, flush=True)
        try:
            with redirect_stdout(printed):
                outcomes[name] = run()
        except Exception as error:
            outcomes[name] = f"{type(error).__name__}: {error}"
    outcomes["printed"] = printed.getvalue()
    outcomes["options left"] = PETSc.Options().getAll().keys() - before.keys()
    Path(folder, f"{rank}.pickle").write_bytes(pickle.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1])
