"""A preconditioner for a matrix that is nearly diagonal in the basis of one of its transforms.

With constant coefficients it is exactly so, and its response to one impulse gives its eigenvalues.
That is the circulant preconditioner of Strang (1986), found here by a product.
"""

from functools import partial
from math import isqrt, prod
from typing import Any

import numpy as np
from scipy import fft

from lifter_runtime.linalg.iterative.krylov import Map

type Basis = tuple[str, tuple[int, ...], tuple[int, ...]]  # a transform's name, shape and axes

_MOST_FIELDS = 4


def layouts(size: int, basis: Basis) -> list[FieldSpectra]:
    """Each way in which fields of the transform's shape may lie in a vector of this size."""
    fields, rest = divmod(size, prod(basis[1]))
    ways = (False, True)[: 1 + (fields > 1)] if not rest and fields <= _MOST_FIELDS else ()
    return [FieldSpectra(basis, fields, is_interleaved) for is_interleaved in ways]


def circulant_inverse(product: Map, size: int) -> Map:
    """For a convolution that doesn't wrap round, from a column that is far from the ends."""
    # On a square grid with an even side, the middle of the vector is on an edge.
    impulse, place = np.zeros(size), size // 2 + (0 if size % 2 else isqrt(size) // 2)
    impulse[place % size] = 1.0
    gains = fft.rfft(np.roll(product(impulse), -place))
    return lambda r: fft.irfft(fft.rfft(r) / gains, size)


class FieldSpectra:
    def __init__(self, basis: Basis, fields: int, is_interleaved: bool) -> None:
        name, self._shape, axes = basis
        self._fields, self._is_interleaved = fields, is_interleaved
        self._is_fourier, options = name.endswith("fft"), dict[str, Any](axes=[a + 1 for a in axes])
        if self._is_fourier:
            self._there, self._back = (
                fft.rfftn,
                partial(fft.irfftn, s=[self._shape[a] for a in axes]),
            )
        else:
            self._there, self._back = getattr(fft, f"{name[:3]}n"), getattr(fft, f"i{name[:3]}n")
            options["type"] = int(name[3])
        self._options = options

    def _spectra(self, vector: np.ndarray) -> np.ndarray:
        fields = vector.reshape(-1, self._fields).T if self._is_interleaved else vector
        return self._there(fields.reshape(self._fields, *self._shape), **self._options)

    def _vector(self, spectra: np.ndarray) -> np.ndarray:
        fields = self._back(spectra, **self._options).reshape(self._fields, -1)
        return (fields.T if self._is_interleaved else fields).ravel()

    def inverse_of(self, product: Map) -> Map:
        count = self._fields
        spectra = self._spectra(np.zeros(count * prod(self._shape)))
        lowest = (
            slice(None),
            *[
                slice(1) if a + 1 in self._options["axes"] else slice(None)
                for a in range(len(self._shape))
            ],
        )
        columns = []
        for field in range(count):
            impulse, level = np.zeros_like(spectra), np.zeros_like(spectra)
            impulse[field], level[lowest][field] = 1.0, 1.0
            response = self._spectra(product(self._vector(impulse)))
            # The impulse meets the local terms at one point. The lowest mode shows their mean.
            mean = self._spectra(product(self._vector(level)))[lowest]
            columns.append(response + (mean - response[lowest]))
        blocks = np.moveaxis(np.array(columns), (0, 1), (-1, -2))
        sizes = np.abs(blocks).max(axis=(-1, -2), keepdims=True)
        # A mode that the matrix annihilates, as the Laplacian does the mean, gets the least gain.
        is_null = sizes <= 1e-13 * sizes.max()
        blocks = blocks + np.eye(count) * np.where(
            is_null, sizes.min(initial=1e300, where=~is_null), 0
        )
        if count == 1:
            factors = 1 / blocks[..., 0, 0]
            return lambda r: self._vector(self._spectra(r) * factors)
        inverses = np.moveaxis(np.linalg.inv(blocks), (-2, -1), (0, 1))
        return lambda r: self._vector(np.einsum("ij...,j...->i...", inverses, self._spectra(r)))
