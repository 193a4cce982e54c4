"""SciPy's implicit integrators, with exact lifted Jacobians and sparse solves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from scipy import integrate
from scipy.sparse import csc_array

from lifter_runtime.graph.index import Array
from lifter_runtime.solvers.time.dynamics import Dynamics, Jacobian, PlainDynamics, RightHandSide
from lifter_runtime.solvers.time.mass import Mass, separated
from lifter_runtime.solvers.time.pencil import Pencils, Solve
from lifter_runtime.solvers.time.start import Tolerance

# SciPy's integrators do all their linear algebra through these undocumented attributes.
_REPLACED = ("jac", "J", "I", "lu", "solve_lu")
_STAGES = 3  # of Radau's method, which calls the function for each in every iteration
_UNDONE, _ENCLOSED = 0.5, 0.1  # a jump back, as a share of the last one and of the tolerance


@dataclass(frozen=True)
class _Pencil:
    """aI + bJ, with just the arithmetic that SciPy's integrators apply to their I and J."""

    a: complex
    b: complex = 0.0
    jacobian: Jacobian | None = None

    __array_ufunc__ = None  # makes NumPy's scalars defer to __rmul__

    def __mul__(self, factor: complex) -> _Pencil:
        return _Pencil(factor * self.a, factor * self.b, self.jacobian)

    __rmul__ = __mul__

    def __sub__(self, other: _Pencil) -> _Pencil:
        return _Pencil(self.a - other.a, self.b - other.b, self.jacobian or other.jacobian)


class _LiftedLinearAlgebra(integrate.OdeSolver):
    """With a mass, SciPy integrates y′ = M⁻¹ f. Then (aI + b M⁻¹ J)⁻¹ is (aM + bJ)⁻¹ M."""

    finds_jacobian = True  # inside a trace, the rule for `solve_ivp` then supplies it

    def __init__(
        self,
        fun: Callable[..., Any],
        t0: float,
        y0: Any,
        t_bound: float,
        max_step: float = np.inf,
        rtol: Any = 1e-3,
        atol: Any = 1e-6,
        jac: Any = None,
        jac_sparsity: Any = None,
        vectorized: bool = False,
        first_step: float | None = None,
        *,
        auto: bool = True,
        mass: Any = None,
        **extraneous: Any,
    ) -> None:
        size, is_complex = np.size(y0), np.iscomplexobj(y0)
        self._mass = _regular(mass, size, is_complex, jac)
        self._dynamics = (
            fun
            if isinstance(fun, Dynamics)
            else PlainDynamics(RightHandSide(fun, (), bool(vectorized), is_complex), auto)
        )
        if self._mass is not None:
            fun, vectorized = self._slope, False
        # Any constant sparse matrix stops SciPy from making a dense one by differences.
        placeholder = csc_array((size, size)) if jac is None else jac
        options = max_step, rtol, atol, placeholder, None, vectorized, first_step
        super().__init__(fun, t0, y0, t_bound, *options, **extraneous)
        if jac is not None or size == 0:
            return
        if not all(hasattr(self, name) for name in _REPLACED):
            raise RuntimeError(
                f"lifter doesn't know the integrators of SciPy {scipy.__version__}. Upgrade "
                "lifter, or use SciPy's own method with jac=lifter.jacobian(rhs, wrt=1)"
            )
        self._pencils = Pencils(self._mass)
        self.jac, self.lu, self.solve_lu = self._jacobian, self._factor, self._solve
        self.I, self.J = _Pencil(1.0), self._jacobian(self.t, self.y)

    def _slope(self, t: float, y: Array) -> Array:
        assert self._mass is not None
        slope = self._mass.factors.solve(self._dynamics(t, _real(y)))
        return np.ascontiguousarray(slope).view(y.dtype)

    def _jacobian(self, t: float, y: Array, f: Array | None = None) -> _Pencil:
        self.njev += 1
        return _Pencil(0.0, 1.0, self._dynamics.jacobian(t, _real(y)))

    def _units(self) -> Array:
        return Tolerance(self.rtol, self.atol).at(self.y)

    def _factor(self, pencil: _Pencil) -> Solve:
        assert pencil.jacobian is not None
        self.nlu += 1
        units = self._units().repeat(1 + np.iscomplexobj(self.y))
        return self._pencils.solver(pencil.jacobian, pencil.a, pencil.b, units)

    def _solve(self, solve: Solve, b: Array) -> Array:
        is_pairs = np.iscomplexobj(self.y)  # a complex state is traced as real pairs
        b = _real(b.astype(complex)) if is_pairs else b
        x = np.ascontiguousarray(solve(b if self._mass is None else self._mass.matrix @ b))
        return x.view(complex) if is_pairs else x


def _real(y: Array) -> Array:
    return np.ascontiguousarray(y).view(float)


def _regular(given: Any, size: int, is_complex: bool, jac: Any) -> Mass | None:
    mass = given if isinstance(given, Mass) else separated(given, size, is_complex).mass
    if mass is not None and jac is not None:
        raise TypeError("mass can't be combined with jac. Leave jac out, or use lifter.integrate")
    if mass is not None and mass.is_singular:
        raise ValueError(
            "mass is singular, which makes a DAE, and solve_ivp can't solve one. Use "
            "lifter.integrate(rhs, t_span, y0, mass=mass)"
        )
    return mass


class BDF(_LiftedLinearAlgebra, integrate.BDF):
    """SciPy's BDF for `solve_ivp(..., method=lifter.BDF)`, with no need of `jac` or a pattern.

    `auto=False` lifts only the names given to `lift`. A given `jac` is used as SciPy uses it.
    `mass` is a constant regular matrix M, for M y′ = fun(t, y).
    """


class Radau(_LiftedLinearAlgebra, integrate.Radau):
    """SciPy's Radau for `solve_ivp(..., method=lifter.Radau)`, with the options of `lifter.BDF`."""

    _corrections: dict[Solve, tuple[int, Array]]  # the last by each matrix, and `nfev` by then
    sol: Any  # which predicts the next step
    _is_settled: Any  # for each unknown, in this run of Newton's iteration
    _is_pinned: Any = False  # the same in any run since it last moved

    def _step_impl(self) -> tuple[bool, str | None]:
        if np.any(self._is_pinned):  # extrapolating its jumps would only magnify them
            is_pinned, y, last = self._is_pinned[:, np.newaxis], self.y[:, np.newaxis], self.sol
            self.sol = lambda times: np.where(is_pinned, y, last(times))
        self._corrections, before = {}, self.y
        outcome = super()._step_impl()
        self._is_pinned &= np.abs(self.y - before) < self._units()
        return outcome

    def _solve(self, solve: Solve, b: Array) -> Array:
        """At a cusp, as of sign(h) sqrt(|h|), Newton's iteration jumps to and fro across the root.

        SciPy takes that for divergence, however small the jumps. So an unknown whose jumps have
        enclosed its root to within the tolerance is corrected no further.
        """
        x = super()._solve(solve, b)
        calls, last = self._corrections.get(solve, (self.nfev, x))
        self._corrections[solve] = self.nfev, x
        if self.nfev - calls != _STAGES:  # a first iteration, or an error estimate
            self._is_settled = False
            return x
        turns = (x * last.conj()).real < -_UNDONE * np.abs(last) ** 2
        self._is_settled |= turns & (np.abs(x) < _ENCLOSED * self._units())
        self._is_pinned |= self._is_settled
        return np.where(self._is_settled, 0.0, x)
