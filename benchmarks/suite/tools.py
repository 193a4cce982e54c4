"""Each tool by its fastest route: no copy of the result, and no conversion while it is timed.

A driver imports its tool and returns the set-up, which takes a workload and two points.
"""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csc_array

from suite import namespaces
from suite.timing import load_lifter
from suite.workloads import Workload


@dataclass
class Prepared:
    evaluate: Callable[[int], Any]  # the Jacobian at point 0 or 1, in the tool's own form
    to_scipy: Callable[[Any], Any] = lambda matrix: matrix


SetUp = Callable[[Workload, np.ndarray], Prepared]


def lifted_by_hand(workload: Workload, xp: namespaces.Namespace, z: Any) -> Any:
    """G(z): each shared quantity is read from z, and its equation follows the function's rows."""
    if not workload.lifts:
        return workload.function(z, xp)
    equations: list[Any] = []

    def shared(value: Any) -> Any:
        unknown = z[workload.size + len(equations)]
        equations.append(unknown - value)
        return unknown

    xp = copy.copy(xp)
    xp.shared = shared  # type: ignore[method-assign]
    rows = workload.function(z[: workload.size], xp)
    return xp.join([rows, *equations])


def drive_lifter() -> SetUp:
    import lifter

    load_lifter(solvers=False)

    def set_up(workload: Workload, points: np.ndarray) -> Prepared:
        function: Any = workload.as_loop or workload.function
        if workload.lifts:
            function = lifter.lift(*workload.lifts)(function)
        system = lifter.freeze(function, points[0, : workload.size], (namespaces.Namespace(),))
        z, out = list(points), system.sparsity
        return Prepared(lambda k: system.jacobian(z[k], out=out))

    return set_up


def drive_casadi(symbols: str) -> SetUp:
    import casadi

    def set_up(workload: Workload, points: np.ndarray) -> Prepared:
        z = getattr(casadi, symbols).sym("z", points.shape[1])
        rows = lifted_by_hand(workload, namespaces.Casadi(casadi), z)
        jacobian = casadi.Function("jacobian", [z], [casadi.jacobian(rows, z)])
        values = np.empty(jacobian.nnz_out(0))
        # A buffer for each point is quickest. A large one would count twice in the peak memory.
        buffers: list[Any] = [jacobian.buffer() for _ in range(2 if values.size < 100_000 else 1)]
        views = [point.data for point in points]
        for (buffer, _), view in zip(buffers, views, strict=False):
            buffer.set_arg(0, view)
            buffer.set_res(0, values.data)

        def switching(k: int) -> None:
            buffers[0][0].set_arg(0, views[k])
            buffers[0][1]()

        def to_scipy(_: None) -> Any:
            pattern = jacobian.sparsity_out(0)
            return csc_array((values, pattern.row(), pattern.colind()), pattern.shape)

        return Prepared(switching if len(buffers) == 1 else lambda k: buffers[k][1](), to_scipy)

    return set_up


def drive_asdex() -> SetUp:
    import asdex
    import jax

    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", asdex.DenseColoringWarning)  # a lifted sum has a full row

    def set_up(workload: Workload, points: np.ndarray) -> Prepared:
        function = partial(lifted_by_hand, workload, namespaces.Jax(jax.numpy))
        jacobian = asdex.jacobian(function, points[0])
        values = jax.jit(lambda z: jacobian(z).data)
        z = [jax.device_put(point) for point in points]
        patterns: list[Any] = []

        def to_scipy(data: Any) -> Any:
            if not patterns:
                patterns.append(jax.jit(jacobian)(z[0]))
            places = tuple(np.asarray(patterns[0].indices).T)
            return coo_array((np.asarray(data), places), patterns[0].shape)

        return Prepared(lambda k: values(z[k]).block_until_ready(), to_scipy)

    return set_up


def drive_sparsediffpy() -> SetUp:
    import sparsediffpy

    def set_up(workload: Workload, points: np.ndarray) -> Prepared:
        xp, z = namespaces.Sparsediffpy(sparsediffpy), list(points)
        unknowns = sparsediffpy.Variable(z[0].size, 1)
        rows = sparsediffpy.compile(lifted_by_hand(workload, xp, unknowns))

        def evaluate(k: int) -> Any:
            rows.set_values(z[k])
            return rows.jacobian()

        return Prepared(evaluate)

    return set_up


DRIVERS: dict[str, Callable[[], SetUp]] = {
    "lifter": drive_lifter,
    "casadi-sx": partial(drive_casadi, "SX"),
    "casadi-mx": partial(drive_casadi, "MX"),
    "asdex": drive_asdex,
    "sparsediffpy": drive_sparsediffpy,
}
