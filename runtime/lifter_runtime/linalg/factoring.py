"""The protocol behind which every way of solving with a sparse matrix sits."""

from typing import Protocol

import numpy as np


class SingularMatrix(np.linalg.LinAlgError):
    """The matrix is singular to working precision."""

    def __init__(self, message: str = "the matrix is singular") -> None:
        super().__init__(message)


class SingularBlock(SingularMatrix):
    """An inner solve's equations are singular. `unknown` is one of its unknowns, by place in D."""

    def __init__(self, unknown: int) -> None:
        super().__init__("the equations of an inner solve are singular at its answer")
        self.unknown = unknown

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return type(self), (self.unknown,)


class NotConverged(np.linalg.LinAlgError):
    """An iterative method gave up, which says nothing about the matrix."""


class Factorization(Protocol):
    """One matrix, ready to be solved with any number of times."""

    def solve(self, b: np.ndarray, *, refine: bool = True) -> np.ndarray:
        """The solution, shaped like b, or a `numpy.linalg.LinAlgError` that gives the cause.

        Without `refine` it need not be checked, for a caller that will find out anyway.
        """


class TwoWayFactorization(Protocol):
    """A `Factorization` that solves with the transpose too."""

    def solve(self, b: np.ndarray, transposed: bool = False, refine: bool = True) -> np.ndarray: ...


class Factorizer(Protocol):
    """What all square matrices with one CSR pattern share, such as an ordering."""

    def factor(self, data: np.ndarray) -> Factorization:
        """Factor the matrix with these values, or raise `numpy.linalg.LinAlgError`."""
