"""`np.pad` in all its modes."""

from typing import Any

import numpy as np

from lifter_runtime.rules.operands import concatenated, convert, moved_axis, setting, spread
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import adopt, call, rule
from lifter_runtime.tracing.values.primitives import move

_STATISTICS: dict[str, Any] = {
    "mean": np.mean,
    "median": np.median,
    "maximum": np.max,
    "minimum": np.min,
}


@rule(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    array, pad_width = asarray(array), setting(pad_width)
    if mode in ("constant", "empty") and not options:
        return _with_zeros(array, _pairs(pad_width, array.ndim))
    if mode in ("edge", "wrap", "reflect", "symmetric") and options.get("reflect_type") != "odd":
        return move(lambda a: np.pad(a, pad_width, mode, **options), array)
    widths = _pairs(pad_width, array.ndim)
    if callable(mode):
        return _by_function(_with_zeros(array, widths), widths, mode, options)
    np.pad(np.ones(1), 0, mode, **dict.fromkeys(options, 1))
    for axis, width in enumerate(widths):
        if any(width):
            layers = moved_axis(array, axis, 0)
            ends = _ends(layers, width, mode, options, axis)
            if array.dtype.kind in "biu":
                ends = [np.floor(e) if mode == "linear_ramp" else np.round(e) for e in ends]
            before, after = (
                moved_axis(spread(convert(end, array.dtype), (count, *layers.shape[1:])), 0, axis)
                for end, count in zip(ends, width, strict=True)
            )
            array = concatenated([before, array, after], axis)
    return array if any(map(any, widths)) else array.copy()


def _pairs(pad_width: Any, ndim: int) -> list[Any]:
    if type(pad_width) is int:
        pairs = [(pad_width, pad_width)] * ndim
    elif type(pad_width) is dict:
        by_axis = {range(ndim)[axis]: width for axis, width in pad_width.items()}
        pairs = [np.broadcast_to(by_axis.get(axis, 0), 2).tolist() for axis in range(ndim)]
    else:
        pairs = np.broadcast_to(pad_width, (ndim, 2)).tolist()
    if any(width < 0 for pair in pairs for width in pair):
        raise ValueError("index can't contain negative values")
    return pairs


def _with_zeros(array: TracedArray, widths: list[Any]) -> TracedArray:
    sizes = list(zip(array.shape, widths, strict=True))
    padded = adopt(np.zeros([before + n + after for n, (before, after) in sizes], array.dtype))
    padded[tuple(slice(before, before + n) for n, (before, _) in sizes)] = array
    return padded


def _ends(layers: Any, width: Any, mode: Any, options: dict[str, Any], axis: int) -> list[Any]:
    """What goes before and after `layers` along their first axis."""

    def option(name: str, default: Any) -> Any:
        return spread(options.get(name, default), (layers.ndim, 2))[axis]

    if mode == "constant":
        return list(option("constant_values", 0))
    if mode == "linear_ramp":
        first, last = option("end_values", 0)
        return [
            call(np.linspace, first, layers[0], width[0], endpoint=False),
            call(np.linspace, last, layers[-1], width[1], endpoint=False)[::-1],
        ]
    if mode in _STATISTICS:
        lengths = len(layers) if options.get("stat_length") is None else options["stat_length"]
        head, tail = np.broadcast_to(setting(lengths), (layers.ndim, 2))[axis]
        return [_STATISTICS[mode](part, axis=0) for part in (layers[:head], layers[::-1][:tail])]
    # An odd reflection is a constant linear map of the layers near the ends.
    reach = max(width) + 1
    near = layers if len(layers) <= 2 * reach else concatenated([layers[:reach], layers[-reach:]])
    matrix = adopt(np.pad(np.eye(len(near)), (width, (0, 0)), mode, **options))
    return [np.tensordot(m, near, 1) for m in (matrix[: width[0]], matrix[width[0] + len(near) :])]


def _by_function(padded: Any, widths: list[Any], function: Any, options: dict[str, Any]) -> Any:
    for axis, width in enumerate(widths):
        vectors = moved_axis(padded, axis, -1)
        for index in np.ndindex(vectors.shape[:-1]):
            function(vectors[index] if index else vectors, tuple(width), axis, options)
    return padded
