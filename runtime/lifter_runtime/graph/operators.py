"""Dense linear maps that are applied, and never formed: transforms and wide convolutions.

Values are flat and real, so a complex array has the two parts of each number side by side.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from lifter_runtime.graph.index import Array
from lifter_runtime.graph.kinds import Kind

Shape = tuple[int, ...]


class Operator(Kind):
    """Linear in each operand, so its tangent is itself, with a tangent in that operand's place."""

    def transposed(self, place: int) -> Operator:
        """What takes an adjoint in that place, and the other operands as they are."""
        raise NotImplementedError


@dataclass(frozen=True)
class Transform(Operator):
    """An unscaled transform over some axes of a real array of this shape, or of a complex one.

    `name` is "fft", "rfft", or a cosine or sine transform with its type, such as "dct2". The
    transpose of "fft" or "rfft" is in effect its unscaled inverse.
    """

    name: str
    shape: Shape
    axes: tuple[int, ...]
    is_complex: bool = False
    is_transposed: bool = False

    @property
    def result_shape(self) -> Shape:
        """Before it is transposed."""
        last, halves = self.axes[-1], self.name == "rfft"
        return tuple(n // 2 + 1 if halves and i == last else n for i, n in enumerate(self.shape))

    def transposed(self, place: int) -> Transform:
        return replace(self, is_transposed=not self.is_transposed)

    def evaluate(self, *operands: Array) -> Array:
        values = np.ascontiguousarray(operands[0])
        if not self.name.endswith("fft"):
            return self._real_to_real(values.reshape(self.shape)).ravel()
        result = self._backward(values) if self.is_transposed else self._forward(values)
        return np.ascontiguousarray(result).reshape(-1).view(float)

    def _forward(self, values: Array) -> Array:
        from scipy import fft

        array = (values.view(complex) if self.is_complex else values).reshape(self.shape)
        return (fft.rfftn if self.name == "rfft" else fft.fftn)(array, axes=self.axes)

    def _backward(self, values: Array) -> Array:
        from scipy import fft

        array, options = values.view(complex).reshape(self.result_shape), {"norm": "forward"}
        if self.name == "fft":
            whole = fft.ifftn(array, axes=self.axes, **options)
            return whole if self.is_complex else whole.real
        sizes = [self.shape[axis] for axis in self.axes]
        return fft.irfftn(
            array / mirrored_bins(self.shape, self.axes[-1]), sizes, self.axes, **options
        )

    def _real_to_real(self, array: Array) -> Array:
        from scipy import fft

        family, number = self.name[:3], int(self.name[3])
        if not self.is_transposed:
            return getattr(fft, family + "n")(array, number, axes=self.axes)
        # The sums count some end points once, and all other points twice.
        partner = {2: 3, 3: 2}.get(number, number)
        array = array / single_ends(family, partner, self.shape, self.axes)
        result = getattr(fft, family + "n")(array, partner, axes=self.axes)
        return result * single_ends(family, number, self.shape, self.axes)

    def __str__(self) -> str:
        return self.name + " transposed" * self.is_transposed


def _along(weights: Array, axis: int, ndim: int) -> Array:
    return weights.reshape([-1 if i == axis else 1 for i in range(ndim)])


def mirrored_bins(shape: Shape, axis: int) -> Array:
    """How many frequencies each bin of a real transform stands for: two, but for the ends."""
    counts = np.ones(shape[axis] // 2 + 1)
    counts[1 : (shape[axis] + 1) // 2] = 2.0
    return _along(counts, axis, len(shape))


def single_ends(family: str, number: int, shape: Shape, axes: tuple[int, ...]) -> Any:
    """The weight of each point in the sum of a cosine or sine transform: a half at some ends."""
    ends = {"dct1": [0, -1], "dct3": [0], "dst3": [-1]}.get(f"{family}{number}")
    product: Any = 1.0
    for axis in axes if ends else ():
        weights = np.ones(shape[axis])
        weights[ends] = 0.5
        product = product * _along(weights, axis, len(shape))
    return product


@dataclass(frozen=True)
class Correlation(Operator):
    """Direct sums over windows, which unlike a transform's keep the digits of small results.

    There are three arrays: the samples, the weights, and the sums of the windows that fit. `roles`
    says which the two operands are, and the result is the third, or its adjoint.
    """

    samples: Shape
    weights: Shape
    roles: tuple[str, str] = ("samples", "weights")

    def transposed(self, place: int) -> Correlation:
        (result,) = {"samples", "weights", "sums"}.difference(self.roles)
        return replace(self, roles=(self.roles[0], result) if place else (result, self.roles[1]))

    def evaluate(self, *operands: Array) -> Array:
        sums = tuple(n - k + 1 for n, k in zip(self.samples, self.weights, strict=True))
        shapes = {"samples": self.samples, "weights": self.weights, "sums": sums}
        given = {r: a.reshape(shapes[r]) for r, a in zip(self.roles, operands, strict=True)}
        if "samples" in given:
            return _window_sums(given.pop("samples"), given.popitem()[1]).ravel()
        padded = np.pad(given["sums"], [(k - 1, k - 1) for k in self.weights])
        return _window_sums(padded, np.flip(given["weights"])).ravel()


def _window_sums(samples: Array, weights: Array) -> Array:
    if samples.ndim == 1:
        return np.correlate(samples, weights)
    if prod(weights.shape) != max(weights.shape):
        from scipy import signal

        if samples.ndim == 2:
            return signal.correlate2d(samples, weights, "valid")
        return signal.correlate(samples, weights, "valid", "direct")
    axis = int(np.argmax(weights.shape))
    return np.apply_along_axis(np.correlate, axis, samples, weights.ravel())
