"""The product of two sparse matrices of small dense blocks, planned once and run by BLAS."""

import numpy as np
from scipy.sparse import csr_array

_LONGEST_RUN = 32  # terms in one call of BLAS: enough to hide its cost, and little to pad
_SLAB = 1 << 15  # numbers gathered at once, which stay in the processor's cache


class BlockProducts:
    """Block k of the result is the sum of Aᵀ B over the terms whose target is k.

    `left` and `right` say which blocks are each term's A and B. The terms of a target are stacked
    in runs of one length, so that each run is one product of taller matrices.
    """

    def __init__(self, left: np.ndarray, right: np.ndarray, targets: np.ndarray, size: int) -> None:
        counts = np.bincount(targets, minlength=size)
        mean = targets.size / max(np.count_nonzero(counts), 1)
        length = round(np.clip(mean / 2, min(max(mean, 1), 4), _LONGEST_RUN))
        runs = -(-counts // length)
        ends, order = np.cumsum(runs), np.argsort(targets, kind="stable")
        places = np.arange(order.size) + np.repeat((ends - runs) * length - starts(counts), counts)
        self._terms = np.full((2, ends[-1], length), -1)
        self._terms.reshape(2, -1)[:, places] = left[order], right[order]
        self._add = None if (runs == 1).all() else adder(np.repeat(np.arange(size), runs), size)

    def __call__(self, lefts: np.ndarray, rights: np.ndarray) -> np.ndarray:
        """Each argument is a stack of blocks that ends with one of zeros, for padding."""
        _, runs, length = self._terms.shape
        (_, depth, height), width = lefts.shape, rights.shape[2]
        products = np.empty((runs, height, width))
        count = max(1, _SLAB // (length * depth * max(height, width)))
        for first in range(0, runs, count):
            left, right = self._terms[:, first : first + count]
            A = lefts.take(left, axis=0).reshape(len(left), -1, height)
            B = rights.take(right, axis=0).reshape(len(left), -1, width)
            np.matmul(A.mT, B, out=products[first : first + count])
        if self._add is None:
            return products
        return (self._add @ products.reshape(runs, height * width)).reshape(-1, height, width)


def adder(targets: np.ndarray, size: int) -> csr_array:
    """The matrix that adds row k of an array into row `targets[k]`."""
    entries = np.ones(targets.size), (targets, np.arange(targets.size))
    return csr_array(entries, shape=(size, targets.size))


def starts(counts: np.ndarray) -> np.ndarray:
    """Where each of some consecutive stretches begins, given their lengths."""
    return np.cumsum(counts) - counts


def pairs_within(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All positions a ≥ b that lie in the same one of some consecutive stretches."""
    first, each = np.repeat(starts(counts), counts), np.arange(counts.sum())
    partners = each - first + 1
    a = np.repeat(each, partners)
    return a, np.arange(a.size) + np.repeat(first - starts(partners), partners)
