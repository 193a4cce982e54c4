"""Elimination and cofactors on stacks of matrices that depend on x, a whole stack at a time."""

from functools import cache
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.operands import concatenated, nonzeros, spread
from lifter_runtime.tracing.values.array import TracedArray, asarray, decided
from lifter_runtime.tracing.values.dispatch import adopt
from lifter_runtime.tracing.values.primitives import move, stepwise

# Up to this order, cofactors are the quickest way.
MAX_COFACTOR_ORDER = 3
# The most entries that elimination may update in one matrix: a full one of order 120.
MAX_UPDATES = 120**3 // 3


class Cofactors:
    """The minors of small matrices. They never divide, so they are exact at singular ones."""

    def __init__(self, a: TracedArray) -> None:
        self.order = n = a.shape[-1]
        present = _present(a)
        entries = [
            [
                (a[i, j] if a.ndim == 2 else a[..., i, j]) if present[i, j] else None
                for j in range(n)
            ]
            for i in range(n)
        ]
        self._zero = adopt(np.zeros(a.shape[:-2], a.dtype))[()]
        self._entries: list[list[Any]] = entries
        self._minors: dict[Any, Any] = {}

    def _minor(self, rows: tuple[int, ...], columns: tuple[int, ...]) -> Any:
        """None if it is zero at every x."""
        if len(rows) < 2:
            return self._entries[rows[0]][columns[0]] if rows else self._zero + 1
        if (rows, columns) not in self._minors:
            result = None
            for k, column in enumerate(columns):
                entry = self._entries[rows[0]][column]
                rest = None if entry is None else self._minor(rows[1:], _without(columns, k))
                if rest is not None:
                    term = entry * rest
                    if result is None:
                        result = -term if k % 2 else term
                    else:
                        result = result - term if k % 2 else result + term
            self._minors[rows, columns] = result
        return self._minors[rows, columns]

    def determinant(self) -> Any:
        every = tuple(range(self.order))
        result = self._minor(every, every)
        return self._zero if result is None else result.copy()

    def inverse(self) -> TracedArray:
        every, scale = tuple(range(self.order)), 1 / self.determinant()
        scales = scale, -scale
        entries = []
        for i in every:
            for j in every:
                minor = self._minor(_without(every, j), _without(every, i))
                entries.append(self._zero if minor is None else minor * scales[(i + j) % 2])
        shape = (*self._zero.shape, self.order, self.order)
        flat = move(lambda *e: np.stack(e, -1), *entries) if len(shape) > 2 else asarray(entries)
        return flat.reshape(shape)


def suits_cofactors(a: TracedArray) -> bool:
    """Whether to invert by cofactors. Either way is valid at any x, so this needs no guard."""
    if a.shape[-1] != MAX_COFACTOR_ORDER:
        return a.shape[-1] < MAX_COFACTOR_ORDER
    # With nearly parallel rows, their sum cancels far more digits than elimination loses.
    rows = a.__values__ / abs(a.__values__).max(-1, keepdims=True)
    return bool((abs(np.linalg.det(rows)) > 1e-5).all())


@cache
def _without(items: tuple[int, ...], k: int) -> tuple[int, ...]:
    return items[:k] + items[k + 1 :]


def _present(a: TracedArray) -> Array:
    """Where any matrix of the stack has more than a constant zero."""
    return np.asarray(nonzeros(a).any(axis=tuple(range(a.ndim - 2))))


def count_updates(a: TracedArray) -> int:
    """About how many entries its elimination would record, judging by its band."""
    rows, columns = np.nonzero(_present(a))
    n, below, above = a.shape[-1], (rows - columns).max(initial=0), (columns - rows).max(initial=0)
    return int(min(n**3 // 3, n * below * (below + above)))


def _pivot_order(re: Array, im: Array | None = None, complete: bool = False) -> Array:
    """For each matrix, its rows and then its columns, in the order that elimination takes them."""
    n = re.shape[-1]
    a = (re if im is None else re + 1j * im).reshape(-1, n, n).copy()
    order, each = np.tile(np.arange(n), (len(a), 2, 1)), np.arange(len(a))
    for k in range(n - 1):
        sizes = abs(a[:, k:, k : n if complete else k + 1])
        places = np.divmod(sizes.reshape(len(a), -1).argmax(1), sizes.shape[2])
        for side, (lines, place) in enumerate(zip((a, a.mT), places, strict=True)):
            for swapped in (lines, order[:, side]):
                swapped[each, k], swapped[each, k + place] = (
                    swapped[each, k + place],
                    swapped[each, k],
                )
        pivots = a[:, k, k, None]
        factors = a[:, k + 1 :, k] / np.where(pivots == 0, 1, pivots)
        rows = slice(k + 1, k + 2 + np.flatnonzero(factors.any(0)).max(initial=-1))
        a[:, rows, k + 1 :] -= factors[:, : rows.stop - k - 1, None] * a[:, None, k, k + 1 :]
    return order.reshape(*re.shape[:-2], 2, n)


def pivot_order(a: TracedArray, complete: bool) -> TracedArray:
    parts = (a.real, a.imag) if a.dtype.kind == "c" else (a,)
    return stepwise(_pivot_order, *parts, complete=complete)


def with_rows(a: TracedArray, order: TracedArray) -> TracedArray:
    """A copy with its rows reordered: under a guard for one matrix, and with none for a stack."""
    if order.size == order.shape[-1]:
        return a.take(decided(order).ravel(), -2)
    return (1.0 * (order[..., None] == np.arange(a.shape[-2]))) @ a


def parity(order: Array) -> Array:
    """The sign of the row and the column permutations together."""
    inversions = np.triu(order[..., :, None] > order[..., None, :])
    return 1.0 - 2 * (inversions.sum((-3, -2, -1)) % 2)


def _compact(positions: Array) -> Any:
    is_run = positions[-1] - positions[0] == positions.size - 1
    return slice(int(positions[0]), int(positions[-1]) + 1) if is_run else positions


def _subtract_outer(target: TracedArray, column: Any, row: Any, divisor: Any = None) -> None:
    """`target -= column / divisor * row`, but for the terms with a constant zero."""
    rows, columns = np.flatnonzero(_present(column)), np.flatnonzero(_present(row))
    if rows.size and columns.size:
        i, j = _compact(rows), _compact(columns)
        factors = column[..., i, :] if divisor is None else column[..., i, :] / divisor
        key = (..., i, j) if slice in (type(i), type(j)) else (..., i[:, None], j)
        target[key] = target[key] - factors * row[..., j]


def eliminate(a: TracedArray, steps: int, may_be_singular: bool = False) -> None:
    """Eliminate below the first pivots, in place. What is left under them is of no use."""
    for k in range(steps):
        here, rest = slice(k, k + 1), slice(k + 1, None)
        pivot = a[..., here, here]
        divisor = pivot + (pivot == 0) if may_be_singular else pivot
        _subtract_outer(a[..., rest, rest], a[..., rest, here], a[..., here, rest], divisor)


def solve(a: TracedArray, b: TracedArray) -> TracedArray:
    """The solutions for matrices `b`, by elimination with partial pivoting."""
    n, batch = a.shape[-1], np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    both = concatenated([spread(part, batch + part.shape[-2:]) for part in (a, b)], -1)
    both = with_rows(both, pivot_order(a, complete=False)[..., 0, :])
    eliminate(both, n - 1)
    solution = both[..., n:].copy()
    for k in reversed(range(n)):
        row = solution[..., k : k + 1, :]
        row /= both[..., k : k + 1, k : k + 1]
        _subtract_outer(solution[..., :k, :], both[..., :k, k : k + 1], row)
    return solution


def cholesky(a: TracedArray) -> Any:
    """The lower factor, from the lower triangle."""
    lower = move(np.tril, a)
    for k in range(a.shape[-1]):
        here, rest = slice(k, k + 1), slice(k + 1, None)
        pivot = lower[..., here, here] = np.sqrt(lower[..., here, here].real)
        column = lower[..., rest, here]
        rows = np.flatnonzero(_present(column))
        column[..., rows, :] /= pivot
        _subtract_outer(lower[..., rest, rest], column, column.conj().mT)
    return move(np.tril, lower)
