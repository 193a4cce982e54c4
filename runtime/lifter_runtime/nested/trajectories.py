"""`integrate`, inside a function that is being traced.

Without a mass it is differentiated as `solve_ivp` is. With one, the jets Y of the solution obey
M Y′ = F(t, Y) row by row, which is one larger problem of the same kind.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.integrate import BDF

from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedMatrix, LiftedPattern
from lifter_runtime.linalg.patterns import entry_rows, with_values
from lifter_runtime.rules.integrals.jets import Jets
from lifter_runtime.rules.integrals.piecewise import NoDerivative, OnJets, Piece, PiecewiseFunction
from lifter_runtime.rules.integrals.sensitivities import JetSolution
from lifter_runtime.rules.integrals.trajectories import Trajectory
from lifter_runtime.rules.scipy.integrate import traced_trajectory
from lifter_runtime.rules.solves.callbacks import solver_rule
from lifter_runtime.solvers.time.dynamics import Dynamics, for_newton
from lifter_runtime.solvers.time.integrate import follow, integrate
from lifter_runtime.solvers.time.mass import Mass, separated
from lifter_runtime.solvers.time.model import Model
from lifter_runtime.solvers.time.start import State, Stopped, Tolerance
from lifter_runtime.solvers.time.stepper import TimeStepper
from lifter_runtime.solvers.time.sundials import hiding_messages
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import adopt, depends, real, refuse

_IN_TIME = Jets(1, 1)
# Newton's iteration corrects an algebraic unknown's derivatives one iteration after its value,
# which looks like divergence. So each order counts this much less, and is corrected when read.
_LOOSER = 30.0


@solver_rule(integrate)
def _integrate(_: Any, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(integrate).bind(*args, **kwargs).arguments
    rhs, matrix = given.pop("rhs"), given.pop("mass", None)
    given.pop("verbose", None)  # the plain call prints
    if depends(matrix):
        refuse(
            "the mass of lifter.integrate depends on x",
            "Divide the right-hand side by that factor, or add unknowns v with the equations "
            "y′ = v and 0 = f - M v",
        )
    given["mass"], mixing = separated(real(matrix), np.size(real(given["y0"])))
    given["fun"] = rhs if mixing is None else partial(_mixed, adopt(mixing), rhs)
    return traced_trajectory(_IntegratedTrajectory, "lifter.integrate", given)


def _mixed(mixing: Any, rhs: Any, *args: Any) -> Any:
    return mixing @ asarray(rhs(*args)).ravel()


class _OfPieces(Dynamics):
    """A rate of y's jets, flattened. Its Jacobian leaves out the coupling between their rows."""

    def __init__(
        self, function: PiecewiseFunction, rate: Callable[[float, Array], Array], height: int = 1
    ) -> None:
        self._function, self._rate, self._height = function, rate, height
        self._patterns: dict[int, tuple[LiftedPattern, Array]] = {}
        self.has_whole_jacobian = height == 1

    def __call__(self, t: float, y: Array) -> Array:
        self.calls += 1
        return self._rate(t, y)

    def jacobian(self, t: float, y: Array) -> LiftedMatrix:
        self.jacobians += 1
        y = y[: y.size // self._height]
        return self.on_piece(self._function.piece(t, y), t, y)

    def on_piece(self, piece: Piece, t: float, y: Array) -> LiftedMatrix:
        bound = piece.formula.bound
        if id(piece) not in self._patterns:
            whole = bound.plan.jacobian.pattern
            in_y = (whole.indices > 0) & (whole.indices <= y.size)
            entries = np.ones(in_y.sum()), (entry_rows(whole)[in_y], whole.indices[in_y] - 1)
            block = sparse.csr_array(entries, shape=(y.size, y.size))
            blocks = sparse.csr_array(sparse.block_diag([block] * self._height, "csr"))
            pattern = with_values(blocks.sorted_indices(), np.ones(blocks.nnz))
            self._patterns[id(piece)] = LiftedPattern(pattern, pattern.shape), in_y
        pattern, in_y = self._patterns[id(piece)]
        values = bound.local_jacobian(piece.point(t, y), [])[in_y]
        return for_newton(pattern, np.tile(values, self._height))


class _Slopes(OnJets):
    """Gives y′ in place of the right-hand side, for the terms that a moving time adds.

    A DAE's y′ solves (M + E J) y′ = f - E f - E ∂f/∂t, where E picks the algebraic rows. Its own
    derivatives, which only a Hessian reads, are left NaN.
    """

    def __init__(self, jets: Jets, inputs: Array, function: PiecewiseFunction, mass: Mass) -> None:
        super().__init__(jets, inputs)
        self.mass, self._function = mass, function
        self._dynamics = _OfPieces(function, function)

    def of(self, piece: Piece, gauge: bool = False) -> Callable[[Array, Array], Array]:
        sides, mass = super().of(piece, gauge), self.mass
        if gauge or not any(piece is own for own in self._function.pieces):
            return sides
        if not mass.is_singular:
            return lambda t, y: mass.factors.solve(sides(t, y).T).T
        in_time = OnJets(_IN_TIME, _IN_TIME.constant(self.inputs[0])).of(piece)

        def slope(t: Array, y: Array) -> Array:
            f, drift = in_time(np.array([t[0], [1.0]]), _IN_TIME.constant(y[0]))
            jet = np.full(y.shape, np.nan)
            matrix = mass.for_slopes(self._dynamics.on_piece(piece, t.item(0), y[0]))
            try:
                jet[0] = matrix.solve(np.where(mass.is_algebraic, -drift, f))
            except np.linalg.LinAlgError:
                raise NoDerivative(f"its equations are singular at {t.item(0):.6g}") from None
            return jet

        return slope


class _WithMass(JetSolution):
    on: _Slopes

    def _beginning(self, given: Array) -> Array:
        self._sides = OnJets(self.on.jets, self.on.inputs).wherever(self.function)
        self._dynamics = _OfPieces(self.function, self._flat_rate, len(given))
        self._mass = self.on.mass.repeated(len(given))
        if self._mass.is_singular:  # the values go first, as their iteration may need damping
            tolerance = Tolerance(self.rtol, self.atol[: given.shape[1]])
            dynamics = _OfPieces(self.function, self.function)
            model = Model(dynamics, self.on.mass, (self.start, self.end), tolerance)
            given = np.vstack([_state(model, given[0]).y, given[1:]])
            given = _state(self._model(self.start, self.end, None), given).y
        return super()._beginning(given.reshape(self.shape))

    def __call__(self, t: float) -> Array:
        jet = super().__call__(t)
        if not self._mass.is_singular or t == self.start:
            return jet
        return _state(self._model(t, self.end, None), jet).y.reshape(self.shape)

    def _flat_rate(self, t: float, flat: Array) -> Array:
        return self._sides(self.on.jets.constant(t), flat.reshape(self.shape)).ravel()

    def _model(self, t: float, end: float, first: float | None) -> Model:
        tolerance, first = Tolerance(self.rtol, self.atol), first and min(first, abs(end - t))
        return Model(self._dynamics, self._mass, (t, end), tolerance, self.longest, first)

    def _solver(
        self, method: Any, t: float, y: Array, end: float, first: float | None
    ) -> TimeStepper:
        model = self._model(t, end, first)
        start = _state(model, y)
        if self._mass.is_held.any():
            jets, sizes = self.on.jets, np.abs(start.y).reshape(self.shape)
            sizes += sizes[0] / self.units[:, np.newaxis]
            orders = np.repeat([0, 1, 2], [1, jets.num_variables, jets.height - jets.second])
            more = (_LOOSER ** orders[:, np.newaxis] - 1) * model.tolerance.at(
                sizes.ravel()
            ).reshape(self.shape)
            model.tolerance = Tolerance(self.rtol, self.atol + more.ravel() * ~self._mass.is_held)
        return TimeStepper(model.dynamics, t, start.y, end, model=model, start=start)


def _state(model: Model, y: Array) -> State:
    try:
        return model.state(model.span[0], y.ravel().copy())
    except Stopped as stop:
        raise NoDerivative(f"its sensitivities stop: {str(stop).rstrip('.')}") from None


class _IntegratedTrajectory(Trajectory):
    def _solve(self, rate: Any, **options: Any) -> Any:
        return follow(_OfPieces(self.functions[0], rate), **options)

    def _fallback(self) -> Any:
        return BDF

    def _on(self, jets: Jets, inputs: Array) -> OnJets:
        mass = self.settings["options"]["mass"]
        return _Slopes(jets, inputs, self.functions[0], mass) if mass else OnJets(jets, inputs)

    def _jet_solution(self, on: OnJets, *arguments: Any) -> JetSolution:
        with hiding_messages():
            return (_WithMass if isinstance(on, _Slopes) else JetSolution)(on, *arguments)

    def jet_of_results(self, solution: Any, reading: Any, times: Array) -> tuple[Jets, Array]:
        jets, jet = super().jet_of_results(solution, reading, times)
        if jets.order == 2 and np.isnan(jet).any():
            raise NoDerivative("a DAE has no second derivatives where a time moves with x")
        return jets, jet
