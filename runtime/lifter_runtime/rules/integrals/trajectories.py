"""SciPy's solvers of initial value problems, and the derivatives of all that they return."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate

from lifter_runtime.errors import TraceError
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.patterns import with_values
from lifter_runtime.rules.integrals.crossings import advanced, delay_of, speeds
from lifter_runtime.rules.integrals.integration import Integration
from lifter_runtime.rules.integrals.jets import Jets, change_in
from lifter_runtime.rules.integrals.piecewise import NoDerivative, OnJets, PiecewiseFunction
from lifter_runtime.rules.integrals.sensitivities import JetSolution, StepControl, state_jacobian

_EXPLICIT = (integrate.RK23, integrate.RK45, integrate.DOP853)
_MOST_GROWTH = 10  # of a step's error: a solution that is rougher than that excuses no more
_ODEINT_TOLERANCE = 1.49012e-8


class Trajectory(Integration):
    """`solve_ivp`. The inputs are `t_span`, `y0` and any options that depend on x.

    The functions are the rate, the events and any `jac`. The results are y at each time, then those
    times if the solver chose them, and then t and y at each event.
    """

    def call_library(self) -> None:
        settings, given = self.settings, dict(self.given)
        options = settings["options"] | given
        events = [
            _event(function, *pair)
            for function, pair in zip(self.functions[1:], settings["events"] or (), strict=False)
        ]
        if "jac" in settings:
            jacobian = self._users_jacobian
            is_callable = settings["jac"]
            options["jac"] = jacobian if is_callable else jacobian(given["t_span"][0], given["y0"])
        elif getattr(options.get("method"), "finds_jacobian", False) and options.get("jac") is None:
            options["jac"] = partial(state_jacobian, self.functions[0])
        result = self.result = self._solve(
            self._rate(),
            t_eval=self.times if settings["has_times"] else None,
            events=None if settings["events"] is None else events,
            **options,
        )
        self._chosen = np.asarray(result.t, dtype=float)
        found = list(zip(result.t_events or (), result.y_events or (), strict=True))
        self._event_times = [times for times, _ in found]
        self.layout = result.status, self._chosen.size, *[times.size for times, _ in found]
        self._of_events = np.concatenate(
            [[], *[np.column_stack(pair).ravel() for pair in found if pair[0].size]]
        )
        self._states = np.transpose(result.y).reshape(self._chosen.size, given["y0"].size)
        self.values = self._at_steps(slice(None))
        self.fault = None if result.success else f"it ended with: {result.message}"

    def _solve(self, rate: Callable[[float, Array], Array], **options: Any) -> Any:
        return integrate.solve_ivp(rate, **options)

    def _on(self, jets: Jets, inputs: Array) -> OnJets:
        """What gives y′ on jets, for the pieces of the rate."""
        return OnJets(jets, inputs)

    def _jet_solution(self, on: OnJets, *arguments: Any) -> JetSolution:
        return JetSolution(on, *arguments)

    def _rate(self) -> Callable[[float, Array], Array]:
        self._samples: list[float] = []
        function, samples = self.functions[0], self._samples

        def rate(t: float, y: Array) -> Array:
            samples.append(t)
            return function(t, y)

        return rate

    def _users_jacobian(self, t: float, y: Array) -> Any:
        entries, form = self.functions[-1](t, y), self.settings["jac_form"]
        return entries.reshape(form) if type(form) is tuple else with_values(form, entries)

    def _at_steps(self, steps: Any) -> Array:
        times = [] if self.settings["has_times"] else self._chosen[steps]
        return np.concatenate([self._states[steps].ravel(), times, self._of_events])

    def results(self, reading: Any, times: Array) -> Array:
        if reading.is_dense:
            return self.result.sol(times).T.ravel()
        if self.settings["has_times"] or reading.layout[1] == self._chosen.size:
            return self.values
        # A guard fails, but the check can still compare the last column.
        return self._at_steps(np.linspace(0, self._chosen.size - 1, reading.layout[1]).astype(int))

    def _tolerances(self) -> tuple[Any, Any]:
        options = self.settings["options"] | self.given
        return np.asarray(options.get("rtol", 1e-3)), np.asarray(options.get("atol", 1e-6))

    def error_of(self, reading: Any, times: Array) -> Array:
        """As shown by the closer integration that gives the slopes, but never far past `rtol`."""
        values, (rtol, atol) = self.results(reading, times), self._tolerances()
        try:
            closer = self.jet(reading, times, 1)[1][0]
        except TraceError:
            return np.zeros(values.size)
        most = _MOST_GROWTH * (rtol.max() * np.abs(values) + atol.min())
        return np.minimum(np.abs(values - closer), most)

    @property
    def weight(self) -> int:
        steps = len(self._samples) if self.settings["options"].get("dense_output") else 0
        interpolants = 6 * (self.values.size + steps * self.given["y0"].size)
        return super().weight + len(self._samples) * 4 + interpolants * (1 + self.sources.size)

    def _fallback(self) -> Any:
        method = self.settings["options"].get("method", "RK45")
        method = getattr(integrate, method) if isinstance(method, str) else method
        if method in _EXPLICIT:
            return method
        return integrate.Radau if issubclass(method, integrate.Radau) else integrate.BDF

    def _end(self) -> float:
        if self.result.status != 1:
            return self.given["t_span"][1]
        times = np.concatenate(self._event_times)
        return times[np.abs(times - self.given["t_span"][0]).argmax()]

    def integrate(self, on: OnJets) -> JetSolution:
        on, jets, function = self._on(on.jets, on.inputs), on.jets, self.functions[0]
        start, y = on.inputs[:, self.places["t_span"][:1]], on.inputs[:, self.places["y0"]]
        control = StepControl(*self._tolerances(), np.array(self._samples), self._fallback())
        times = np.concatenate([self._chosen, *self._event_times])
        wanted = None if self.settings["options"].get("dense_output") else times
        units = jets.units(self.sources)
        return self._jet_solution(on, function, units, control, (start, self._end()), y, wanted)

    def jet_of_results(
        self, solution: JetSolution, reading: Any, times: Array
    ) -> tuple[Jets, Array]:
        narrow = jets = solution.on.jets
        on, (start, end) = solution.on, (self.given["t_span"][0], self._end())
        own = None
        if reading.owners is not None:
            jets = Jets(narrow.num_variables + 1, narrow.order)
            on, own = self._on(jets, jets.widened(on.inputs, narrow)), jets.constant(0.0)
            own[jets.num_variables] = 1.0
        rate = on.wherever(self.functions[0])

        def state(t: float, delay: Array | None) -> Array:
            y = solution(t) if jets is narrow else jets.widened(solution(t), narrow)
            return y if delay is None else advanced(jets, rate, jets.constant(t), y, delay)

        if reading.is_dense:
            if (np.abs(times - (start + end) / 2) > abs(end - start) * (0.5 + 1e-9)).any():
                raise NoDerivative("its dense output is read outside the time that it covers")
            return jets, np.hstack([state(t, own) for t in times])
        first, last = change_in(on.inputs[:, self.places["t_span"]]).T[:, :, np.newaxis]
        of_events = []
        for event, its_times in zip(self.functions[1:], self._event_times, strict=False):
            for t in its_times:
                delay = self._delay(on, event, t, state(t, None))
                of_events += [jets.constant(t) + delay, state(t, delay)]
                last = delay if t == end and self.result.status == 1 else last
        if self.settings["has_times"]:
            return jets, np.hstack([state(t, own) for t in self._chosen] + of_events)
        # The steps keep their shares of the whole span.
        shares = (self._chosen - start) / (end - start) if end != start else np.arange(2.0)
        delays = first + (last - first) * shares
        states = [state(t, delays[:, [k]]) for k, t in enumerate(self._chosen)]
        return jets, np.hstack([*states, delays + jets.constant(self._chosen), *of_events])

    def _delay(self, on: OnJets, event: PiecewiseFunction, t: float, y: Array) -> Array:
        piece, rate = event.piece(t, y[0]), self.functions[0]
        slope = on.wherever(rate)(on.jets.constant(t), y)[0]
        speed = speeds(on, piece, t, y[0], slope, gauge=False)[0]
        if not speed:
            raise NoDerivative(f"its event at {t:.6g} doesn't cross zero with a slope")
        return delay_of(on.jets, on.of(piece), speed, on.wherever(rate), t, y)


def _event(function: PiecewiseFunction, terminal: Any, direction: Any) -> Any:
    def event(t: float, y: Array) -> float:
        return function(t, y)[0]

    vars(event).update(terminal=terminal, direction=direction)
    return event


class OdeintTrajectory(Trajectory):
    """`odeint`, whose `t_span` is its first and last time. The functions are its two."""

    def call_library(self) -> None:
        options = self.settings["options"] | self.given
        del options["t_span"]
        if "jac" in self.settings:
            options["Dfun"] = self._users_jacobian
        states, details = self.result = integrate.odeint(
            self._rate(), t=self.times, tfirst=True, full_output=True, **options
        )
        self.values, self._chosen, self._event_times = states.ravel(), self.times, []
        if not details["message"].startswith(("Integration successful", "Nothing was done")):
            self.fault = f"it ended with: {details['message']}"

    def _tolerances(self) -> tuple[Any, Any]:
        options = self.settings["options"] | self.given
        rtol, atol = options.get("rtol"), options.get("atol")
        return tuple(np.asarray(_ODEINT_TOLERANCE if a is None else a) for a in (rtol, atol))  # type: ignore[return-value]

    def _fallback(self) -> Any:
        return integrate.BDF

    def _end(self) -> float:
        return self.times[-1]
