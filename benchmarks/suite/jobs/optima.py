"""Constrained optima, from the model to the least cost, against CasADi with Ipopt.

A model takes the unknowns and an array module, and gives the cost and the constraints.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import optimize, sparse
from suite.inner.roots import Plate, field_by_casadi, field_by_minimum

import lifter

type Tools = dict[str, Callable[[], float]]
type Model = Callable[[Any, Any], tuple[Any, Any]]

_FREE = -np.inf, np.inf
_NUMPY = SimpleNamespace(**vars(np), constant=lambda matrix: matrix)


def _tools(model: Model, start: np.ndarray, box: tuple = _FREE, limits: tuple = (0, 0)) -> Tools:
    def with_lifter() -> float:
        result = lifter.minimize(
            lambda z: model(z, _NUMPY)[0],
            start,
            bounds=optimize.Bounds(*box),
            constraints=optimize.NonlinearConstraint(lambda z: model(z, _NUMPY)[1], *limits),
        )
        assert result.success, result.message
        return result.fun

    def with_casadi() -> float:
        import casadi

        module = SimpleNamespace(
            **{name: getattr(casadi, name) for name in ("sin", "cos", "exp", "log", "sqrt")},
            sum=casadi.sum1,
            concatenate=casadi.vcat,
            constant=lambda matrix: casadi.DM(sparse.csc_matrix(matrix)),
        )
        z = casadi.MX.sym("z", start.size)
        cost, constraints = model(z, module)
        quiet = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes"}}
        solver = casadi.nlpsol("optimum", "ipopt", {"x": z, "f": cost, "g": constraints}, quiet)
        found = solver(x0=start, lbx=box[0], ubx=box[1], lbg=limits[0], ubg=limits[1])
        assert solver.stats()["success"]
        return float(found["f"])

    return {"lifter": with_lifter, "casadi": with_casadi}


def _parts(z: Any, count: int) -> list[Any]:
    size = z.shape[0] // count
    return [z[k * size : (k + 1) * size] for k in range(count)]


def _trapezoid_gaps(states: list[Any], rates: list[Any], step: Any) -> list[Any]:
    pairs = zip(states, rates, strict=True)
    return [y[1:] - y[:-1] - step / 2 * (rate[1:] + rate[:-1]) for y, rate in pairs]


def cart_pole(steps: int = 4000) -> Tools:
    """Swing a pole upright in two seconds, with the least effort, on a short track."""

    def model(z: Any, xp: Any) -> tuple[Any, Any]:
        *states, force = _parts(z, 5)
        _, angle, speed, spin = states
        sin, cos = xp.sin(angle), xp.cos(angle)
        inertia = 1 + 0.3 * sin * sin
        push = (0.15 * sin * spin * spin + force + 2.943 * cos * sin) / inertia
        turn = -(0.3 * cos * sin * spin * spin + 2 * force * cos + 25.506 * sin) / inertia
        gaps = _trapezoid_gaps(states, [speed, spin, push, turn], 2 / steps)
        ends = [y[-1:] - goal for y, goal in zip(states, (1, np.pi, 0, 0), strict=True)]
        effort = 2 / steps * xp.sum(force * force)
        return effort, xp.concatenate(gaps + [y[:1] for y in states] + ends)

    ramp = np.linspace(0, 1, steps + 1)
    most = np.repeat([2, np.inf, np.inf, np.inf, 20], ramp.size)
    return _tools(model, np.r_[ramp, np.pi * ramp, np.zeros(3 * ramp.size)], (-most, most))


def plate_control(side: int = 100) -> Tools:
    """Heat a plate towards a profile, with limits on the heating and on the temperature."""
    area, size = (side + 1) ** -2, side * side
    places = np.arange(1, side + 1) / (side + 1)
    wanted = 3 + 5 * np.outer(places * (1 - places), places * (1 - places)).ravel()
    line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    conduction = sparse.csc_matrix(sparse.kronsum(line, line))

    def model(z: Any, xp: Any) -> tuple[Any, Any]:
        y, heating = _parts(z, 2)
        cost = area / 2 * (xp.sum((y - wanted) ** 2) + 1e-3 * xp.sum(heating * heating))
        return cost, xp.constant(conduction) @ y + area * (y**3 - y - heating)

    box = np.repeat([-np.inf, 1.5], size), np.repeat([0.185, 4.5], size)
    return _tools(model, np.repeat([0.0, 3.0], size), box)


def fitted_field(side: int = 50) -> Tools:
    """A conductivity from temperatures. Ours calls `solve` in the cost; CasADi has constraints."""
    plate = Plate(side)
    return {
        "lifter": lambda: float(np.linalg.norm(field_by_minimum(plate))),
        "casadi": lambda: float(np.linalg.norm(field_by_casadi(plate))),
    }


def hanging_chain(links: int = 10_000) -> Tools:
    """The shape of least energy for a given length, which is a constraint on every unknown."""

    def model(z: Any, xp: Any) -> tuple[Any, Any]:
        height, slope = _parts(z, 2)
        stretch = xp.sqrt(1 + slope * slope)
        energy, length = (xp.sum(y[1:] + y[:-1]) / (2 * links) for y in (height * stretch, stretch))
        ends = [height[:1] - 1, height[-1:] - 3, (length - 4) * np.ones(1)]
        return energy, xp.concatenate(_trapezoid_gaps([height], [slope], 1 / links) + ends)

    t = np.linspace(0, 1, links + 1)
    return _tools(model, np.r_[8 * t * (t / 2 - 0.25) + 1, 8 * (t - 0.25)])


def economic_growth(years: int = 10_000) -> Tools:
    """Ramsey's choice between consuming and investing, with seasons in productivity."""
    step = 100 / years
    t = step * np.arange(years)
    weights, productivity = step * np.exp(-0.03 * t), 1 + 0.2 * np.sin(t)

    def model(z: Any, xp: Any) -> tuple[Any, Any]:
        capital, consumed, invested = _parts(z, 3)
        output = productivity * capital**0.3 - consumed - invested
        growth = capital[1:] - capital[:-1] - step * (invested[:-1] - 0.1 * capital[:-1])
        ends = [capital[:1] - 0.5, capital[-1:] - 2]
        return xp.sum(weights / consumed), xp.concatenate([output, growth, *ends])

    return _tools(model, np.repeat([1.0, 0.7, 0.3], years), (0, np.inf))


def traffic(side: int = 60) -> Tools:
    """Flows on the two-way streets of a grid, whose delays grow with the fourth power."""
    random = np.random.default_rng(0)
    line = sparse.eye_array(side - 1, side, k=1) - sparse.eye_array(side - 1, side)
    same = sparse.eye_array(side)
    streets = sparse.vstack([sparse.kron(line, same), sparse.kron(same, line)])
    arrivals = sparse.vstack([streets, -streets]).T.tocsr()[1:]
    count = arrivals.shape[1]
    delay, capacity = random.uniform(1, 2, (2, count))
    demand = random.normal(0, 1, side * side)
    demand = (demand - demand.mean())[1:]

    def model(flow: Any, xp: Any) -> tuple[Any, Any]:
        cost = xp.sum(delay * flow * (1 + 0.03 * (flow / capacity) ** 4))
        return cost, xp.constant(arrivals) @ flow - demand

    return _tools(model, np.ones(count), (0, np.inf))


JOBS: dict[str, Callable[[], Tools]] = {
    "optimum/cart_pole": cart_pole,
    "optimum/plate_control": plate_control,
    "optimum/fitted_field": fitted_field,
    "optimum/hanging_chain": hanging_chain,
    "optimum/economic_growth": economic_growth,
    "optimum/traffic": traffic,
}
