"""SUNDIALS' CVODE and IDA, through scikit-sundae, as solvers for `solve_ivp` to drive.

See Hindmarsh and others (2005), "SUNDIALS: suite of nonlinear and differential/algebraic equation
solvers". CVODE takes ODEs, and IDA anything with a mass.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from lifter_runtime.concurrency import Lock
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.libraries import sksundae
from lifter_runtime.linalg.vectors import all_finite
from lifter_runtime.solvers.time.dynamics import Jacobian
from lifter_runtime.solvers.time.model import DENSE_SIZE, Model
from lifter_runtime.solvers.time.pencil import Solve
from lifter_runtime.solvers.time.start import State
from lifter_runtime.solvers.time.steepness import ProbedJacobian

# Both methods have an order of at most 5. These Chebyshev points fix a step's polynomial.
_NODES = (1 - np.cos(np.linspace(0, np.pi, 6))) / 2
_GAPS = _NODES[:, np.newaxis] - _NODES + np.eye(_NODES.size)
_lock = Lock()


class _InGrowingTime(NamedTuple):
    """The model in the time s = sign t, which grows, as scikit-sundae's options assume."""

    model: Model
    rate: Callable[[float, Array], Array]  # of t
    sign: float
    size: int


class _OwnSolves:
    """Makes SUNDIALS' GMRES return our solution, as scikit-sundae has no other way to give it one.

    Our solver is the left preconditioner P, so GMRES solves P⁻¹ A x = P⁻¹ b. Its one product
    P⁻¹ A v is answered with v. The integrator then runs its usual modified Newton iteration.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._jacobian: Jacobian | None = None
        self._solve: Solve | None = None
        self._echo: Array | None = None
        self._shift = 0.0  # that of the matrix in use: CVODE's γ, or IDA's cⱼ

    def set_up(self, t: float, y: Array, shift: float, a: float, b: float, is_new: bool) -> None:
        model = self._model
        if is_new or self._jacobian is None:
            self._jacobian = model.jacobian(t, y)
        elif shift == self._shift:
            return
        self._solve = None  # which frees the old factors first
        self._solve = model.pencils.solver(self._jacobian, a, b, model.tolerance.at(y))
        self._shift = shift

    def multiply(self, v: Array) -> None:
        self._echo = v

    def precondition(self, right: Array, out: Array, shift: float) -> None:
        if self._echo is not None:
            out[:], self._echo = self._echo, None
            return
        assert self._solve is not None
        # SUNDIALS' own correction for a matrix that was made with another step size.
        np.multiply(self._solve(right), 2 / (1 + shift / self._shift), out=out)


def _cvode(problem: _InGrowingTime, options: dict[str, Any]) -> Any:
    model, rate, sign, size = problem
    library, own = sksundae().cvode, _OwnSolves(model)

    def rhs(s: float, y: Array, out: Array) -> None:
        np.multiply(rate(sign * s, y), sign, out=out)

    def dense(s: float, y: Array, f: Array, out: Array) -> None:
        out[:] = sign * model.dense_jacobian(sign * s, y)

    def set_up(s: float, y: Array, f: Array, may_reuse: bool, is_new: Any, gamma: float) -> None:
        own.set_up(sign * s, y, gamma, 1.0, -sign * gamma, not may_reuse)
        is_new[0] = not may_reuse

    if size <= DENSE_SIZE:
        return library.CVODE(rhs, jacfn=dense, **options)
    precond = library.CVODEPrecond(
        set_up, lambda s, y, f, right, out, gamma, delta, side: own.precondition(right, out, gamma)
    )
    jactimes = library.CVODEJacTimes(None, lambda s, y, f, v, out: own.multiply(v))
    return library.CVODE(
        rhs, linsolver="gmres", krylov_dim=1, precond=precond, jactimes=jactimes, **options
    )


def _ida(problem: _InGrowingTime, options: dict[str, Any]) -> Any:
    model, rate, sign, size = problem
    assert model.mass is not None
    library, own = sksundae().ida, _OwnSolves(model)
    mass = sign * (model.mass.matrix.toarray() if size <= DENSE_SIZE else model.mass.matrix)

    def residual(s: float, y: Array, slope: Array, out: Array) -> None:
        np.subtract(mass.dot(slope), rate(sign * s, y), out=out)

    def dense(s: float, y: Array, slope: Array, left: Array, shift: float, out: Array) -> None:
        out[:] = shift * mass - model.dense_jacobian(sign * s, y)

    if size <= DENSE_SIZE:
        return library.IDA(residual, jacfn=dense, **options)
    precond = library.IDAPrecond(
        lambda s, y, slope, left, shift: own.set_up(sign * s, y, shift, sign * shift, -1.0, True),
        lambda s, y, slope, left, right, out, shift, delta: own.precondition(right, out, shift),
    )
    jactimes = library.IDAJacTimes(None, lambda s, y, slope, left, v, out, shift: own.multiply(v))
    return library.IDA(
        residual, linsolver="gmres", krylov_dim=1, precond=precond, jactimes=jactimes, **options
    )


class Sundials(integrate.OdeSolver):
    t: float
    y: Array

    def __init__(self, model: Model, start: State, first_step: float | None) -> None:
        super().__init__(model.dynamics, start.t, start.y, model.span[1], False)
        rtol, atol = model.tolerance
        longest = model.max_step if model.max_step < np.inf else 0.0
        options = {
            "rtol": float(np.min(rtol)),
            # SUNDIALS refuses a tolerance of zero, as `atol=0` gives where y is.
            "atol": np.maximum(atol, 1e-100) if np.ndim(atol) else max(float(atol), 1e-100),
            "max_step": longest,
            "first_step": float(first_step or 0.0),
        }
        self._model, self._probed_at = model, start.t
        self._condemned: ProbedJacobian | None = None
        self.not_finite: State | None = None  # the last point where f was, with f as its slope
        model.latest = None
        sign = self._sign = float(self.direction)
        self._solver = (_ida if model.mass else _cvode)(
            _InGrowingTime(model, self._rate, sign, self.n), options
        )
        self._solver.init_step(sign * start.t, start.y, *[sign * start.slope] * bool(model.mass))
        self._keeps_steps, self._has_looked_back = model.keeps_steps, False

    def _rate(self, t: float, y: Array) -> Array:
        """NaN fails Newton's iteration, on which SUNDIALS renews its Jacobian or cuts the step."""
        model = self._model
        if not all_finite(y):
            return np.full(y.size, np.nan)
        f = model.dynamics(t, y)
        if not all_finite(f):
            self.not_finite = State(t, y.copy(), f.copy())
        elif t != self._probed_at and t != self.t and model.latest is not None:
            self._probed_at, f = t, f.copy()
            if model.latest.is_too_steep(t, y, f, abs(t - self.t)):
                self._condemned = model.latest
                return np.full(y.size, np.nan)
        return f

    def _step_impl(self) -> tuple[bool, str | None]:
        now, end = self._sign * self.t, self._sign * self.t_bound
        aim = end if end < np.inf else now + max(abs(now), 1.0)  # which sizes the first step
        reached = self._solver.step(aim, "onestep", end)
        if self._has_looked_back and reached.t == now:  # it has returned the last step once more
            reached = self._solver.step(aim, "onestep", end)
        self._has_looked_back = False
        is_trusted = self._condemned is None or self._condemned is not self._model.latest
        if not (reached.success and is_trusted and all_finite(reached.y)):
            return False, reached.message
        self._y_old, self.t, self.y = self.y, self._sign * reached.t, reached.y
        return True, None

    def _at(self, t: float) -> Array:
        """Within the last step, where SUNDIALS interpolates."""
        if t in (self.t, self.t_old):
            return self.y if t == self.t else self._y_old
        self._has_looked_back = True
        return self._solver.step(self._sign * t, "normal").y

    def _dense_output_impl(self) -> integrate.DenseOutput:
        return StepPolynomial(self.t_old, self.t, self._at, self._keeps_steps)


class StepPolynomial(integrate.DenseOutput):
    """Reads `at` for a few times, and samples it for many or if it has to outlive the step."""

    def __init__(self, t_old: float, t: float, at: Callable[[float], Array], lasts: bool) -> None:
        super().__init__(t_old, t)
        self._at: Any = at
        if lasts:
            self._sample()

    def _sample(self) -> None:
        times = np.append(self.t_old + (self.t - self.t_old) * _NODES[:-1], self.t)
        self._samples, self._at = np.array([self._at(t) for t in times]).T, None

    def _call_impl(self, t: Array) -> Array:
        if self._at is not None and 0 < t.size < _NODES.size:
            return self._at(float(t)) if not t.ndim else np.array(list(map(self._at, t))).T
        if self._at is not None:
            self._sample()
        shares = (t - self.t_old) / (self.t - self.t_old)
        factors = (shares[..., np.newaxis, np.newaxis] - _NODES) / _GAPS
        weights = np.where(np.eye(_NODES.size, dtype=bool), 1.0, factors).prod(
            axis=-1
        )  # Lagrange's
        return self._samples @ weights.T


class _WithoutMessages:
    """A stream that drops the errors that scikit-sundae prints, and passes on all else."""

    def __init__(self, stream: Any) -> None:
        self.inner, self._is_dropping = stream, False
        self.users = 0  # the integrations that are running, in any thread

    def write(self, text: str) -> int:
        # `print` writes its line end separately.
        was_dropping = self._is_dropping
        self._is_dropping = text.startswith("\n[") and ", Error: " in text
        is_dropped = self._is_dropping or (was_dropping and text == "\n")
        return len(text) if is_dropped else self.inner.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


@contextmanager
def hiding_messages() -> Iterator[None]:
    """A failed step is not yet a failed run, and the result has its own message."""
    with _lock:
        given: Any = sys.stdout
        stream = given if isinstance(given, _WithoutMessages) else _WithoutMessages(given)
        if given is not None:
            sys.stdout = stream
        stream.users += 1
    try:
        yield
    finally:
        with _lock:
            stream.users -= 1
            if not stream.users and sys.stdout is stream:
                sys.stdout = stream.inner
