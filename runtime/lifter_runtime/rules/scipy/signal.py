"""The convolutions and linear filters of `scipy.signal`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage, signal

from lifter_runtime.rules.numpy.linear_maps import (
    along,
    along_dense,
    require_constant,
    stays_an_operator,
)
from lifter_runtime.rules.numpy.wide_kernels import convolved_by_transform, is_wide
from lifter_runtime.rules.operands import (
    concatenated,
    inexact,
    moved_axis,
    spread,
)
from lifter_runtime.rules.scipy.stencils import correlate_valid, extend
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import RULES, adopt, call, real, refuse, rule, scope
from lifter_runtime.tracing.values.primitives import move

_BOUNDARIES = {
    **dict.fromkeys(("fill", "pad"), "constant"),
    **dict.fromkeys(("wrap", "circular"), "wrap"),
    **dict.fromkeys(("symm", "symmetric"), "symmetric"),
}


def _convolve(
    in1: Any, in2: Any, mode: str, boundary: str = "fill", fill: Any = 0, late: bool = False
) -> Any:
    """With `late`, mode "same" starts one further on for a kernel of even length."""
    a, kernel = asarray(in1), asarray(in2)
    if a.ndim != kernel.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if mode == "valid" and any(np.less(a.shape, kernel.shape)):
        if any(np.greater(a.shape, kernel.shape)):
            raise ValueError(
                "For 'valid' mode, one must be as large as the other in every dimension"
            )
        a, kernel = kernel, a
    if mode not in ("full", "same", "valid"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    widths = [
        {"full": (k - 1, k - 1), "valid": (0, 0), "same": ((k - late) // 2, (k - 1 + late) // 2)}[
            mode
        ]
        for k in kernel.shape
    ]
    return correlate_valid(extend(a, widths, _BOUNDARIES[boundary], fill), move(np.flip, kernel))


def _reversed(kernel: Any) -> Any:
    return move(np.flip, kernel).conj()


@rule(signal.convolve)
def _convolve_nd(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    a, kernel = asarray(in1), asarray(in2)
    if method == "auto" and a.ndim == kernel.ndim and is_wide(a, kernel):
        method = signal.choose_conv_method(a.__values__, kernel.__values__, mode)
    return (_by_transform if method == "fft" else _convolve)(a, kernel, mode)


@rule(signal.correlate)
def _correlate_nd(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _convolve_nd(in1, _reversed(in2), mode, method)


@rule(signal.fftconvolve, signal.oaconvolve)
def _by_transform(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, kernel = asarray(in1), asarray(in2)
    if axes is not None and np.prod(np.take(kernel.shape, real(axes))) != kernel.size:
        refuse("a convolution with several kernels has no derivative rule", "Loop over them")
    pairs = list(zip(a.shape, kernel.shape, strict=False))
    is_valid = mode == "valid" and len({n > k for n, k in pairs if n != k}) < 2
    fits = a.ndim == kernel.ndim and (is_valid or mode in ("full", "same"))
    if not (fits and any(min(pair) > 1 for pair in pairs) and is_wide(a, kernel)):
        return _convolve(a, kernel, mode)
    lengths = [{"full": n + k - 1, "same": n, "valid": abs(n - k) + 1}[mode] for n, k in pairs]
    starts = [(n + k - 1 - length) // 2 for (n, k), length in zip(pairs, lengths, strict=True)]
    window = [slice(start, start + n) for start, n in zip(starts, lengths, strict=True)]
    return convolved_by_transform(a, kernel, window)


@rule(signal.convolve2d)
def _convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    return _convolve(in1, in2, mode, boundary, fillvalue)


@rule(signal.correlate2d)
def _correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    return _convolve(in1, _reversed(in2), mode, boundary, fillvalue, late=True)


@rule(signal.savgol_filter)
def _savgol(
    x: Any,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: Any = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Any = 0.0,
) -> Any:
    weights = signal.savgol_coeffs(window_length, polyorder, deriv)
    edge, half = "constant" if mode == "interp" else mode, window_length // 2
    result = call(ndimage.convolve1d, x, weights, axis, None, edge, cval)
    if mode == "interp" and half:
        fit = signal.savgol_filter(np.eye(window_length), window_length, polyorder, deriv, axis=0)
        samples, filtered = moved_axis(x, axis, 0), moved_axis(result, axis, 0)
        filtered[:half] = along(fit[:half], samples[:window_length])
        filtered[-half:] = along(fit[-half:], samples[-window_length:])
    return result / delta**deriv if deriv else result


def _convolved(samples: TracedArray, taps: TracedArray) -> Any:
    """The full convolution along the first axis."""
    return _convolve(samples, taps.reshape(-1, *[1] * (samples.ndim - 1)), "full")


def _filtered(b: Any, a: Any, samples: TracedArray, state: Any) -> tuple[Any, Any]:
    """The output along the first axis, and the final state. Feedback is a recorded recurrence."""
    b, a = move(np.atleast_1d, inexact(b), inexact(a))
    n, order = len(samples), max(len(a), len(b)) - 1
    b, a = b / a[0], a / a[0]
    tail = np.zeros((order + 1 - len(b), *samples.shape[1:]))
    driven = concatenated([_convolved(samples, b), tail])
    if state is not None:
        rest = np.zeros((n, *samples.shape[1:]))
        driven = driven + concatenated([spread(state, (order, *samples.shape[1:])), rest])
    feedback = list(enumerate(a))[1:]
    if feedback:
        rows = list(driven)
        for i in range(n):
            for lag, weight in feedback:
                rows[i + lag] = rows[i + lag] - weight * rows[i]
        driven = asarray(rows)
    return driven[:n], driven[n:]


@rule(signal.lfilter)
def _lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    state = None if zi is None else moved_axis(zi, axis, 0)
    y, final = (moved_axis(r, 0, axis) for r in _filtered(b, a, moved_axis(x, axis, 0), state))
    return y if zi is None else (y, final)


@rule(signal.sosfilt)
def _sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    states = []
    for k, section in enumerate(move(np.atleast_2d, sos)):
        x = _lfilter(section[:3], section[3:], x, axis, None if zi is None else asarray(zi)[k])
        if zi is not None:
            x, state = x
            states.append(state)
    return x if zi is None else (x, asarray(states))


def _both_ways(
    run: Callable[..., Any], steady: Any, x: Any, axis: int, padtype: Any, padlen: int
) -> Any:
    """`run(samples, 0, state)` forwards and backwards, each from the steady state of its start."""
    y, edge = moved_axis(x, axis, 0), padlen if padtype else 0
    if len(y) <= edge:
        raise ValueError(f"The length of the input vector x must be greater than padlen, {edge}")
    if edge:
        ends = [(y[edge:0:-1], y[:1]), (y[-2 : -edge - 2 : -1], y[-1:])]
        left, right = (
            {"odd": 2 * end - image, "even": image, "constant": spread(end, image.shape)}[padtype]
            for image, end in ends
        )
        y = concatenated([left, y, right])
    steady = adopt(steady.reshape(steady.shape + (1,) * (y.ndim - 1)))
    for _ in range(2):
        y = run(y, 0, steady * y[0])[0][::-1]
    return moved_axis(y[edge : len(y) - edge], 0, axis)


@rule(signal.filtfilt)
def _filtfilt(
    b: Any, a: Any, x: Any, axis: int = -1, padtype: Any = "odd", padlen: int | None = None
) -> Any:
    require_constant("the coefficients of filtfilt", b, a, remedy="Call lfilter twice")
    if padlen is None:
        padlen = 3 * max(np.size(real(a)), np.size(real(b)))
    steady = signal.lfilter_zi(real(b), real(a))
    return _both_ways(partial(_lfilter, b, a), steady, x, axis, padtype, padlen)


@rule(signal.sosfiltfilt)
def _sosfiltfilt(
    sos: Any, x: Any, axis: int = -1, padtype: Any = "odd", padlen: int | None = None
) -> Any:
    require_constant("the coefficients of sosfiltfilt", sos, remedy="Call sosfilt twice")
    sections = np.atleast_2d(real(sos))
    if padlen is None:
        padlen = 3 * (2 * len(sections) + 1 - int((sections[:, [2, 5]] == 0).sum(0).min()))
    return _both_ways(partial(_sosfilt, sos), signal.sosfilt_zi(sections), x, axis, padtype, padlen)


@rule(signal.detrend)
def _detrend(data: Any, axis: int = -1, type: str = "linear", bp: Any = 0) -> Any:
    samples = moved_axis(data, axis, -1)
    if type in ("constant", "c"):
        return moved_axis(samples - samples.mean(-1, keepdims=True), -1, axis)
    pieces, bounds = [], np.unique(np.r_[0, real(bp), samples.shape[-1]])
    for piece in call(np.split, samples, bounds[1:-1], -1):
        time = np.linspace(-1, 1, piece.shape[-1])
        slope = (piece * time).sum(-1, keepdims=True) / (time @ time)
        level = piece - piece.mean(-1, keepdims=True)
        pieces.append(level - slope * time if time.size > 1 else level)
    return moved_axis(concatenated(pieces, -1), -1, axis)


_BY_TRANSFORMS = signal.hilbert, signal.resample  # whose own code can be traced


def _dense(function: Any, default_axis: int, count: int) -> Callable[..., Any]:
    """A linear function whose samples are followed by up to `count` settings."""

    def traced(x: Any, *args: Any, axis: int = default_axis, **kwargs: Any) -> Any:
        name = f"signal.{function.__name__}"
        require_constant(f"a setting of {name}", args, kwargs)
        if len(args) > count or kwargs.keys() & {"t", "padtype", "cval"}:
            refuse(f"{name} can't be differentiated with these arguments", "Pass fewer")
        length, running = asarray(x).shape[axis], scope.get()
        if (
            function in _BY_TRANSFORMS
            and running
            and stays_an_operator(length, asarray(x).size * length)
        ):
            return running.enter(function)(x, *args, axis=axis, **kwargs)
        return along_dense(
            name, lambda eye: function(eye, *real(args), axis=0, **real(kwargs)), x, axis
        )

    return traced


RULES[signal.hilbert] = _dense(signal.hilbert, -1, 1)
RULES[signal.resample] = _dense(signal.resample, 0, 1)
RULES[signal.resample_poly] = _dense(signal.resample_poly, 0, 2)
RULES[signal.decimate] = _dense(signal.decimate, -1, 3)
