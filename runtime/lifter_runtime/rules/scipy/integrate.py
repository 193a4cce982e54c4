"""The rules of `scipy.integrate` on samples."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate, special

from lifter_runtime.rules.operands import concatenated, inexact, moved_axis, spread
from lifter_runtime.tracing.values.array import TracedArray, asarray
from lifter_runtime.tracing.values.dispatch import RULES, adopt, call, rule
from lifter_runtime.tracing.values.primitives import move

RULES[integrate.trapezoid] = partial(call, np.trapezoid)


def _samples(y: Any, x: Any, dx: Any, axis: int) -> tuple[TracedArray, TracedArray]:
    """The samples and the steps between them, along the last axis."""
    samples = moved_axis(inexact(y), axis, -1)
    given = inexact(dx if x is None else x)
    given = moved_axis(given, axis, -1) if given.ndim > 1 else given
    if x is None:
        return samples, spread(given, (*given.shape[:-1], samples.shape[-1] - 1))
    if given.shape[-1:] != samples.shape[-1:]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return samples, given[..., 1:] - given[..., :-1]


def _trapezoids(y: Any, steps: Any) -> Any:
    return steps * (y[..., 1:] + y[..., :-1]) / 2.0


def _under_parabola(near: Any, middle: Any, far: Any, step: Any, next_step: Any) -> Any:
    """The area between the first two of three samples, under the parabola through them all."""
    share = step / (step + next_step)
    bend = share * step / next_step
    return step / 6 * ((3 - share) * near + (3 + share + bend) * middle - bend * far)


def _simpson_areas(y: Any, steps: Any) -> Any:
    """The area of each interval. Pairs share a parabola, and an odd last one takes its own."""
    count = steps.shape[-1]
    if count < 2:
        return _trapezoids(y, steps)
    paired = count - count % 2
    a, b, c = (y[..., first : first + paired - 1 : 2] for first in range(3))
    left, right = steps[..., :paired:2], steps[..., 1:paired:2]
    halves = _under_parabola(a, b, c, left, right), _under_parabola(c, b, a, right, left)
    areas = move(lambda *both: np.stack(both, -1).reshape(*a.shape[:-1], paired), *halves)
    if count == paired:
        return areas
    last = y[..., -1:], y[..., -2:-1], y[..., -3:-2], steps[..., -1:], steps[..., -2:-1]
    return concatenated([areas, _under_parabola(*last)], -1)


def _running(areas: Any, initial: Any, axis: int) -> Any:
    sums = call(np.cumsum, areas, axis=-1)
    if initial is not None:
        start = inexact(initial)
        start = spread(moved_axis(start, axis, -1) if start.ndim else start, (*sums.shape[:-1], 1))
        sums = concatenated([start, sums + start], -1)
    return moved_axis(sums, -1, axis)


@rule(integrate.cumulative_trapezoid)
def _cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    sums = call(np.cumsum, _trapezoids(*_samples(y, x, dx, axis)), axis=-1)
    if initial is not None:
        sums = concatenated([np.zeros((*sums.shape[:-1], 1)), sums], -1)
    return moved_axis(sums, -1, axis)


@rule(integrate.simpson)
def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    return call(np.sum, _simpson_areas(*_samples(y, x, dx, axis)), axis=-1)


@rule(integrate.cumulative_simpson)
def _cumulative_simpson(
    y: Any, *, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    return _running(_simpson_areas(*_samples(y, x, dx, axis)), initial, axis)


@rule(integrate.romb)
def _romb(y: Any, dx: Any = 1.0, axis: int = -1, show: bool = False) -> Any:
    samples = moved_axis(y, axis, -1)
    intervals = samples.shape[-1] - 1
    if intervals < 1 or intervals & (intervals - 1):
        raise ValueError("Number of samples must be one plus a non-negative power of 2.")
    # A sample's weight depends only on the coarsest grid that has it, so a few probes find all.
    places = np.arange(intervals + 1)
    strides, kinds = np.unique((places & -places) % intervals, return_inverse=True)
    weights = integrate.romb(1.0 * (strides[:, None] == places))[kinds]
    return dx * call(np.sum, samples * weights, axis=-1)


@rule(integrate.fixed_quad)
def _fixed_quad(func: Callable[..., Any], a: Any, b: Any, args: Any = (), n: int = 5) -> Any:
    nodes, weights = adopt(special.roots_legendre(n))
    values = asarray(func((b - a) * (nodes + 1) / 2.0 + a, *args))
    return (b - a) / 2.0 * call(np.sum, weights * values, axis=-1), None
