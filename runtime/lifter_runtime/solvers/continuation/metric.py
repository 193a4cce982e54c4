"""Lengths along a branch, measured so that neither units nor the number of unknowns matter.

Each unknown, and the parameter, is measured by the range that it has covered so far, as on the axes
of a diagram. The unknowns together count as much as the parameter, by their root mean square.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.operators import OperatorModel
from lifter_runtime.solvers.points import EPSILON, LocalModel, largest, reciprocal
from lifter_runtime.tracing.nesting import Nesting

_OF_SIZE = 1e-3  # the least unit, so that rounding doesn't pass for a move
_OF_LARGEST = 1e-10  # likewise for an unknown that is zero but for the others' rounding
_OF_GUESS = 1e-8  # likewise the least size, as Newton's method leaves a trace of x0 in a zero
_SIGNAL, _QUIET = 10, 1e-11  # a size over its noise, and the noise over the size then assumed
_FEW = 32  # unknowns, each of which keeps its own unit
_STRONG = 1 / 30  # an entry over its row's diagonal, in a stencil of 27 points


class Metric:
    def __init__(self, y: Array, guess: Array, local: LocalModel, span: float) -> None:
        self._fields, self._span = _fields(local), span
        self._lowest, self._highest = y.copy(), y.copy()
        sizes = reciprocal(local.weights(np.abs(local.point.z))[1][: local.columns])
        self._sizes = np.append(np.fmax(sizes, _OF_GUESS * np.abs(guess)), 0.0)
        self._expected = np.zeros(y.size)
        self.include(y)

    def expect(self, ranges: Array) -> None:
        """The ranges to assume until larger ones have been covered."""
        self._expected = np.abs(ranges)
        self._update()

    def include(self, y: Array) -> None:
        np.minimum(self._lowest, y, out=self._lowest)
        np.maximum(self._highest, y, out=self._highest)
        np.maximum(self._sizes, np.abs(y), out=self._sizes)
        self._update()

    def ignore(self, noise: Array) -> None:
        """An unknown that has been no more than this noise is zero, so its moves mustn't count."""
        noise = self._shared(np.abs(noise[:-1]))
        is_noise = (self._shared(self._sizes[:-1]) <= _SIGNAL * noise) & np.isfinite(noise)
        self._sizes[:-1] = np.maximum(self._sizes[:-1], np.where(is_noise, noise / _QUIET, 0.0))
        self._update()

    def _update(self) -> None:
        units = np.maximum(self._highest - self._lowest, _OF_SIZE * self._sizes)
        np.maximum(units, self._expected, out=units)
        x = self._shared(units[:-1])
        self._least = _OF_LARGEST * largest(x)
        np.maximum(x, self._least, out=units[:-1])
        units[-1] = min(units[-1], self._span)
        self.units, self.weights = units, reciprocal(units)
        self._in_the_mean = self.weights / math.sqrt(x.size)
        self._in_the_mean[-1] = self.weights[-1]

    def _shared(self, sizes: Array) -> Array:
        """For each unknown, the largest size in its field."""
        if self._fields is None:
            return sizes
        order, starts, labels = self._fields
        return np.maximum.reduceat(sizes[order], starts)[labels]

    def balanced(self, response: Callable[[Array], Array]) -> Array:
        """The units, also for unknowns that have stayed at zero, and so have shown none.

        Those are put in proportion by `response`: a move in y, given a mask of them.
        """
        is_still = np.append(self.units[:-1] <= self._least, False)
        if not is_still.any():
            return self.units
        sizes = self._shared(np.abs(response(is_still)[:-1]))[is_still[:-1]]
        scales = self.units.copy()
        shares = np.where(sizes > 0, np.maximum(sizes / sizes.max(), EPSILON), 1.0)
        scales[is_still] = shares * (self._least or 1.0)
        return scales

    def length(self, v: Array) -> float:
        scaled = v * self._in_the_mean
        return math.sqrt(scaled.dot(scaled))

    def size(self, v: Array) -> float:
        """That of the largest entry."""
        return largest(v * self.weights)

    def normal(self, v: Array) -> Array:
        """Its dot product with a vector is how far that goes along v, as a multiple of v."""
        scaled = v * self._in_the_mean
        return scaled * self._in_the_mean / scaled.dot(scaled)

    def angle(self, v: Array, w: Array) -> float:
        gap = self.length(v / self.length(v) - w / self.length(w))
        return 2 * math.asin(min(gap / 2, 1.0))


def _fields(local: LocalModel) -> tuple[Array, Array, Array] | None:
    """Groups that share a unit: their order in x, where each starts in it, and each one's label.

    The tail of a front grows by many powers of ten, and would take all the steps if it had units of
    its own. Neighbours on a grid read each other about as strongly as they read themselves.
    """
    count, form = local.columns, local.point.system.input_form
    if count <= _FEW:
        return None
    if isinstance(local, OperatorModel):
        sizes = np.diff(form.starts) if isinstance(form, Nesting) else [count]
        labels = np.repeat(np.arange(len(sizes)), sizes)
    else:
        entries = local.sizes[:count, :count].tocoo()
        shares = entries.data / entries.diagonal()[entries.row]
        kept = (shares >= _STRONG) & (shares <= 1 / _STRONG)
        links = csr_array((shares[kept], (entries.row[kept], entries.col[kept])), entries.shape)
        labels = connected_components(links, connection="strong")[1]
    order = np.argsort(labels, kind="stable")
    return order, labels[order].searchsorted(np.arange(labels.max() + 1)), labels
