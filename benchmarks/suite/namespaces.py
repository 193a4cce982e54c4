"""The few array operations that the workloads use, in each tool's own best spelling."""

from typing import Any

import numpy as np
from scipy.sparse import csc_matrix


def summing_matrix(index: np.ndarray, size: int) -> csc_matrix:
    """Its product with a vector adds element k into place index[k]."""
    return csc_matrix((np.ones(index.size), index, np.arange(index.size + 1)), (size, index.size))


class Namespace:
    """NumPy's spelling, which is also what lifter gets."""

    def __init__(self, module: Any = np) -> None:
        self.module = module
        self.exp, self.sin = module.exp, module.sin

    def shared(self, value: Any) -> Any:
        """Marks a quantity to lift. `lifted_by_hand` replaces this method."""
        return value

    def constant(self, values: np.ndarray) -> Any:
        return values

    def divide(self, a: Any, b: Any) -> Any:
        return a / b

    def sqrt(self, a: Any) -> Any:
        return self.module.sqrt(a)

    def sum(self, a: Any) -> Any:
        return self.module.sum(a)

    def join(self, parts: list[Any]) -> Any:
        return self.module.hstack(parts)

    def square_grid(self, a: Any, side: int) -> Any:
        return a.reshape(side, side)

    def cube_part(self, a: Any, side: int, part: tuple[slice, ...]) -> Any:
        return a.reshape(side, side, side)[part]

    def flatten(self, a: Any) -> Any:
        return a.ravel()

    def roll(self, a: Any, shift: int, axis: int) -> Any:
        return self.module.roll(a, shift, axis)

    def gather(self, a: Any, index: np.ndarray) -> Any:
        return a[index]

    def scatter(self, a: Any, index: np.ndarray, size: int) -> Any:
        return np.bincount(index, a, size)


class ComplexNumpy(Namespace):
    def scatter(self, a: Any, index: np.ndarray, size: int) -> Any:
        return summing_matrix(index, size) @ a


class Jax(Namespace):
    def scatter(self, a: Any, index: np.ndarray, size: int) -> Any:
        return self.module.zeros(size).at[index].add(a)


class Matrices(Namespace):
    """For the tools whose only arrays are column-major matrices."""

    def beside(self, parts: list[Any]) -> Any:
        return self.module.hstack(parts)

    def square_grid(self, a: Any, side: int) -> Any:
        return self.module.reshape(a, side, side)

    def cube_part(self, a: Any, side: int, part: tuple[slice, ...]) -> Any:
        return self.gather(a, np.arange(side**3).reshape(side, side, side)[part].ravel())

    def flatten(self, a: Any) -> Any:
        rows, columns = a.shape
        return a if columns == 1 else self.module.reshape(a, rows * columns, 1)

    def roll(self, a: Any, shift: int, axis: int) -> Any:
        if axis:
            return self.beside([a[:, -shift:], a[:, :-shift]])
        return self.join([a[-shift:, :], a[:-shift, :]])


class Casadi(Matrices):
    def constant(self, values: np.ndarray) -> Any:
        return self.module.DM(values)

    def sum(self, a: Any) -> Any:
        return self.module.sum1(a)

    def join(self, parts: list[Any]) -> Any:
        return self.module.vcat(parts)

    def beside(self, parts: list[Any]) -> Any:
        return self.module.hcat(parts)

    def gather(self, a: Any, index: np.ndarray) -> Any:
        return a[index.tolist()]

    def scatter(self, a: Any, index: np.ndarray, size: int) -> Any:
        pattern = self.module.Sparsity(size, index.size, [*range(index.size + 1)], index.tolist())
        return self.module.DM(pattern, 1.0) @ a


class Sparsediffpy(Matrices):
    def constant(self, values: np.ndarray) -> Any:
        return values[:, np.newaxis]

    def divide(self, a: Any, b: Any) -> Any:
        return b**-1 if isinstance(a, float) and a == 1 else a * b**-1

    def sqrt(self, a: Any) -> Any:
        return a**0.5

    def join(self, parts: list[Any]) -> Any:
        return self.module.vstack(parts)

    def scatter(self, a: Any, index: np.ndarray, size: int) -> Any:
        return summing_matrix(index, size) @ a
