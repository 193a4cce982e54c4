"""Nonlocal heating and Bratu as a user would write them, and heating's Newton steps by hand."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

# Newton's method squares the error, so after a step this small none is left.
SMALL_STEP = 1e-5


def heating(x: np.ndarray, lam: float = 2.0) -> np.ndarray:
    h = 1 / (len(x) + 1)
    s = np.sum(np.exp(-x))
    u = np.pad(x, 1)
    return (u[:-2] - 2 * x + u[2:]) / h**2 + lam * np.exp(-x) / (h * s) ** 2


def bratu(x: np.ndarray, lam: float = 2.0) -> np.ndarray:
    h = 1 / (len(x) + 1)
    u = np.pad(x, 1)
    return (u[:-2] - 2 * x + u[2:]) / h**2 + lam * np.exp(x)


def heating_loop(x: np.ndarray, lam: float = 2.0) -> np.ndarray:
    n = len(x)
    h = 1 / (n + 1)
    s = 0.0
    for i in range(n):
        s += math.exp(-x[i])
    rows = np.zeros(n)
    for i in range(n):
        left = x[i - 1] if i > 0 else 0.0
        right = x[i + 1] if i < n - 1 else 0.0
        rows[i] = (left - 2 * x[i] + right) / h**2 + lam * math.exp(-x[i]) / (h * s) ** 2
    return rows


def bratu_loop(x: np.ndarray, lam: float = 2.0) -> np.ndarray:
    n = len(x)
    h = 1 / (n + 1)
    rows = np.zeros(n)
    for i in range(n):
        left = x[i - 1] if i > 0 else 0.0
        right = x[i + 1] if i < n - 1 else 0.0
        rows[i] = (left - 2 * x[i] + right) / h**2 + lam * math.exp(x[i])
    return rows


def bratu_comprehension(x: np.ndarray, lam: float = 2.0) -> list[float]:
    n = len(x)
    h = 1 / (n + 1)
    return [
        ((x[i - 1] if i else 0.0) - 2 * x[i] + (x[i + 1] if i + 1 < n else 0.0)) / h**2
        + lam * math.exp(x[i])
        for i in range(n)
    ]


Step = Callable[[np.ndarray, np.ndarray], np.ndarray]


def newton(f: Callable[[np.ndarray], np.ndarray], x: np.ndarray, step: Step) -> np.ndarray:
    for _ in range(30):
        change = step(x, f(x))
        x = x - change
        if abs(change).max() < SMALL_STEP:
            return x
    raise ArithmeticError("the hand-written Newton iteration didn't converge")


def _heating_parts(x: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The lifted Jacobian at λ = 2: its off-diagonal, diagonal, last column and last row."""
    stiffness, e = (len(x) + 1.0) ** 2, np.exp(-x)
    source = 2 * stiffness / e.sum() ** 2 * e
    return stiffness, -2 * stiffness - source, -2 / e.sum() * source, e


def lifted_step(n: int, shift: float = 0.0) -> Step:
    """The step for heating(x) - shift * x by SciPy's default `splu`, on a pattern made once."""
    i = np.arange(n)
    rows = np.append(np.column_stack([i - 1, i, i + 1, np.full(n, n)]), np.arange(n + 1))
    kept = np.ones(rows.size, bool)
    kept[[0, 4 * n - 2]] = False
    starts = np.concatenate([[0], 4 * i[1:] - 1, [4 * n - 2, 5 * n - 1]])
    matrix = csc_array((np.ones(5 * n - 1), rows[kept], starts))
    values = np.ones(rows.size)
    columns = values[: 4 * n].reshape(n, 4)

    def step(x: np.ndarray, residual: np.ndarray) -> np.ndarray:
        beside, diagonal, values[4 * n : -1], columns[:, 3] = _heating_parts(x)
        columns[:, 0], columns[:, 1], columns[:, 2] = beside, diagonal - shift, beside
        matrix.data[:] = values[kept]
        return splu(matrix).solve(np.append(residual, 0.0))[:n]

    return step


def dense_step(x: np.ndarray, residual: np.ndarray) -> np.ndarray:
    beside, diagonal, column, row = _heating_parts(x)
    matrix, i = np.outer(-row, column).T, np.arange(len(x))  # in LAPACK's order
    matrix[i, i] += diagonal
    matrix[i[1:], i[:-1]] += beside
    matrix[i[:-1], i[1:]] += beside
    return lu_solve(lu_factor(matrix, overwrite_a=True, check_finite=False), residual)
