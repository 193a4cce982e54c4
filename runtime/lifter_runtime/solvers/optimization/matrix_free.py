"""`minimize` for functions with operators, whose Hessian is only multiplied by.

The optimisers that are used elsewhere need matrices. Here SciPy's L-BFGS-B finds the valley, and
Newton steps by conjugate gradients find its floor. Constraints enter by the augmented Lagrangian of
Powell, Hestenes and Rockafellar; see Nocedal and Wright (2006), "Numerical Optimization", 17.4.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize

from lifter_runtime.errors import InnerSolveFailed
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.operator_matrix import OperatorMatrix
from lifter_runtime.solvers.optimization.run import SearchStatus, Settings, Tally
from lifter_runtime.solvers.optimization.statement import Statement
from lifter_runtime.solvers.points import EPSILON, norm, reciprocal

_MOST_ROUNDS, _GROWTH, _PROGRESS = 40, 10.0, 0.25  # of the penalty, unless violations fall so far
_VALLEY = 1e-3  # the share of the first slope at which Newton's steps take over
_MOST_NEWTON_STEPS, _MOST_PRODUCTS, _CURVATURE_PRODUCTS = 50, 1000, 30
_NEWTON_SHARE = 1e-2  # of the gradient, that a step may leave
_LENGTHS = [0.25**k for k in range(16)]
_FAR = 1e20


class Iterate:
    """The augmented Lagrangian at one x, for given multipliers and penalties."""

    def __init__(
        self, statement: Statement, x: Array, multipliers: Array, penalties: Array
    ) -> None:
        self._system, self.x, self._penalties = statement.system, x, penalties
        limits, bounds = statement.limits, statement.bounds
        self.is_low, self.is_high = x <= bounds.kept(bounds.lower), x >= bounds.kept(bounds.upper)
        try:
            self.values = self._system.residual(x)
        except InnerSolveFailed:
            self.values = np.full(1 + multipliers.size, np.nan)
        self.violations = limits.violation(self.values[1:])
        shifted = self.values[1:] + multipliers / penalties
        excess = shifted - np.clip(shifted, limits.lower, limits.upper)
        self.multipliers = penalties * excess
        self.merit = float(self.values[0] + self.multipliers @ excess / 2)

    @cached_property
    def jacobian(self) -> OperatorMatrix:
        return self._system.operator(self.x)

    @cached_property
    def gradient(self) -> Array:
        return self.jacobian.transposed_times(np.append(1.0, self.multipliers))

    @cached_property
    def is_free(self) -> Array:
        slope = self.gradient
        return ~((self.is_low & (slope >= 0)) | (self.is_high & (slope <= 0)))

    @cached_property
    def slope(self) -> Array:
        """The gradient, less what bounds take."""
        return self.gradient * self.is_free

    @cached_property
    def _hessian(self) -> OperatorMatrix:
        return self._system.operator(self.x, np.append(1.0, self.multipliers))

    def curvature(self, v: Array) -> Array:
        """The Hessian in the free unknowns, times v."""
        v = v * self.is_free
        product = self._hessian.times(v)
        if self.multipliers.any():
            pulls = np.append(0.0, self._penalties * (self.multipliers != 0))
            product += self.jacobian.transposed_times(pulls * self.jacobian.times(v))
        return product * self.is_free

    def terms(self, sizes: Array) -> tuple[float, Array]:
        """How far the gradient, and each row, change if x moves by about these amounts."""
        moves = sizes * np.random.default_rng(0).choice([-1.0, 1.0], sizes.size), sizes
        rows = sum(np.abs(self.jacobian.times(move)) for move in moves)
        return sum(norm(self._hessian.times(move) * self.is_free) for move in moves), rows


class Descended(NamedTuple):
    point: Iterate
    status: SearchStatus


class ProductSearch:
    def __init__(self, statement: Statement, settings: Settings, progress: Tally) -> None:
        self._statement, self._settings, self._progress = statement, settings, progress
        count = statement.limits.lower.size
        self._multipliers, self._penalties = np.zeros(count), np.ones(count)
        self._reach = np.abs(statement.first_point)

    def answer(self) -> Descended:
        point = self._at(self._statement.first_point)
        if not (np.isfinite(point.merit) and np.isfinite(point.gradient).all()):
            return Descended(point, SearchStatus.NOT_FINITE)
        scales, worst = self._set_penalties(point), np.inf
        for _ in range(_MOST_ROUNDS):
            point, status = self._descend(self._at(point.x))
            if status is not SearchStatus.CONVERGED:
                return Descended(point, status)
            # A multiplier that has settled shows that its constraint is met, or isn't active.
            gaps = np.abs(point.multipliers - self._multipliers) / self._penalties
            if (gaps <= point.terms(self._tolerated(point))[1][1:]).all():
                return self._confirmed(point)
            self._multipliers, before, worst = point.multipliers, worst, norm(gaps * scales)
            if worst > _PROGRESS * before:
                self._penalties = self._penalties * _GROWTH
        return Descended(point, SearchStatus.INFEASIBLE)

    def _at(self, x: Array) -> Iterate:
        self._progress.nfev += 1
        x = self._statement.bounds.kept(x)
        return Iterate(self._statement, x, self._multipliers, self._penalties)

    def _tolerated(self, point: Iterate) -> Array:
        return self._settings.tol * np.abs(point.x) + 100 * EPSILON * self._reach

    def _set_penalties(self, point: Iterate) -> Array:
        """So that each constraint curves about as the objective does. Gives their scales."""
        if not self._penalties.size:
            return self._penalties
        probes = np.random.default_rng(0).standard_normal((point.x.size, 8))
        lengths = np.sqrt(np.mean(point.jacobian.times(probes) ** 2, axis=1))
        scales = reciprocal(lengths[1:])
        scales[scales == 0] = 1.0
        bent = self._statement.system.operator(point.x, np.eye(1, lengths.size)[0]).times(
            probes[:, 0]
        )
        curvature = norm(bent) / norm(probes[:, 0]) + lengths[0] / (norm(point.x) or 1.0)
        self._penalties = _GROWTH * (curvature or 1.0) * scales**2
        return scales

    def _descend(self, point: Iterate) -> Descended:
        """To a minimum of the augmented Lagrangian."""
        progress, share = self._progress, _VALLEY
        for _ in range(_MOST_NEWTON_STEPS):
            np.maximum(self._reach, np.abs(point.x), out=self._reach)
            if progress.stopped or not progress.has_room:
                return Descended(
                    point, SearchStatus.STOPPED if progress.stopped else SearchStatus.LIMIT
                )
            if np.abs(point.x).max() > _FAR * (np.abs(self._statement.first_point).max() or 1.0):
                return Descended(point, SearchStatus.UNBOUNDED)
            changes = point.terms(self._tolerated(point))[0]
            if norm(point.slope) <= changes:
                is_flat = not changes and point.x.any() and point.is_free.any()
                if (lower := None if is_flat else self._off_a_saddle(point)) is None:
                    return Descended(
                        point, SearchStatus.PLATEAU if is_flat else SearchStatus.CONVERGED
                    )
                point, share = lower, _VALLEY
            elif share:
                point, share = self._by_quasi_newton(point, share), 0.0
            else:
                step, _ = _conjugate_gradients(point.curvature, -point.slope, _MOST_PRODUCTS)
                lower, length = self._along(point, step)
                # A short step means that bounds are still being found, which L-BFGS-B does better.
                share = 0.0 if length == 1 else _VALLEY
                before, point = point, lower or self._by_quasi_newton(point, share)
                if point is before:
                    break
        return Descended(point, SearchStatus.STALLED)

    def _by_quasi_newton(self, start: Iterate, share: float) -> Iterate:
        """In units in which x and the slope are about one."""
        bounds, progress, best = self._statement.bounds, self._progress, start
        length = norm(start.x) or norm(self._reach) or 1.0
        height = norm(start.slope) * length

        def merit(y: Array) -> tuple[float, Array]:
            nonlocal best
            point = self._at(y * length)
            progress.njev += 1
            if not (np.isfinite(point.merit) and np.isfinite(point.gradient).all()):
                return 1.0, np.zeros(y.size)  # above the start, so the step is shortened
            best = point if point.merit < best.merit else best
            return (point.merit - start.merit) / height, point.gradient * (length / height)

        def after_step(_: Array) -> None:
            has_left = norm(best.x) > length / _VALLEY  # so these units no longer serve
            if not self._counted(best) or has_left or norm(best.slope) <= share * norm(start.slope):
                raise StopIteration

        box = optimize.Bounds(bounds.lower / length, bounds.upper / length)
        is_boxed = np.isfinite(box.lb).any() or np.isfinite(box.ub).any()
        options = {"ftol": 0.0, "gtol": 0.0, "maxfun": np.inf}
        optimize.minimize(
            merit,
            start.x / length,
            jac=True,
            method="L-BFGS-B",
            bounds=box if is_boxed else None,
            callback=after_step,
            options=options,
        )
        return best

    def _along(
        self, point: Iterate, step: Array, must_fall: bool = False
    ) -> tuple[Iterate | None, float]:
        """The first lower point, or one whose slope is less where rounding hides the difference."""
        rounding = 1e3 * EPSILON * (abs(point.merit) + np.abs(point.gradient * point.x).sum())
        for length in _LENGTHS:
            trial = self._at(point.x + length * step)
            is_level = abs(trial.merit - point.merit) <= rounding
            is_better = not must_fall and is_level and norm(trial.slope) < 0.9 * norm(point.slope)
            if is_better or (trial.merit < point.merit and not is_level):
                self._progress.njev += 1
                self._counted(trial)
                return trial, length
        return None, 0.0

    def _off_a_saddle(self, point: Iterate) -> Iterate | None:
        probe = np.random.default_rng(0).standard_normal(point.x.size) * point.is_free
        direction, is_concave = _conjugate_gradients(
            point.curvature, probe, _CURVATURE_PRODUCTS, True
        )
        if not is_concave:
            return None
        step = direction * ((norm(point.x) or point.x.size**0.5) / norm(direction))
        return self._along(point, step, True)[0] or self._along(point, -step, True)[0]

    def _counted(self, point: Iterate) -> bool:
        progress = self._progress
        goes_on = progress.step(point.x, float(point.values[0]))
        if self._settings.verbose:
            print(f"step {progress.nit:4}  f {point.values[0]:.10g}  slope {norm(point.slope):.3e}")
        return goes_on and progress.has_room

    def _confirmed(self, point: Iterate) -> Descended:
        """A plain call must bear out a success."""
        statement = self._statement
        plain = statement.call.plain(point.x.reshape(statement.shape))
        allowed = point.terms(self._tolerated(point))[1] + 1e-9 * np.abs(plain)
        allowed += 1e-12 * np.abs(self._at(statement.first_point).values)
        agrees = (np.abs(plain - point.values) <= allowed).all()
        return Descended(point, SearchStatus.CONVERGED if agrees else SearchStatus.DIFFERENT)


def _conjugate_gradients(
    product: Callable[[Array], Array], b: Array, most: int, seeks_concavity: bool = False
) -> tuple[Array, bool]:
    """An approximate solution, and whether the matrix was found not to be positive definite.

    It stops there, as in Steihaug (1983). With `seeks_concavity`, it gives that direction instead.
    """
    scale = norm(b) or 1.0
    x, residual = np.zeros(b.size), b / scale
    direction, squared = residual, float(residual @ residual)
    for _ in range(most if squared else 0):
        image = product(direction)
        if not (curvature := float(direction @ image)) > 0:
            return (direction if seeks_concavity or not x.any() else x) * scale, True
        x = x + squared / curvature * direction
        residual = residual - squared / curvature * image
        before, squared = squared, float(residual @ residual)
        if squared <= (EPSILON if seeks_concavity else _NEWTON_SHARE**2):
            break
        direction = residual + squared / before * direction
    return x * scale, False
