"""Values with their derivatives: truncated Taylor arithmetic, of the first or second order.

A *jet* is a matrix with a column for each value. Row 0 has the values, the next rows their slopes
in each variable, and the rest their second derivatives, one row for each pair of variables.
"""

import numpy as np

from lifter_runtime.graph.index import Array


class Jets:
    def __init__(self, num_variables: int, order: int) -> None:
        self.num_variables, self.order = num_variables, order
        # The rows of each pair's two slopes. One more variable only adds pairs at the end.
        self.pairs = 1 + np.array(np.tril_indices(num_variables if order == 2 else 0))
        self.second = 1 + num_variables  # the first row of second derivatives
        self.height = self.second + self.pairs.shape[1]

    def constant(self, values: Array | float) -> Array:
        jet = np.zeros((self.height, np.size(values)))
        jet[0] = values
        return jet

    def variables(self, values: Array) -> Array:
        jet = self.constant(values)
        np.fill_diagonal(jet[1 : self.second], 1.0)
        return jet

    def times(self, change: Array, factor: Array) -> Array:
        """The product with a change whose value is zero. Zero wins over an infinite factor."""
        product = _scaled(change, factor[:1])
        if self.order == 2:
            a, b = self.pairs
            product[self.second :] += _scaled(change[a], factor[b]) + _scaled(change[b], factor[a])
        return product

    def widened(self, jet: Array, narrow: Jets) -> Array:
        """A jet in fewer variables, as one in these."""
        wide = np.zeros((self.height, jet.shape[1]))
        wide[: narrow.second] = jet[: narrow.second]
        wide[self.second :][: narrow.pairs.shape[1]] = jet[narrow.second :]
        return wide

    def derivatives(self, jet: Array) -> Array:
        """Those of the highest order, with the values along the first axis."""
        if self.order == 1:
            return jet[1:].T
        a, b = self.pairs - 1
        full = np.empty((jet.shape[1], self.num_variables, self.num_variables))
        full[:, a, b] = full[:, b, a] = jet[self.second :].T
        return full

    def units(self, values: Array) -> Array:
        """For each row, what a tolerance on the values is divided by, at these variables."""
        units = np.concatenate([[1.0], np.clip(np.nan_to_num(np.abs(values)), 1.0, 1e100)])
        return np.concatenate([units, units[self.pairs].prod(axis=0)])


def change_in(jet: Array) -> Array:
    """The jet less its value."""
    change = jet.copy()
    change[0] = 0.0
    return change


def _scaled(a: Array, b: Array) -> Array:
    return np.where(a == 0, 0.0, a * b)
